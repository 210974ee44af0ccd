"""A quick part of the zoo. `measure.py` runs the whole."""

import pytest

from zoo.bugs import BUGS, process_named
from zoo.measure import as_subject, named, planted

BY_NAME = {bug.name: bug for bug in BUGS}


@pytest.mark.parametrize(
    "name",
    [
        "masking noise: the first row's τ",
        "masking noise: one seed for every row",
        "masking noise: at least one mask a row",
        "masking reverse_step: a set number is unmasked",
        "masking reverse_step: one Gumbel draw for all rows",
        "gaussian noise: variance as the deviation",
        "simplex log_evidence: series cut at 10 terms",
        "simplex log_evidence: state clipped at 1e-4",
        "simplex score: ignores x0",
        "simplex loss_rate: the first row's τ",
        "masking loss_rate: logits in bfloat16",
        "masking loss_rate: gradient stopped",
        "redrawing loss_rate: schedule one step late",
        "masking reverse_step: Gumbel trick in bfloat16",
        "gaussian reverse_step: noise without its √2",
        "gaussian draw_times: no log range",
        "masking loss_rate: exp overflows",
        "masking reverse_step: temperature 0.9",
        "masking reverse_step: the most confident first",
        "uniform 4 reverse_step: posterior at temperature 0.9",
    ],
)
def test_a_bug_is_caught_and_its_cause_named(name):
    bug = BY_NAME[name]
    pytest.importorskip(bug.arrays)
    outcome = as_subject(bug, process_named(bug.process))
    assert (outcome.status, named(bug, outcome)) == ("fail", "right cause")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("masking noise: the start token is spared", "0% of unequal pairs from equal inputs were larger at position 0"),
        ("masking noise: tokens masked in place", "overwrites its tokens"),
        ("masking noise: τ clamped at 0.003", "% of tokens were unchanged; expected 99.9"),
        ("text noise: one token is spared", "from letter 2503 moved less"),
        ("masking noise: τ along the positions of a square batch", "shape (7, 7)"),
        ("gaussian log_evidence: strides ignored", "strided arrays"),
        ("masking loss_rate: a loss on padding", "where the mask is False"),
        ("masking reverse_step: masks are left at the end", "held no letter"),
        ("masking draw_times: weights short by 1/count", "shape (2, 1)"),
        ("uniform noise: the last letter is never drawn", "0% of tokens changed into state 999"),
        ("text loss_rate: token 1 taken for padding", "tokens = 1,"),
        ("masking reverse_step: unmasked from left to right", "larger at position 0 than at position 3"),
    ],
)
def test_what_is_treated_apart_is_named(name, words):
    outcome = as_subject(BY_NAME[name], process_named(BY_NAME[name].process))
    assert outcome.status == "fail"
    assert words in outcome.summary


@pytest.mark.parametrize(
    "name",
    [
        "simplex noise: float32 draws 50% late",
        "proteins noise: twice as late when C > 32",
        "simplex log_evidence: float32 10% late",
        "simplex log_evidence: the first row's τ",
        "simplex reverse_step: does nothing",
    ],
)
def test_the_default_suite_catches_a_bug_in_our_own_code(name):
    assert planted(BY_NAME[name], process_named(BY_NAME[name].process))
