"""Stored timings as tables, for the terminal, the page and a paper."""

from collections.abc import Mapping

from wfverify.bench import estimates
from wfverify.bench.estimates import Interval
from wfverify.bench.timings import CONFIDENCE, Timing, Timings
from wfverify.report import wording
from wfverify.results import Table

Runs = Mapping[str, Timings]
Row = list[str | int | float]

INTERVALS = f"Medians of the rounds, with {CONFIDENCE:.0%} intervals (the range, under six rounds)."


def labelled(runs: Runs) -> dict[str, Timings]:
    """Runs under their stored labels. Where two share one, their present keys tell them apart."""
    labels = [run.label for run in runs.values()]
    return {f"{run.label} ({key})" if labels.count(run.label) > 1 else run.label: run for key, run in runs.items()}


def _scaled(value: float, units: dict[float, str]) -> str:
    value = float(f"{value:.3g}")
    size = max((size for size in units if size <= value), default=min(units))
    return f"{value / size:.4g}{units[size]}"


def duration(seconds: float) -> str:
    return _scaled(seconds, {1e-9: " ns", 1e-6: " µs", 1e-3: " ms", 1: " s"})


def amount(value: float, unit: str = "") -> str:
    return _scaled(value, {1000**power: f" {prefix}{unit}".rstrip() for power, prefix in enumerate(["", *"kMGT"])})


def multiple(ratio: Interval) -> str:
    return f"{ratio.value:.3g}× ({ratio.low:.3g}–{ratio.high:.3g})"


def _uncertainty(interval: Interval, case: Timing) -> str:
    if case.times and len(case.times.seconds) == 1:
        return "(one round)"
    return f"±{max(interval.high - interval.value, interval.value - interval.low) / interval.value:.0%}"


def timed(case: Timing) -> str:
    seconds = estimates.seconds(case)
    return f"{duration(seconds.value)} {_uncertainty(seconds, case)}"


def _state(case: Timing) -> str:
    """Of a case that has no speed to show."""
    return "skipped" if case.skipped else "ERROR" if case.problem else "WRONG"


def absence(case: Timing) -> str:
    """Why a case has no speed to show."""
    return f"{_state(case)}: {case.skipped or case.fault}"


def targets_table(run: Timings) -> Table:
    rows: list[Row] = []
    for name, case, target, measured, met in estimates.against_targets(run):
        goal = f"≥ {target.limit:.3g}× {target.baseline}" if target.baseline else f"≤ {duration(target.limit)}"
        if measured is None:
            why = f"{target.baseline} cannot run here" if case.counts else absence(case)
            rows.append([name, goal, why, "not measured"])
        else:
            close = ", within noise" if measured.low <= target.limit <= measured.high else ""
            shown = multiple(measured) if target.baseline else timed(case)
            rows.append([name, goal, shown, ("met" if met else "MISSED") + close])
    return Table(
        title="The project's targets",
        caption="A multiple is of the baseline's speed, in the same rounds. The floor is NumPy's gamma draws, "
        f"normalised, with no lineage count to draw. {INTERVALS}",
        columns=["case", "target", "measured", "verdict"],
        rows=rows,
    )


def _speeds(case: Timing, bandwidth: float | None) -> str:
    # Beside a whole program, a baseline only steadies the comparison of two commits.
    alike = [
        label
        for label, series in case.baselines.items()
        if case.times and (case.times.points > 1 or series.points == 1)
    ]
    speeds = [f"{multiple(estimates.speed(case, label))} {label}" for label in alike]
    if bandwidth and case.output_bytes:
        written = case.output_bytes / estimates.seconds(case).value
        speeds.append(f"{amount(written, 'B')}/s, {written / bandwidth:.1%} of the bandwidth")
    return "; ".join(speeds)


def cases_table(run: Timings) -> Table:
    rows: list[Row] = []
    for name, case in run.cases.items():
        if not case.counts:
            rows.append([name, "", "", absence(case), "", "", ""])
            continue
        error = case.accuracy and case.accuracy.error
        rows.append(
            [
                name,
                timed(case),
                duration(1 / estimates.rate(case).value),
                _speeds(case, run.bandwidth),
                "" if case.first_call_seconds is None else duration(case.first_call_seconds),
                "" if case.peak_bytes is None else amount(case.peak_bytes, "B"),
                "" if error is None else f"{error:.1e}",
            ]
        )
    return Table(
        title="All cases",
        caption=f"{INTERVALS} A first call loads and builds whatever no earlier case has. "
        "The error is the largest CDF error, sampling noise included, or a value's distance from mpmath's.",
        columns=["case", "a call", "a point", "speed", "first call", "peak memory", "error"],
        rows=rows,
    )


def _speed_up(first: Timing | None, second: Timing | None) -> Interval | None:
    if first and second and first.counts and second.counts and first.parameters == second.parameters:
        return estimates.rate(second).over(estimates.rate(first))
    return None


def side_by_side(runs: Runs) -> Table:
    first, *others = runs
    rows: list[Row] = []
    for name in dict.fromkeys(name for run in runs.values() for name in run.cases):
        cases = [run.cases.get(name) for run in runs.values()]
        row: Row = [name, *("not run" if case is None else _rate(case) for case in cases)]
        for case in cases[1:]:
            speed_up = _speed_up(cases[0], case)
            row.append(multiple(speed_up) if speed_up else "–")
        rows.append(row)
    return Table(
        title="Side by side",
        caption=f"Points a second (for a sampler, draws), and each speed-up over {first}. {INTERVALS} "
        "A speed-up's interval spans the two that it is made from.",
        columns=["case", *runs, *(f"{label} / {first}" for label in others)],
        rows=rows,
    )


def _rate(case: Timing) -> str:
    if not case.counts:
        return _state(case)
    rate = estimates.rate(case)
    return f"{amount(rate.value)}/s {_uncertainty(rate, case)}"


def _cells(interval: Interval | None) -> Row:
    return [*interval] if interval else ["", "", ""]


def timing_numbers(run: Timings) -> Table:
    """For a spreadsheet: a row for each case and baseline, with plain numbers."""
    rows: list[Row] = [
        [name, case.times.points, *estimates.seconds(case), label, *estimates.speed(case, label)]
        for name, case in run.cases.items()
        if case.counts and case.times
        for label in case.baselines
    ]
    columns = ["case", "points", "seconds", "low", "high", "baseline", "speed", "speed low", "speed high"]
    return Table(
        title="Timings", caption=f"{wording.hardware(run.machine, run.device)}. {INTERVALS}", columns=columns, rows=rows
    )


def target_numbers(run: Timings) -> Table:
    rows: list[Row] = []
    for name, _, target, measured, met in estimates.against_targets(run):
        unit = f"times the speed of {target.baseline}, at least" if target.baseline else "seconds, at most"
        judged = "met" if met else "missed"
        rows.append([name, target.limit, unit, *_cells(measured), judged if measured else "not measured"])
    columns = ["case", "target", "unit", "measured", "low", "high", "verdict"]
    return Table(title="Targets", caption=INTERVALS, columns=columns, rows=rows)


def side_by_side_numbers(runs: Runs) -> Table:
    first = next(iter(runs.values()))
    rows: list[Row] = [
        [name, label, *estimates.rate(case), *_cells(_speed_up(first.cases.get(name), case))]
        for label, run in runs.items()
        for name, case in run.cases.items()
        if case.counts
    ]
    columns = ["case", "run", "points a second", "low", "high", "speed-up", "speed-up low", "speed-up high"]
    return Table(title="Side by side", caption=INTERVALS, columns=columns, rows=rows)


def headline(runs: Runs) -> str:
    """For several runs, how the others compare with the first, in the median case."""
    (first_label, first), *others = runs.items()
    if not others:
        return verdict(first)
    sentences = []
    for label, run in others:
        ratios = [ratio.value for name, case in run.cases.items() if (ratio := _speed_up(first.cases.get(name), case))]
        if ratios:
            middle, cases = estimates.median(ratios).value, wording.counted(len(ratios), "case")
            faster, slower = (label, first_label) if middle >= 1 else (first_label, label)
            sentences.append(f"{faster} is {max(middle, 1 / middle):.3g}× as fast as {slower} (median of {cases})")
    return "; ".join(sentences) or f"{len(runs)} runs, with no case in common"


def verdict(run: Timings) -> str:
    cases = run.cases.values()
    parts = [f"{wording.counted(sum(case.counts for case in cases), 'case')} timed"]
    if wrong := sum(bool(case.fault) for case in cases):
        parts.append(f"{wrong} wrong or broken")
    if skipped := sum(bool(case.skipped) for case in cases):
        parts.append(f"{skipped} skipped")
    if judged := [(measured, met) for *_, measured, met in estimates.against_targets(run)]:
        parts.append(f"{sum(met for _, met in judged)} of {wording.counted(len(judged), 'target')} met")
    if unmeasured := sum(measured is None for measured, _ in judged):
        parts.append(f"{unmeasured} not measured")
    return ", ".join(parts)
