"""Findings on a user's function `draw(x0, tau, size, seed)`: a few cases in depth, and a scan between them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wfverify.checks import scan as scans
from wfverify.checks.context import FALSE_ALARM, Chunk, Context
from wfverify.checks.diagnosis.draws import Suspect, likely_cause
from wfverify.checks.judge import Track, failure, marked
from wfverify.checks.repeating import Repeat
from wfverify.checks.scan import Scan
from wfverify.checks.sweep import Batch, Sweep, time_grid
from wfverify.checks.sweep_cases import TIMES, case_name, case_options, case_parameters, start_name, time_of
from wfverify.checks.verdict import CLAIM, SAMPLE_NUMBERS, Verdict, judge_draws
from wfverify.processes.shared import inputs
from wfverify.report import sentences
from wfverify.results import CDF_GAP, Finding, Outcome
from wfverify.subjects.functions import FunctionError, draws_of
from wfverify.subjects.rounding import find_rounding
from wfverify.truth.laws import Diffusion
from wfverify.truth.populations import Population
from wfverify.truth.samples import StatedLaw, unsampled

DRAWS = 500_000
MOST_DRAWS = 10**12
_FIGURES_KEPT = 2
_SCAN_CELLS, _SCAN_NUMBERS = 4096, 2**27


def check_sampler(
    draw: Callable[..., Any],
    laws: list[StatedLaw],
    repeat: Repeat,
    *,
    draws: int,
    tolerance: float,
    seed: int,
    starts: str | None = None,
    every_time: bool = False,
    track: Callable[[list[StatedLaw]], Iterable[StatedLaw]] = iter,
) -> list[Finding]:
    """One finding a case, after one on the sweep as a whole. `track` may show progress.

    The sweep also scans between the cases: over every start of the kind `starts`, and with `every_time` over all τ.
    """
    check_depth(draws, tolerance)
    seed = inputs.whole_number("seed", seed, 0, 2**63)
    cases = []
    for law in track(laws):
        context = Context(case_name(law), seed, FALSE_ALARM / (len(laws) + 2))
        cases.append(Judged.of(law, partial(_judge_sampler, context, law, draw, draws, tolerance)))
    started, scanned = time.perf_counter(), []
    if isinstance(laws[0], Diffusion):
        for times, points in _scan_plans(laws, starts, every_time, seed):  # type: ignore[arg-type]
            context = Context(f"scan of {len(times)} times", seed, FALSE_ALARM / (len(laws) + 2))
            scanned.append(_scan(context, draw, laws[0], times, points, draws, tolerance))
    cause = explain(cases, [suspect for scan in scanned for suspect in scan.suspects], seed)
    findings = [case.finding(repeat) for case in cases]
    if len(laws) == 1:
        return findings
    worst_first = sorted(cases, key=lambda case: (case.verdict.outcome.passed, -(case.verdict.outcome.cdf_error or 0)))
    for case in worst_first[_FIGURES_KEPT:]:
        case.verdict.outcome.figures.clear()
    overview = Finding(
        name="sweep",
        claim="The sampler is right at every start and time tried.",
        command=repeat(),
        seconds=time.perf_counter() - started,
        outcome=_overview(cases, scanned, cause, starts),
    )
    return [overview, *findings]


@dataclass(frozen=True)
class Judged:
    law: StatedLaw
    verdict: Verdict
    seconds: float

    @classmethod
    def of(cls, law: StatedLaw, judge: Callable[[], Verdict]) -> "Judged":
        started = time.perf_counter()
        try:
            verdict = judge()
        except FunctionError as error:
            verdict = Verdict(failure(str(error)))
        whole = unsampled(law)
        time_labels = {"tau": whole.tau, "generations": getattr(whole, "generations", None)}
        marked(verdict.outcome, call="sample", variant=f"from {start_name(law)}", **time_labels)
        return cls(law, verdict, time.perf_counter() - started)

    def finding(self, repeat: Callable[..., str]) -> Finding:
        return Finding(
            name=case_name(self.law),
            claim=CLAIM,
            parameters=case_parameters(self.law),
            command=repeat(**case_options(self.law), starts=None),
            seconds=self.seconds,
            outcome=self.verdict.outcome,
        )


@dataclass(frozen=True)
class _Scanned:
    outcome: Outcome
    suspects: Sequence[Suspect] = ()
    only_letters: Sequence[int] = ()


def explain(cases: list[Judged], others: list[Suspect], seed: int) -> str:
    """Gives all the cases with a wrong law the one cause that fits them."""
    wrong = [case.verdict for case in cases if case.verdict.suspect]
    suspects = others + [verdict.suspect for verdict in wrong if verdict.suspect]
    try:
        cause = likely_cause(Context("diagnosis", seed), suspects) if suspects else ""
    except FunctionError:
        return ""
    for verdict in wrong:
        verdict.outcome.cause = cause
    return cause


def check_depth(draws: int, tolerance: float) -> None:
    inputs.whole_number("draws", draws, 1, MOST_DRAWS)
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance is a distance between CDFs, from 0 to under 1, got {tolerance}")


def _read(draw: Callable[..., Any], law: StatedLaw, chunk: Chunk) -> np.ndarray:
    whole = unsampled(law)
    time = {"generations": whole.generations} if isinstance(whole, Population) else {"tau": whole.tau}
    return draws_of(draw, whole.x0, chunk.size, chunk.seed, **time)


def _judge_sampler(context: Context, law: StatedLaw, draw: Callable[..., Any], draws: int, tolerance: float) -> Verdict:
    read, sample_size = partial(_read, draw, law), max(min(draws // 8, SAMPLE_NUMBERS // law.letters), 64)
    sample = read(Chunk(0, sample_size, int(context.rng.integers(2**31)))).copy()
    return judge_draws(context, law, read, sample, draws=draws, independence_draws=draws // 4, tolerance=tolerance)


def _scan_plans(
    laws: list[Diffusion], starts: str | None, every_time: bool, seed: int
) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """The times and the starts of each scan. None stands for every letter."""
    psi, letters = laws[0].psi, laws[0].letters
    # From long before mutation matters to long after the start is forgotten.
    ends = (max(min(TIMES[0], 0.03 / psi), inputs.SHORTEST_TIME), min(max(TIMES[-1], 10 / psi), 100)) if psi else None

    def times(ratio: float) -> np.ndarray:
        given = np.unique([law.tau for law in laws])
        return time_grid(*(ends or (TIMES[0], TIMES[-1])), ratio, seed) if every_time else given

    if starts is None:
        return [(times(scans.POINT_RATIO), np.unique([law.x0 for law in laws], axis=0))] if every_time else []
    plans: list[tuple[np.ndarray, np.ndarray | None]] = [(times(scans.LETTER_RATIO), None)]
    if starts == "all":
        grid = times(scans.POINT_RATIO)
        plans.append((grid, scans.spread_points(letters, len(grid), np.random.default_rng(seed))))
    return plans


def _scan(
    context: Context,
    draw: Callable[..., Any],
    law: Diffusion,
    times: np.ndarray,
    points: np.ndarray | None,
    draws: int,
    tolerance: float,
) -> _Scanned:
    """Each row of a batch is one call. Where starts and times are too many, each start gets only a few times."""
    letters, starts = law.letters, law.letters if points is None else len(points)
    cells = min(starts * len(times), _SCAN_CELLS if points is None else 2 * max(len(times), starts))
    total = min(max(2 * draws, 16 * cells), scans.MOST_DRAWS, max(_SCAN_NUMBERS // letters, 2048))
    cells = min(cells, max(total // 8, len(times)))

    def read(start: int, time: int, size: int, seed: int) -> np.ndarray:
        x0 = np.eye(1, letters, start)[0] if points is None else points[start]
        return draws_of(draw, x0, size, seed, tau=float(times[time]))

    def draw_batch(batch: Batch, seed: int) -> np.ndarray:
        pairs = enumerate(zip(batch.start, batch.time, strict=True))
        rows = np.array([read(start[0], time, len(start), seed + row).astype(float) for row, (start, time) in pairs])
        return np.concatenate([rows, 1 - rows], axis=-1) if rows.shape[-1] == 1 else rows

    def in_turn(time: np.ndarray, _: int, done: int) -> np.ndarray:
        return scan.order[(done + np.arange(len(time))) // max(cells // starts, 1) % starts, None]

    try:
        # Rounding shows best where the draws are spread out.
        typical = int(np.argmin(abs(np.log(times.clip(max=1e9) * max(law.psi, 1)))))
        sample = read(0, typical, max(min(draws, 2**14 // letters), 16), int(context.rng.integers(2**31)))
        scan = Scan(context, law.psi, law.pi, times, points, find_rounding(sample).of_every_letter, tolerance)
        track = Track("sample", "from every letter" if points is None else "from many points")
        outcome = scan.outcome(Sweep(len(times), in_turn, total, letters, single_starts=cells), draw_batch, track)
    except FunctionError as error:
        return _Scanned(failure(str(error)))
    only_letters = scan.only_letters if outcome.status == "fail" else []
    return _Scanned(outcome, scan.suspects(outcome, draw_batch, draws, length=draws), only_letters)


def _overview(cases: list[Judged], scanned: list[_Scanned], cause: str, starts: str | None) -> Outcome:
    """The worst outcome, which here speaks for all, with the times and starts that fail."""
    deep, wide = [case.verdict.outcome for case in cases], [scan.outcome for scan in scanned]
    wrong, undecided = [one for one in deep + wide if one.status == "fail"], [one for one in deep if one.inconclusive]
    worst = max(wrong or undecided or deep, key=lambda outcome: (outcome.unit == CDF_GAP, outcome.error or 0))
    # Where probes share a time, a failure counts over a pass, and a pass over an inconclusive one.
    order = {"inconclusive": 0, "pass": 1, "fail": 2}
    probes = sorted((probe for one in deep + wide for probe in one.probes), key=lambda p: (p.tau, order[p.status]))
    probes = list({probe.tau: probe for probe in probes}.values())

    found = [f"the sampler {sentences.ranges(probes)}"]
    failing_starts = [*dict.fromkeys(start_name(case.law) for case in cases if case.verdict.outcome.status == "fail")]
    if scanned and scanned[0].only_letters:
        found.append(sentences.only_from(scanned[0].only_letters))
    elif not scanned and 0 < len(failing_starts) < len({start_name(case.law) for case in cases}):
        found.append(sentences.only_from(failing_starts, ""))
    if raised := [outcome.summary for outcome in wide if not outcome.probes]:
        found = [*found, raised[0]] if failing_starts else raised[:1]
    elif wrong and not failing_starts and worst.unit != CDF_GAP:  # No case's own finding says what is wrong.
        found = [worst.summary]
    elif not wrong:
        found = [sentences.cases(len(cases), len(undecided)), *([] if undecided else found)]
    if worst.unit == CDF_GAP:
        found.append(sentences.largest_error(CDF_GAP, worst.error or 0))

    times = [probe.generations or probe.tau for probe in probes]
    not_covered = list(wide[0].not_covered) if wide else [sentences.untested_times(time_of(cases[0].law)[0], times)]
    if starts != "all" or not wide:
        not_covered.append("starts between the letters" if starts and wide else "other starts")
    causes = Counter(outcome.cause for outcome in wrong if outcome.cause).most_common(1)
    changes = {
        "summary": sentences.joined(*found),
        "would_catch": wide[0].would_catch if wide else "",
        "cause": cause or next((cause for cause, _ in causes), ""),
        "not_covered": not_covered,
        "tests": wide[0].tests if wide else [],
        "draws": sum(outcome.draws for outcome in wide),
        "probes": [probe for outcome in wide for probe in outcome.probes],
        "figures": [],
    }
    return worst.model_copy(update=changes)
