"""One HTML file with its styles and figures inside, and no script."""

import base64
from collections.abc import Mapping
from functools import cache

import jinja2

from wfverify.report import figures, ranges, speed, wording
from wfverify.report.grid import Grid
from wfverify.report.groups import by_claim
from wfverify.report.speed_figures import speed_figures
from wfverify.results import Figure, Results


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wfverify.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, speed=speed, image=_image, ranges=ranges)
    return environment.get_template("page.html.j2")


def page(accuracy: Mapping[str, Results], timings: speed.Runs) -> str:
    """The report of one run, or of several side by side under their labels."""
    groups = by_claim(accuracy)
    troubled = [group for group in groups if not group.worst.passed]
    troubled.sort(key=lambda group: wording.severity(group.worst), reverse=True)
    tracks = {label: found for label, run in accuracy.items() if _spans_time(found := ranges.overview(run))}
    grids = {label: grid for label, run in accuracy.items() if len((grid := Grid.of(run)).cells) > 2}
    names = [name for group in groups for name in group.checks]
    return _template().render(
        runs=accuracy,
        groups=troubled + [group for group in groups if group.worst.passed],
        troubled=troubled,
        anchors={name: f"check-{index}" for index, name in enumerate(names, 1)},
        tracks=tracks,
        notes=_notes(accuracy),
        grids=grids,
        opening=None if tracks or grids else _opening_figure(accuracy),
        timings=timings,
        speed_figures=speed_figures(timings),
    )


def _spans_time(tracks: list[ranges.Track]) -> bool:
    return len({mark.time for track in tracks for mark in track.marks}) > 1


def _notes(accuracy: Mapping[str, Results]) -> list[str]:
    """What the checks of approximations say, since only they know what they mean by safe."""
    notes = {
        finding.name: f"{finding.name}: {finding.outcome.summary}."
        for run in accuracy.values()
        for finding in run.findings
        if finding.outcome and finding.passed
        if any(probe.status == "fail" and not probe.process for probe in finding.outcome.probes)
    }
    return list(notes.values())


def _opening_figure(accuracy: Mapping[str, Results]) -> Figure | None:
    """That of the worst check that did not pass, or else the run's first."""
    findings = [finding for run in accuracy.values() for finding in run.findings]
    troubled = sorted((finding for finding in findings if not finding.passed), key=wording.severity, reverse=True)
    return next((figure for one in troubled or findings if one.outcome for figure in one.outcome.figures), None)


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figures.draw(figure, "svg")).decode()
