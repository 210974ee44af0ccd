"""One HTML file with its styles and figures inside, and no script."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from wfverify.report import figures, wording
from wfverify.results import Figure, Finding, Results

_WORST_SHOWN = 5


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wfverify.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, image=_image)
    return environment.get_template(template).render(values)


def results_page(runs: Mapping[str, Results], template: str = "results.html.j2", **more: Any) -> str:
    """The report of one run, or of several side by side under their labels."""
    checks: dict[str, dict[str, Finding]] = {}
    for label, run in runs.items():
        for finding in run.findings:
            checks.setdefault(finding.name, {})[label] = finding
    ranked = sorted(
        ((label, finding) for label, run in runs.items() for finding in run.findings),
        key=lambda entry: wording.severity(entry[1]),
        reverse=True,
    )
    failures = [entry for entry in ranked if not entry[1].passed]
    return render(
        template,
        **more,
        runs=runs,
        checks=checks,
        anchors={name: f"check-{index}" for index, name in enumerate(checks, 1)},
        illustrated=dict.fromkeys(
            (finding.name, figure.title)
            for run in runs.values()
            for finding in run.findings
            if finding.outcome
            for figure in finding.outcome.figures
        ),
        passed=all(run.passed for run in runs.values()),
        verdict=wording.verdict(*runs.values()),
        worst=failures[:_WORST_SHOWN] or ranked[:3],
        more_failures=max(len(failures) - _WORST_SHOWN, 0),
    )


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figures.draw(figure, "svg")).decode()
