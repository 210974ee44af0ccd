import math

import numpy as np
import pytest

from wfverify.results import Curve, Figure, Finding, Heatmap, Machine, Outcome, Plot, Probe, Results, Table


def make_finding(name="law", passed=True, error=1e-13, tolerance=1e-11, deterministic=True, **outcome):
    outcome = {"summary": f"The error is {error}.", "level_proven": True} | outcome
    return Finding(
        name=name,
        claim="The law is right.",
        parameters={"psi": 4.0},
        command=f"wfverify run --only {name}",
        seconds=0.25,
        outcome=Outcome(passed=passed, error=error, tolerance=tolerance, deterministic=deterministic, **outcome),
    )


def make_results(*findings, title="default", seed=0, cpu="A processor"):
    machine = Machine(cpu=cpu, cores=2, system="Linux", versions={"wfverify": "0.1.0", "numpy": "2.1.0"})
    return Results(
        title=title,
        created="2027-01-01T00:00:00+00:00",
        seed=seed,
        device="cpu",
        false_alarm=1e-6,
        machine=machine,
        findings=list(findings),
    )


def make_probes(statuses, errors=None, **where):
    """One a decade from τ = 0.001, with "p", "f" or "i" for each one's status."""
    names = {"p": "pass", "f": "fail", "i": "inconclusive"}
    return [
        Probe(**{"call": "sample"} | where, tau=10.0 ** (i - 3), status=names[letter], error=errors and errors[i])
        for i, letter in enumerate(statuses)
    ]


@pytest.fixture
def probes():
    return make_probes


@pytest.fixture
def finding():
    return make_finding


@pytest.fixture
def results():
    return make_results


@pytest.fixture
def markup():
    """Text that means something to HTML, XML, LaTeX, Markdown, Rich, matplotlib and spreadsheets."""
    return '=1+1 <script>document.title="run"</script> [/bold] $\\input{x}$ 100% a_b & c|d'


@pytest.fixture
def varied(markup):
    """A run with a pass, a failure, an error, and every kind of panel."""
    x = [1e-3, 1e-2, 0.1, 1.0]
    grid = np.linspace(0.025, 0.975, 20).tolist()
    density = [[a * b if a + b < 1.01 else math.nan for a in grid] for b in grid]
    curves = [
        Curve(label=markup, x=x, y=x, low=[v / 2 for v in x], high=[v * 2 for v in x]),
        Curve(label="zero", x=x, y=[0, 0, math.nan, math.inf], style="points", point_labels=list("abcd")),
    ]
    panels = [
        Plot(title="Distance", x_label="τ", y_label="distance", log_x=True, log_y=True, curves=curves),
        Heatmap(x=x, y=[0.5], values=[[1, -2, 3, math.nan]], value_label="digits", log_x=True, diverging=True),
        Heatmap(title="exact", x=grid, y=grid, values=density, value_label="density", triangle=True),
    ]
    figure = Figure(title="Distance from the truth", caption="It grows with τ.", panels=panels)
    table = Table(
        title="By τ", caption="ψ ≤ 4.", columns=["what", "τ", "n"], rows=[[markup, 1 / 3, -7], ["-", 1e-9, 8]]
    )
    unfinished = make_finding("unfinished").model_copy(update={"outcome": None, "problem": "it raised \x1b[0m"})
    return make_results(
        make_finding("values", figures=[figure], tables=[table], digits=30),
        make_finding("slightly off", False, 0.02, 0.01, False, draws=1000),
        make_finding(markup, False, math.inf, 0.01, False, summary=markup, draws=5000, would_catch="1% in τ"),
        unfinished,
        seed=17,
    )
