"""What a run stores: verdicts, and the numbers behind each figure and table. Checks make these; reports show them."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

Status = Literal["pass", "fail", "inconclusive"]
RANKS: dict[Status, int] = {"pass": 0, "inconclusive": 1, "fail": 2}
"""The worst is highest."""

# Units that several checks share. Any short noun phrase that reads well after a number will do.
CDF_GAP = "CDF gap"
RELATIVE_ERROR = "relative error"
RANK_CORRELATION = "rank correlation"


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


class Probe(Record):
    """Whether one call was right at one time. Reports draw a row for each (process, call, variant), along τ.

    Where several probes meet, the worst is shown. An approximation's probe may fail in a check that passes.
    """

    call: str
    """Such as "sample" or "log_evidence"."""
    variant: str = ""
    """The method, dtype, array kind or start, such as "Griffiths" or "float32"."""
    process: str = ""
    dtype: str = ""
    """For a call of a process. Its variants of one dtype are shown together."""
    tau: float
    generations: float | None = None
    """Shown in place of τ, where the user counts time so."""
    status: Status
    error: float | None = None
    """In the unit of the outcome that holds the probe."""
    digits: float | None = None
    """Correct digits, for a call that returns values."""


class Outcome(Record):
    """What one check found. `error`, `tolerance`, `noise` and `smallest_fault` are all in `unit`.

    Examples
    --------
    >>> Outcome(passed=True, summary="the mean is right", error=0.002, noise=0.004, unit="error in the mean").status
    'pass'
    >>> Outcome(passed=True, inconclusive=True, summary="ten draws cannot tell").passed
    False
    """

    passed: bool
    inconclusive: bool = False
    """No fault was seen, but none could have been. It makes `passed` false."""
    summary: str
    error: float | None = None
    """As measured: nothing is taken off for noise or tolerance."""
    tolerance: float | None = None
    """The true error that is allowed: 0 for draws that must be exact."""
    noise: float | None = None
    """How far chance may have moved `error`, at the check's significance level."""
    smallest_fault: float | None = None
    """The smallest error that the check detects with a power of 99%; infinite if there is none."""
    unit: str = ""
    deterministic: bool = False
    """The error does not depend on the seed, so a change in it is a change in the code."""
    level_proven: bool = False
    """The check's significance level is a proven bound at any sample size. That of Student's t, say, is not."""
    would_catch: str = ""
    """`smallest_fault` in words, where the number and its unit do not say enough."""
    cause: str = ""
    """The likely cause of a failure."""
    not_covered: list[str] = []
    tests: list[str] = []
    """The tests behind the verdict, as a paper's methods would name them."""
    draws: int = 0
    digits: int = 0
    """Working digits of the arbitrary-precision truth, where there is one."""
    probes: list[Probe] = []
    figures: list[Figure] = []
    tables: list[Table] = []

    @model_validator(mode="after")
    def _inconclusive_is_no_pass(self) -> Self:
        if self.inconclusive:
            self.passed = False
        return self

    @property
    def status(self) -> Status:
        if self.inconclusive:
            return "inconclusive"
        return "pass" if self.passed else "fail"

    @property
    def cdf_error(self) -> float | None:
        return self.error if self.unit == CDF_GAP else None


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
    sums_up: bool = False
    """It measured nothing itself, and only sums up other findings."""

    @property
    def status(self) -> Status:
        return self.outcome.status if self.outcome else "fail"

    @property
    def passed(self) -> bool:
        return self.status == "pass"


class Machine(Record):
    cpu: str
    cores: int
    system: str
    card: str | None = None
    driver: str | None = None
    power_limit_watts: float | None = None
    versions: dict[str, str]


class Provenance(Record):
    """Which code was checked."""

    name: str
    """As the user gave it: "module:make", or a file of draws."""
    commit: str = ""
    """As `git describe --always --dirty` gives it."""
    versions: dict[str, str] = {}
    """Of the libraries that it uses."""


class Results(Record):
    format: Literal["wfverify-results"] = "wfverify-results"
    format_version: Literal[3] = 3
    title: str
    created: str
    seed: int
    device: Literal["cpu", "gpu"]
    false_alarm: float
    """Bound on the probability that right code fails any check of this run whose level is proven."""
    machine: Machine
    subjects: list[Provenance] = []
    """Empty when only wfverify's own code was checked."""
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        """A run of no checks has shown nothing, so it has not passed."""
        return bool(self.findings) and all(finding.passed for finding in self.findings)
