"""Run the subjects of blind.py at the default settings: `python tests/zoo/measure_blind.py [PATTERN]`."""

import re
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import jax

from wfverify.checks.repeating import Repeat
from wfverify.checks.subject import Request, check_subject

# What a right cause says. Any cause given for another subject counts as wrong until it is read and listed here.
CAUSES = {
    "AtLeastOneMask": "at least one",
    "WeightPerShare": "factor that depends on τ",
    "IgnoresLetterZero": "letter 0",
    "Nucleus": "top-p",
    "FreshLettersShared": "shared between rows",
    "ClampedEvidence": "clamped",
    "EvidenceTwice": "added twice",
    "SnrWeight": "factor that depends on τ",
    "FixedGrid": "seed is ignored",
    "CoarseMaskDraws": "bfloat16",
    "KeepsWhatItShouldMask": "swapped",
    "NextTokenShift": "shifted by one position",
    "GreedyLastStep": "last step takes the likeliest",
    "MaskIsLastLetter": "last letter used as the mask",
    "NoConstantTerm": "does not depend on the logits",
    "OutflowWeights": "rates of the jumps transposed",
    "RowForColumn": "transition matrix transposed",
    "RandForRandn": "uniform noise",
    "DotProductOnly": "squared norms",
    "ZeroTimesLogZero": "0 × log 0",
}


def outcomes(entry, process):
    subject = entry.subject(process)
    methods = {name: getattr(subject, name) for name in entry.methods}
    if subject.arrays == "jax":  # Eager JAX compiles each operation for each shape, which takes minutes.
        methods = {name: jax.jit(method) for name, method in methods.items()}
    view = SimpleNamespace(**methods)
    if hasattr(subject, "time_range"):
        view.time_range = subject.time_range
    return [finding.outcome for finding in check_subject(view, process, Request(subject.arrays), Repeat(None))]


def label(name, entry, found):
    if not entry.fault:
        return "right, passed" if all(outcome.status == "pass" for outcome in found) else "right, NOT PASSED"
    (outcome,) = found
    if outcome.status != "fail" or " raised " in outcome.summary:
        return "wrong, NOT CAUGHT"
    if not outcome.cause:
        return "caught, no cause"
    return "caught, right cause" if name in CAUSES and re.search(CAUSES[name], outcome.cause) else "caught, wrong cause"


def main(pattern=""):
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from zoo.blind import PROCESSES, RIGHT, WRONG

    totals = Counter()
    for name, entry in (RIGHT | WRONG).items():
        if re.search(pattern, name):
            found = outcomes(entry, PROCESSES[entry.process]())
            totals[result := label(name, entry, found)] += 1
            print(f"{name}: {result}", *(outcome.cause for outcome in found if outcome.cause), sep="; ", flush=True)
    print(*(f"{count} {result}" for result, count in totals.items()), sep="\n")
    return int(any("NOT" in result for result in totals))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
