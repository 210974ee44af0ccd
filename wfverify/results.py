"""What a run stores: verdicts, and the numbers behind each figure and table. Checks make these; reports show them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue


class Record(BaseModel):
    """Stored data. Infinities and NaN are written as strings, so that the file is standard JSON."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="strings")


class Curve(Record):
    label: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    style: Literal["line", "dashed", "points"] = "line"
    point_labels: list[str] | None = None


class Panel(Record):
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    log_x: bool = False
    log_y: bool = False


class Plot(Panel):
    kind: Literal["plot"] = "plot"
    curves: list[Curve]


class Heatmap(Panel):
    """`values[row][column]` belongs to `y[row]` and `x[column]`; NaN is left blank.

    On a triangle, x and y are the first two coordinates of the three-letter simplex.
    """

    kind: Literal["heatmap"] = "heatmap"
    x: list[float]
    y: list[float]
    values: list[list[float]]
    value_label: str
    value_range: tuple[float, float] | None = None
    diverging: bool = False
    triangle: bool = False


class Figure(Record):
    """Panels side by side. The caption says what to conclude."""

    title: str
    caption: str
    panels: list[Plot | Heatmap]


class Table(Record):
    title: str
    caption: str
    columns: list[str]
    rows: list[list[str | int | float]]


class Outcome(Record):
    """What one check found. `error` and `tolerance` are in the check's own unit, which `summary` names."""

    passed: bool
    summary: str
    error: float | None = None
    tolerance: float | None = None
    deterministic: bool = False
    """The error does not depend on the seed, so a change in it is a change in the code."""
    would_catch: str = ""
    """How large an error this check would have caught."""
    draws: int = 0
    digits: int = 0
    """Working digits of the arbitrary-precision truth, where there is one."""
    figures: list[Figure] = []
    tables: list[Table] = []


class Finding(Record):
    """One line of a suite, and how it went. A check that did not run to its end has no outcome."""

    name: str
    claim: str
    parameters: dict[str, JsonValue] = {}
    command: str
    """Repeats this check alone."""
    seconds: float
    outcome: Outcome | None
    problem: str = ""
    """Why there is no outcome."""

    @property
    def passed(self) -> bool:
        return self.outcome is not None and self.outcome.passed


class Machine(Record):
    cpu: str
    cores: int
    system: str
    card: str | None = None
    driver: str | None = None
    power_limit_watts: float | None = None
    versions: dict[str, str]


class Results(Record):
    format: Literal["wfverify-results"] = "wfverify-results"
    format_version: Literal[1] = 1
    title: str
    created: str
    seed: int
    device: Literal["cpu", "gpu"]
    false_alarm: float
    """Bound on the probability that right code fails any check of this run."""
    machine: Machine
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        """A run of no checks has shown nothing, so it has not passed."""
        return bool(self.findings) and all(finding.passed for finding in self.findings)
