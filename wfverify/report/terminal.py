"""Verdicts and timings for a terminal or a CI log."""

from collections import Counter
from collections.abc import Sequence

import rich.table
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from wfverify.bench import estimates
from wfverify.bench.timings import Timings
from wfverify.report import ranges, sentences, speed, wording
from wfverify.report.grid import Grid
from wfverify.report.groups import ClaimGroup, by_claim
from wfverify.results import Finding, Results, Table

STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_DETAILS_A_GROUP = 3
_FEW_GROUPS = 3


def print_run(run: Results | Timings, verbose: bool = True) -> None:
    """Without `verbose`, a pass is a table, and a run that did not pass shows only what went wrong."""
    console = Console(highlight=False)
    if isinstance(run, Timings):
        return _print_timings(console, run)
    console.soft_wrap = not console.is_terminal  # A log is searched, so its sentences stay on one line.
    groups = by_claim({run.title: run})
    if verbose:
        _print_passes(console, run, [group for group in groups if group.worst.passed], len(groups) > _FEW_GROUPS)
    elif run.passed:
        _print_overview(console, run)
    # What did not pass comes last, where the eye lands.
    _print_failures(console, [group for group in groups if not group.worst.passed])
    if verbose and (gaps := wording.not_covered(run.findings)):
        console.print(Text(f"Not covered: {gaps}."))
    console.print(Text(f"{wording.verdict(run)}.", STYLES[wording.tone(run)]))


def _print_overview(console: Console, run: Results) -> None:
    """A table by method and process, then the groups of the checks that are not in it."""
    grid = Grid.of(run)
    if grid.cells:
        labels = {key: cell.label for key, cell in grid.cells.items()}
        rows = [[call, *(labels.get((process, call), "") for process in grid.processes)] for call in grid.calls]
        _print_rows(console, ["", *grid.processes], rows)
        if any(cell.digits for cell in grid.cells.values()):
            console.print(Text("Numbers are the fewest correct digits in float64, and in brackets in float32.", "dim"))
    others = [one for one in run.findings if one.outcome and not any(probe.process for probe in one.outcome.probes)]
    if counts := Counter(finding.name.partition("/")[0] for finding in others):
        listed = ", ".join(f"{name} ({count})" for name, count in counts.items())
        console.print(Text(f"{'Other checks' if grid.cells else 'Checks'}: {listed}."), soft_wrap=False)
    console.print(Text("--verbose gives each claim's error, and what was not covered.", "dim"))


def _print_passes(console: Console, run: Results, groups: list[ClaimGroup], brief: bool) -> None:
    """A line for each claim that holds, then the times that were covered."""
    for group in groups:
        console.print(Text.assemble(("PASS  ", STYLES["pass"]), group.claim, (f" ({_digest(group, brief)})", "dim")))
    for track in ranges.overview(run) if run.passed else []:  # A failure's summary has its own times.
        if len(track.marks) > 1:
            console.print(Text.assemble((track.label, "bold"), f": {track.ranges}."))


def _digest(group: ClaimGroup, brief: bool) -> str:
    """Such as "11 checks; at most 0.0031 ± 0.007 CDF error; would detect 0.012"."""
    findings = group.findings
    what = findings[0].name if len(findings) == 1 else wording.counted(len(findings), "check")
    first, *others = outcomes = [finding.outcome for finding in findings if finding.outcome]
    if not others and not brief:
        detected = wording.would_detect(first)
        return f"{what}: {wording.summary(findings[0])}" + (f"; would detect {detected}" if detected else "")
    if not (first.unit and all(outcome.unit == first.unit and outcome.error is not None for outcome in outcomes)):
        return what
    parts = [what, ("at most " if others else "") + wording.measured(wording.largest_error(outcomes))]
    if all(outcome.smallest_fault is not None for outcome in outcomes):
        largest = max(outcome.smallest_fault or 0.0 for outcome in outcomes)
        parts.append(f"would detect {sentences.faults(first.unit, {'': largest}) or 'nothing'}")
    return "; ".join(parts)


def _print_failures(console: Console, groups: list[ClaimGroup]) -> None:
    """The worst few checks of each claim. A cause is given once, and checks that only repeat it are counted."""
    causes: set[str] = set()
    for group in sorted(groups, key=lambda group: wording.severity(group.worst)):
        troubled = sorted((one for one in group.findings if not one.passed), key=wording.severity, reverse=True)
        count = f" ({len(troubled)} of {len(group.findings)} checks)" if len(group.findings) > 1 else ""
        label = (f"{wording.status(group.worst):5} ", STYLES[group.worst.status])
        console.print(Text.assemble(label, group.claim, (count, "dim")))
        shown: dict[str, Finding] = {}
        for finding in troubled:
            shown.setdefault((finding.outcome and finding.outcome.cause) or wording.summary(finding), finding)
        worst_few = list(shown.values())[:_DETAILS_A_GROUP]
        for finding in worst_few:
            _print_details(console, finding, group.worst, causes)
        if rest := [finding.name for finding in troubled if all(finding is not other for other in worst_few)]:
            more = f" and {len(rest) - _DETAILS_A_GROUP} more, in the report" if rest[_DETAILS_A_GROUP:] else ""
            _print_indented(console, Text(f"Also: {'; '.join(rest[:_DETAILS_A_GROUP])}{more}"))


def _print_details(console: Console, finding: Finding, worst: Finding, causes: set[str]) -> None:
    """`causes` holds those that were printed before, and gains this one."""
    status, summary = "" if finding.status == worst.status else f" ({finding.status})", wording.summary(finding)
    if outcome := finding.outcome:
        summary = outcome.summary if outcome.cause in causes else summary
        causes.add(outcome.cause)
    _print_indented(console, Text.assemble((finding.name, "bold"), f"{status}: ", summary))
    if finding.command:
        console.print(Text(f"        Repeat: {finding.command}", "dim"), soft_wrap=True)  # Unwrapped, to be copied.


def _print_indented(console: Console, text: Text) -> None:
    console.print(Padding.indent(text, 6) if console.is_terminal else Text("      ") + text)


def _print_timings(console: Console, run: Timings) -> None:
    if not console.is_terminal:
        console.width = 500  # A log is searched, so each case stays on one line.
    missed = [bool(case.fault or (seen and not met)) for _, case, _, seen, met in estimates.against_targets(run)]
    _print_table(console, speed.cases_table(run), [bool(case.fault) for case in run.cases.values()])
    _print_table(console, speed.targets_table(run), missed)
    console.print(Text(f"{run.label}: {wording.hardware(run.machine, run.device)}", "dim"))
    console.print(Text(f"{speed.verdict(run)}, in {run.seconds:.0f} s.", "bold" if run.passed else "bold red"))


def _print_table(console: Console, table: Table, bad: list[bool]) -> None:
    if table.rows:
        # On a narrow terminal the later columns are left to the page.
        shown = len(table.columns) if console.width >= 130 else 4
        _print_rows(console, table.columns[:shown], [[*map(str, row[:shown])] for row in table.rows], bad)
        print()


def _print_rows(console: Console, columns: list[str], rows: list[list[str]], bad: Sequence[bool] = ()) -> None:
    """The rows that are `bad` are red. The first two columns never fold."""
    grid = rich.table.Table(box=None, pad_edge=False)
    for index, column in enumerate(columns):
        grid.add_column(Text(column), overflow="fold", no_wrap=index < 2)
    for index, row in enumerate(rows):
        grid.add_row(*map(Text, row), style="bold red" if bad and bad[index] else None)
    with console.capture() as captured:
        console.print(grid, soft_wrap=False)
    print("\n".join(map(str.rstrip, captured.get().splitlines())))
