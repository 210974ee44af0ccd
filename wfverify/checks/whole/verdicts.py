"""The findings on a whole loss or sampler, for assertions, the command line and suites."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Annotated, Any

from pydantic import Field

from wfverify.checks.case import ProcessCase
from wfverify.checks.context import Context
from wfverify.checks.judge import failure
from wfverify.checks.parameters import Several, Steps
from wfverify.checks.repeating import Repeat
from wfverify.checks.subject import timed_finding
from wfverify.checks.whole import generation, training
from wfverify.checks.whole.stand_in import LOSS_LENGTH, SAMPLER_LENGTH, Library, Setup, seeded
from wfverify.predictor import Output
from wfverify.processes.protocol import Process
from wfverify.results import RANKS, Finding, Outcome
from wfverify.subjects.functions import FunctionError, load_function

RESOLUTION = 0.028
"""By default, a loss is drawn until an error of this share would be detected."""


def check_training(
    setup: Setup, repeat: Repeat, context: Context, elbo: bool = True, resolution: float = RESOLUTION
) -> list[Finding]:
    claims = dict(list(training.CLAIMS.items())[: 2 + elbo])
    outcomes = training.judge_training(setup, context.rng, context.false_alarm / 2, elbo, resolution)
    return _findings(setup, repeat, context, claims, partial(next, outcomes))


def check_generation(
    setup: Setup, repeat: Repeat, context: Context, steps: Sequence[int] | None = None, effort: float = 1
) -> list[Finding]:
    if steps is not None and not (len(steps) and all(each in range(1, 10**6) for each in steps)):
        raise ValueError(f"steps must list whole numbers from 1 to a million, got {steps!r}")
    settings = None if steps is None else tuple(sorted(set(map(int, steps))))
    outcome = partial(generation.judge_generation, setup, context.rng, context.false_alarm, settings, effort)
    return _findings(setup, repeat, context, {"generation": generation.CLAIM}, outcome)


def _findings(
    setup: Setup, repeat: Repeat, context: Context, claims: dict[str, str], next_outcome: Callable[[], Outcome]
) -> list[Finding]:
    """Code that raises gets no further findings."""
    findings: list[Finding] = []
    finding = partial(timed_finding, process=setup.process, arrays=setup.arrays, repeat=repeat)
    with seeded(context.rng):
        for name, claim in claims.items():
            try:
                findings.append(finding(name, claim, next_outcome))
            except FunctionError as fault:
                return [*findings, finding(name, claim, partial(failure, str(fault)))]
    return findings


def load(target: str, process: Process, schedule: str | None = None, **options: Any) -> Setup:
    """From the names of functions. One with a parameter `process` is given it, so that it can serve several."""
    function = load_function(target)
    if "process" in inspect.signature(function).parameters:
        function = update_wrapper(partial(function, process=process), function)
    return Setup(function, process, schedule=load_function(schedule) if schedule else None, **options)


def whole_training(
    context: Context,
    *,
    function: str,
    process: ProcessCase,
    mask_id: int | None = None,
    arrays: Library = "torch",
    schedule: str | None = None,
    returns: Output = "posterior_logits",
    length: int = LOSS_LENGTH,
    carry_over: bool = False,
    elbo: bool = True,
    resolution: Annotated[float, Field(gt=0, le=0.15)] = RESOLUTION,
) -> Outcome:
    """A whole training loss shows its model the right inputs, scores the right targets, and is the negative ELBO."""
    options = {"mask_id": mask_id, "arrays": arrays, "returns": returns, "length": length, "carry_over": carry_over}
    setup = load(function, process.process(), schedule, **options)
    findings = check_training(setup, Repeat(None), context, elbo, resolution)
    outcomes = [finding.outcome for finding in findings if finding.outcome]
    first = max(reversed(outcomes), key=lambda outcome: RANKS[outcome.status])
    gaps, proven = [gap for each in outcomes for gap in each.not_covered], all(each.level_proven for each in outcomes)
    return first.model_copy(update={"not_covered": gaps, "level_proven": proven})


def whole_generation(
    context: Context,
    *,
    function: str,
    process: ProcessCase,
    mask_id: int | None = None,
    arrays: Library = "torch",
    schedule: str | None = None,
    returns: Output = "posterior_logits",
    length: int = SAMPLER_LENGTH,
    carry_over: bool = False,
    steps: Several[Steps] | None = None,
    effort: Annotated[float, Field(gt=0, le=100)] = 1,
) -> Outcome:
    """A whole sampler draws each token from the law that its model gave, keeps the prompt and leaves no mask."""
    options = {"mask_id": mask_id, "arrays": arrays, "returns": returns, "length": length, "carry_over": carry_over}
    setup = load(function, process.process(), schedule, **options)
    [finding] = check_generation(setup, Repeat(None), context, steps, effort)
    assert finding.outcome
    return finding.outcome
