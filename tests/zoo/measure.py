"""Measure the verifier on the zoo: `python tests/zoo/measure.py [WORD]` prints the table of docs/subjects.md."""

import inspect
import re
import sys
from collections import Counter
from functools import cache, partial, wraps
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from wfverify import checks
from wfverify.checks.calls import simplex, values
from wfverify.checks.context import FALSE_ALARM, Context
from wfverify.checks.repeating import Repeat
from wfverify.checks.subject import Request, check_subject
from wfverify.runner import suite


def as_subject(bug, process):
    """The outcome of `assert_process` at its default settings."""
    right = getattr(type(process), bug.method)
    method = wraps(getattr(process, bug.method))(partial(bug.wrong, right, process))
    (finding,) = check_subject(SimpleNamespace(**{bug.method: method}), process, Request(bug.arrays), Repeat(None))
    return finding.outcome


def named(bug, outcome):
    if not outcome.cause:
        return "no cause"
    return "right cause" if bug.cause and re.search(bug.cause, outcome.cause) else "wrong cause"


@cache
def default_lines():
    return suite.load(["default"]).lines


def family(process):
    return type(process), getattr(process, "states", 0) > process.letters


def planted(bug, process):
    """The name of a line of the default suite that fails with the bug in our own class, and not by raising."""
    kind, lines = type(process), default_lines()
    right = getattr(kind, bug.method)

    @wraps(right)
    def wrong(own, *arguments, **keywords):
        """A bug of another kind of array leaves NumPy's alone."""
        arguments = inspect.signature(right).bind(own, *arguments, **keywords)
        spared = bug.arrays != "numpy" and isinstance(arguments.args[1], np.ndarray)
        return (right if spared else partial(bug.wrong, right))(*arguments.args, **arguments.kwargs)

    def alike(own):
        return own.get("methods") == [bug.method] and family(own["process"].process()) == family(process)

    # The likeliest line to fail comes first, and no time is spent on causes.
    chosen = [line for line in lines if alike(line.arguments)]
    chosen.sort(key=lambda line: abs(line.arguments["process"].process().letters - process.letters))
    chosen += [line for line in lines if line.check == "same_for_all_arrays"]
    no_cause = {"attribute": "likely_cause", "return_value": ""}
    with patch.object(kind, bug.method, wrong), patch.object(simplex, **no_cause), patch.object(values, **no_cause):
        for line in (line for line in chosen if (line.arguments["arrays"] or "numpy") == bug.arrays):
            outcome = checks.load(line.check)(Context(line.name, 0, FALSE_ALARM / len(lines)), **line.arguments)
            if outcome.status == "fail" and " raised " not in outcome.summary:
                return line.name
    return None


def main(word=""):
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from zoo.bugs import BUGS, process_named

    table = {}
    for bug in (bug for bug in BUGS if re.search(word, bug.name)):
        process = process_named(bug.process)
        outcome, line = as_subject(bug, process), planted(bug, process)
        caught = outcome.status == "fail" and " raised " not in outcome.summary
        print(f"{bug.name}\n    {outcome.status}: {outcome.summary}\n    {named(bug, outcome)}: {outcome.cause}")
        print(f"    in the default suite: {line or 'MISSED'}", flush=True)
        for row in (bug.method, "all"):
            table.setdefault(row, Counter()).update({"bugs": 1, "caught": caught, "caught in our code": bool(line)})
            table[row][named(bug, outcome)] += 1
    columns = ["bugs", "caught", "caught in our code", "right cause", "wrong cause"]
    total = table.pop("all")
    print(f"\n| method | {' | '.join(columns)} |\n{'|---' * 6}|")
    for row, counts in (table | {"all": total}).items():
        print(f"| {row if row == 'all' else f'`{row}`'} | {' | '.join(str(counts[name]) for name in columns)} |")
    every = total["caught"] == total["caught in our code"] == total["bugs"]
    return 0 if every and total["right cause"] >= 0.75 * total["bugs"] and not total["wrong cause"] else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
