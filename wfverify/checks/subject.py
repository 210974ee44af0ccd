"""The engine: any subject's methods against the truth, for any of the five processes.

Suites, `wfverify check` and the assertions of `wfverify.testing` all end in `judge_method`.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from wfverify import WrightFisher
from wfverify.checks.calls.contract import COUNTS, Form, Promises, forms
from wfverify.checks.calls.noise import judge_noise
from wfverify.checks.calls.reverse import judge_reverse
from wfverify.checks.calls.setting import CallStyle, Setting
from wfverify.checks.calls.simplex import judge_simplex
from wfverify.checks.calls.times import judge_times
from wfverify.checks.calls.values import judge_values
from wfverify.checks.case import ProcessCase
from wfverify.checks.context import FALSE_ALARM, Context
from wfverify.checks.judge import failure
from wfverify.checks.parameters import MOST_DRAWS, Arrays, Draws, FiniteTime, Positive, Several
from wfverify.checks.repeating import Repeat
from wfverify.checks.scan import LETTER_RATIO, POINT_RATIO
from wfverify.checks.sweep import time_grid
from wfverify.processes.protocol import Process
from wfverify.report import sentences
from wfverify.results import Finding, Outcome
from wfverify.subjects.arrays import FloatType, float_types, installed, rounded
from wfverify.subjects.functions import FunctionError, FunctionRaised, load_function
from wfverify.subjects.processes import METHODS, Caller, Method, load_subject, methods_of
from wfverify.truth.process_laws import true_law

CLAIMS = {
    "noise": "Noisy states are independent, and have the true law.",
    "sample": "Draws from any point of the simplex are independent, and have the true law.",
    "log_evidence": "The evidence is the true one, up to a constant.",
    "mean_lineages": "The mean number of lineages is the true one.",
    "logpdf": "The log density is the true one.",
    "score": "The score is the true one, up to a constant.",
    "loss_rate": "The loss is the true one.",
    "reverse_step": "A reverse step follows the true reverse law.",
    "draw_times": "Weighted times integrate without bias.",
}
KINDS = {
    "evidence": "log_evidence",
    "mean-lineages": "mean_lineages",
    "logpdf": "logpdf",
    "score": "score",
    "loss": "loss_rate",
}
_SIMPLEX_ONLY = ("sample", "mean_lineages", "logpdf", "score")
_FULL_PRECISION = ("float64", "float32")
_SPAN_WITHOUT_FORGETTING = (1e-3, 10.0)
# Published simplex models train at shorter times than their letters need, and most of them go wrong there.
_EARLY_SIMPLEX_TIME, _MOST_EARLY_LETTERS = 0.002, 256
_CONTRACT_SHARE = 0.1
"""Of the significance level, for the small calls that span the contract."""
_CALLS_OF_A_FORM, _DRAWS_OF_A_COUNT, _NUMBERS_OF_A_FORM = 24, 700, 2**22


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves a choice to the engine."""

    arrays: Arrays = "numpy"
    dtype: str | None = None
    tau: Any = None
    draws: int | None = None
    tolerance: float | None = None
    starts: str = "all"

    def __post_init__(self) -> None:
        if self.arrays not in get_args(Arrays) or not installed(self.arrays):
            usable = ", ".join(filter(installed, get_args(Arrays)))
            raise ValueError(f"arrays must name an installed library ({usable}), got {self.arrays!r}")
        if self.dtype not in (None, *float_types(self.arrays)):
            raise ValueError(f"dtype must be one of {float_types(self.arrays)} for {self.arrays}, got {self.dtype!r}")
        if self.tolerance is not None and not 0 < self.tolerance < 1:
            raise ValueError(f"tolerance is a relative error, and must be above 0 and under 1, got {self.tolerance}")
        if self.draws is not None and not (1 <= self.draws <= MOST_DRAWS and self.draws == int(self.draws)):
            raise ValueError(f"draws must be a whole number from 1 to {MOST_DRAWS:.0e}, got {self.draws}")
        if self.starts not in ("all", "letters"):
            raise ValueError(f"starts must be 'all' or 'letters', got {self.starts!r}")
        if self.tau is not None and not (self.times and self.times[0] >= 1e-6 and self.times[-1] <= 1e6):
            raise ValueError(f"tau must hold one time or more, each from 1e-6 to 1e6, got {self.times}")

    @property
    def times(self) -> list[float]:
        return np.unique(np.asarray(self.tau, float)).tolist()


def process_method(
    context: Context,
    *,
    process: ProcessCase,
    methods: Several[Method] | None = None,
    subject: str | None = None,
    arrays: Arrays | None = None,
    dtype: FloatType | None = None,
    taus: Several[FiniteTime] | None = None,
    draws: Draws | None = None,
    tolerance: Positive | None = None,
    starts: Literal["all", "letters"] = "all",
) -> Outcome:
    """A subject's method agrees with the truth, when called as training calls it."""
    assert methods
    (method,) = methods  # A suite makes one line for each.
    built = process.process()
    kind: Arrays = arrays or ("cupy" if context.device == "gpu" else "numpy")
    request = Request(kind, dtype, taus, draws, tolerance, starts)
    return judge_method(context, load_subject(subject, built), built, method, request)


def checked_methods(subject: Any, process: Process) -> list[Method]:
    return [method for method in methods_of(subject) if not _unknown_because(method, process, subject)]


def _unknown_because(method: str, process: Process, subject: Any) -> str:
    """Why this process has no such method, if it has none."""
    if method in _SIMPLEX_ONLY and not isinstance(process, WrightFisher):
        return "only a WrightFisher process has it"
    if method not in ("noise", "sample") and not np.min(getattr(process, "alpha", 1)) > 0:
        return "it needs psi and every pi above 0"
    if method == "draw_times" and getattr(subject, "times", None) is not None:
        return "a subject in discrete time has no integral over τ"
    return "the process never forgets its start" if method == "draw_times" and not _span(process) else ""


def _span(process: Process) -> tuple[float, float] | None:
    try:
        return process.time_range
    except ValueError:
        return None


def judge_method(
    context: Context, subject: Any, process: Process, method: str, request: Request, alone: bool = False
) -> Outcome:
    """Every type and style that the subject takes, as one outcome. `alone`: the subject is the bare function."""
    if reason := _unknown_because(method, process, subject):
        raise ValueError(f"{method} cannot be checked for {process}: {reason}")
    settings = list(_settings(context, subject, process, method, request, alone))
    judge = _judge_of(method, process)
    wanted = (request.dtype,) if request.dtype else ("float64",) if alone else _FULL_PRECISION
    asked = [dtype for dtype in wanted if dtype in float_types(request.arrays)] or ["float32"]
    judged: list[tuple[Setting, Outcome]] = []
    mapped: list[tuple[Setting, Outcome]] = []
    refusals = []
    for setting in settings:
        explains = setting.dtype in asked and all(outcome.status != "fail" for _, outcome in judged)
        share = replace(context, false_alarm=(1 - _CONTRACT_SHARE) * context.false_alarm / len(settings))
        setting = replace(setting, context=share, explains=explains, thorough=explains and not judged)
        if setting.style != settings[0].style:
            # The other styles need only one type: the widest that the subject has taken.
            if not judged:
                continue
            setting = replace(setting, caller=judged[0][0].caller)
        try:
            outcome = judge(setting)
        except FunctionError as error:
            outcome = failure(str(error))
            # Our own processes must take both types. Others may refuse one, but not at some times only.
            if isinstance(error, FunctionRaised) and (
                setting.dtype not in asked or (subject is not process and _always_raises(judge, setting))
            ):
                refusals.append((setting, outcome))
                continue
            if isinstance(error, FunctionRaised) and method in ("sample", "logpdf", "score") and setting.interior:
                hint = 'if it starts only from vertices, say starts="letters"'
                outcome.summary = sentences.joined(outcome.summary, hint)
        (judged if setting.dtype in asked else mapped).append((setting, outcome))
    if not judged:
        return _combined(refusals[:1], [], [])
    outcome = _combined(judged, mapped, [f"{setting.variant}, which it does not take" for setting, _ in refusals])
    # Our own answers to other kinds of array are held to NumPy's by `same_for_all_arrays`.
    if alone or (subject is process and request.arrays != "numpy"):
        return outcome
    return outcome if outcome.status == "fail" else _over_the_contract(context, outcome, judge, judged[0][0])


def _contract_settings(first: Setting) -> Iterator[Setting]:
    """Each form of batch, with few draws at three times."""
    small = replace(first, thorough=False, explains=False, swept=False, interior=False)
    if first.method == "draw_times":
        yield from (replace(small, form=Form(count, 1), draws=_DRAWS_OF_A_COUNT) for count in COUNTS)
        return
    times = sorted({first.times[(len(first.times) - 1) * sixths // 6] for sixths in (2, 4, 5)})
    for form in forms({first.law.letters, *first.law.shape}, first.caller.takes_mask):
        draws = min(_CALLS_OF_A_FORM * min(form.rows, 6) * form.length, _NUMBERS_OF_A_FORM // first.width + 1)
        yield replace(small, form=form, times=times, draws=draws, caller=replace(first.caller, strided=form.strided))


def _over_the_contract(
    context: Context, usual: Outcome, judge: Callable[[Setting], Outcome], first: Setting
) -> Outcome:
    """The outcome of the usual calls, unless one of the contract's other calls fails."""
    settings = list(_contract_settings(first))
    share = replace(context, false_alarm=_CONTRACT_SHARE * context.false_alarm / len(settings))
    for setting in settings:
        try:
            found = judge(replace(setting, context=share))
        except FunctionError as error:
            if isinstance(error, FunctionRaised) and setting.caller.strided:
                usual.not_covered.append("strided arrays, which it does not take")
                continue
            found = failure(str(error))
        if found.status == "fail":
            summary = f"with {setting.variant}: {found.summary}"
            # A fault that only some shapes show is none of the catalogue's, and their few draws would fit too many.
            return found.model_copy(update={"summary": summary, "cause": "", "not_covered": usual.not_covered})
    return usual


def _judge_of(method: str, process: Process) -> Callable[[Setting], Outcome]:
    if method in ("noise", "sample"):
        return judge_simplex if isinstance(process, WrightFisher) else judge_noise
    return {"reverse_step": judge_reverse, "draw_times": judge_times}.get(method, judge_values)


def _settings(
    context: Context, subject: Any, process: Process, method: str, request: Request, alone: bool
) -> Iterator[Setting]:
    """Each type in the first style, then the other styles."""
    law, simplex = true_law(process), isinstance(process, WrightFisher)
    draws, values = method in ("noise", "sample"), _judge_of(method, process) is judge_values
    promises = Promises(exact_steps=True) if isinstance(subject, Process) else Promises.of(subject)
    low, high = span = promises.span(_span(process) or _SPAN_WITHOUT_FORGETTING)
    if simplex and method != "reverse_step" and law.letters <= _MOST_EARLY_LETTERS:
        low = low if promises.time_range or promises.times else min(low, _EARLY_SIMPLEX_TIME)
    grid = time_grid(low, high, 1.6 if values else 2)
    if draws and simplex:
        interior = method == "sample" and request.starts == "all"
        grid = time_grid(low, high, POINT_RATIO if interior else LETTER_RATIO, context.seed)
    # Times that float32 holds exactly give every type the same truth.
    grid = rounded(grid, "float32").clip(*span if promises.time_range else (0, None))
    times = promises.nearest(np.unique(grid).tolist() if request.tau is None else request.times)

    caller = Caller(subject if alone else getattr(subject, method), request.arrays, "float64")
    dtypes = [request.dtype] if request.dtype else float_types(request.arrays)
    if draws and not request.dtype and not (law.continuous and caller.takes_dtype):
        dtypes = [dtype for dtype in dtypes if dtype in _FULL_PRECISION]  # Nothing narrower would reach it.
    styles: list[CallStyle] = ["a τ for each row", "one τ", "a large batch"]
    if alone:
        styles = ["a τ for each row" if method == "loss_rate" else "one τ"]
    elif method == "draw_times":
        dtypes, styles = dtypes[:1], styles[:1]
    elif not values:
        styles = styles[: 1 if draws and simplex else 2]
    first = Setting(
        context=context,
        caller=replace(caller, dtype=dtypes[0]),
        method=method,
        process=type(process).__name__,
        law=law,
        times=times,
        swept=request.tau is None,
        span=span,
        style=styles[0],
        draws=request.draws and int(request.draws),
        tolerance=request.tolerance,
        interior=request.starts == "all" and not alone,
        promises=promises,
        alone=alone,
    )
    yield from (replace(first, caller=replace(caller, dtype=dtype)) for dtype in dtypes)
    yield from (replace(first, style=style) for style in styles[1:])


def _always_raises(judge: Callable[[Setting], Outcome], setting: Setting) -> bool:
    """Whether it raises in the easiest case too: from letters, with few draws, at two middling times."""
    middle = setting.times[len(setting.times) * 2 // 3]
    easiest = replace(setting, swept=False, interior=False, thorough=False, explains=False)
    try:
        judge(replace(easiest, times=[middle, 1.25 * middle], draws=256))
    except FunctionError as error:
        return isinstance(error, FunctionRaised)
    return False


def _combined(
    judged: list[tuple[Setting, Outcome]], mapped: list[tuple[Setting, Outcome]], refused: list[str]
) -> Outcome:
    """The first failure speaks for all, or else the first setting, which has the most power."""
    setting, first = max(judged, key=lambda pair: pair[1].status == "fail")
    summary, notes = first.summary, []
    if first.status == "fail" and setting is not judged[0][0]:
        summary = f"with {setting.variant}: {summary}"
    elif first.passed and setting.method != "draw_times":
        notes.append(f"it holds in {' and '.join(dict.fromkeys(one.dtype for one, seen in judged if seen.passed))}")
    if first.passed and (failing := [other.dtype for other, outcome in mapped if outcome.status == "fail"]):
        notes.append(f"it does not hold everywhere in {' or '.join(failing)}, which the verdict leaves out")
    gaps = [gap for _, outcome in judged for gap in outcome.not_covered] + refused
    if first.passed and (times := sentences.spans(first.probes, "inconclusive")):
        gaps.append(f"a fault at one time of {times} (inconclusive)")
    gaps += [f"{other.variant} (inconclusive)" for other, outcome in judged if outcome.inconclusive]
    gaps += _never_tried(setting, {other.style for other, _ in judged})
    changes = {
        "summary": sentences.joined(summary, *notes),
        "not_covered": list(dict.fromkeys(gaps)),
        "probes": [probe for _, outcome in judged + mapped for probe in outcome.probes],
        "draws": sum(outcome.draws for _, outcome in judged),
    }
    return first.model_copy(update=changes)


def _never_tried(setting: Setting, styles: set[CallStyle]) -> list[str]:
    if setting.method == "draw_times":
        return []
    gaps = [sentences.untested_times("τ", setting.exact_times.tolist())]
    if "a τ for each row" not in styles:
        gaps.append("a τ for each row")
    if setting.method in ("sample", "logpdf", "score") and not setting.tries_interior:
        gaps.append("starts other than letters")
    return gaps


def check_subject(subject: Any, process: Process, request: Request, repeat: Repeat, seed: int = 0) -> list[Finding]:
    """One finding for each method that the subject has."""
    true_law(process)
    methods = checked_methods(subject, process)
    if not methods:
        raise ValueError(f"the subject {subject!r:.60} has none of the methods to check: {', '.join(METHODS)}")
    contexts = (Context(method, seed, FALSE_ALARM / len(methods)) for method in methods)
    findings = [_finding(context, subject, process, context.name, request, repeat, alone=False) for context in contexts]
    left_out = [f"{name}: {why}" for name in methods_of(subject) if (why := _unknown_because(name, process, subject))]
    if lacking := [name for name in checked_methods(process, process) if name not in methods]:
        left_out.append(f"{', '.join(lacking)}, which the subject does not have")
    if findings[0].outcome:
        findings[0].outcome.not_covered += left_out
    return findings


def check_function(
    function: Callable[..., Any], process: Process, kind: str, request: Request, repeat: Repeat
) -> list[Finding]:
    """A function that stands alone, of one of `KINDS`."""
    return [_finding(Context(kind), function, process, KINDS[kind], request, repeat, alone=True)]


def _finding(
    context: Context, subject: Any, process: Process, method: str, request: Request, repeat: Repeat, alone: bool
) -> Finding:
    judge = partial(judge_method, context, subject, process, method, request, alone)
    return timed_finding(context.name, CLAIMS[method], judge, process, request.arrays, repeat)


def timed_finding(
    name: str, claim: str, judge: Callable[[], Outcome], process: Process, arrays: str, repeat: Repeat
) -> Finding:
    started, outcome = time.perf_counter(), judge()
    seconds = time.perf_counter() - started
    parameters: dict[str, Any] = {"process": repr(process), "arrays": arrays}
    return Finding(name=name, claim=claim, parameters=parameters, command=repeat(), seconds=seconds, outcome=outcome)


def check_target(
    target: str, process: Process, kind: str, repeat: Repeat, *, seed: int | None = None, **options: Any
) -> list[Finding]:
    """`wfverify check`, for the kind "process" or one of `KINDS`. An option that is None was not given."""
    request = Request(**{name: value for name, value in options.items() if value is not None})
    if kind != "process":
        return check_function(load_function(target), process, kind, request, repeat)
    return check_subject(load_subject(target, process), process, request, repeat, seed or 0)
