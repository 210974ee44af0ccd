"""What `wfverify bench` stores: every round's time, from which reports work out medians, ratios and intervals."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from wfverify.results import Machine, Record

CONFIDENCE = 0.95
"""Of every interval of a time or a speed, and of the `sampling_error` of our samplers."""

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Series(Record):
    points: PositiveInt
    """In one call."""
    seconds: list[Positive] = Field(min_length=1)
    """Of one call, in each round."""


class Target(Record):
    """With a baseline, the least speed as a multiple of the baseline's. With none, the most seconds a call."""

    limit: Positive
    baseline: str | None = None


class Accuracy(Record):
    """The verdict on what the timed call returns."""

    passed: bool
    summary: str
    error: float | None = None
    """For draws, the largest error of a CDF or a mean. For values, the error against the reference."""
    sampling_error: float = 0.0
    draws: int = 0


class Timing(Record):
    """One case. It has no `times` if it was `skipped` or had a `problem`."""

    parameters: dict[str, JsonValue]
    threads: int
    targets: list[Target]
    times: Series | None = None
    baselines: dict[str, Series] = Field(default_factory=dict)
    """Timed in the same rounds as `times`. The first is the yardstick."""
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    output_bytes: int | None = None
    accuracy: Accuracy | None = None
    skipped: str = ""
    problem: str = ""

    @model_validator(mode="after")
    def _rounds_pair_up(self) -> Self:
        if self.times and {len(series.seconds) for series in self.baselines.values()} != {len(self.times.seconds)}:
            raise ValueError("a timed case needs a baseline, and as many rounds of each baseline as of itself")
        return self

    @property
    def fault(self) -> str:
        """Why this case's speed does not count."""
        return self.problem or (self.accuracy.summary if self.accuracy and not self.accuracy.passed else "")

    @property
    def counts(self) -> bool:
        return self.times is not None and not self.fault


class Timings(Record):
    format: Literal["wfverify-timings"] = "wfverify-timings"
    format_version: Literal[1] = 1
    label: str
    created: str
    seconds: float
    device: Literal["cpu", "gpu"]
    machine: Machine
    bandwidth: float | None = None
    """Of the GPU's memory, in bytes a second."""
    cases: dict[str, Timing]

    @property
    def passed(self) -> bool:
        """Something was timed, and nothing was wrong. Targets depend on the machine, so they have no say."""
        cases = self.cases.values()
        return any(case.counts for case in cases) and not any(case.fault for case in cases)
