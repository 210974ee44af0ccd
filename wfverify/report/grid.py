"""A suite at a glance: the verdict and the correct digits of each call of each process."""

from dataclasses import dataclass, field

from wfverify.report import wording
from wfverify.results import Finding, Probe, Results

DTYPES = ("float64", "float32")


@dataclass
class GridCell:
    worst: Finding
    probes: list[Probe] = field(default_factory=list)

    @property
    def digits(self) -> dict[str, float]:
        """The fewest in each dtype, or nothing for a call that draws."""
        seen = [probe for probe in self.probes if probe.status != "inconclusive"]
        by_dtype = {
            dtype: [probe.digits for probe in seen if probe.digits is not None and probe.dtype == dtype]
            for dtype in DTYPES
        }
        return {dtype: max(min(digits), 0) for dtype, digits in by_dtype.items() if digits}

    @property
    def label(self) -> str:
        """Such as "✓ 13 (6)", for the digits in float64 and float32."""
        if not self.worst.passed:
            return wording.status(self.worst)
        shown = (
            f"{int(digits)}" if dtype == DTYPES[0] else f"({int(digits)})" for dtype, digits in self.digits.items()
        )
        return " ".join(["✓", *shown])


@dataclass
class Grid:
    cells: dict[tuple[str, str], GridCell]
    """By process and call."""

    @classmethod
    def of(cls, run: Results) -> "Grid":
        cells: dict[tuple[str, str], GridCell] = {}
        for finding in run.findings:
            for probe in finding.outcome.probes if finding.outcome else []:
                if probe.process:
                    cell = cells.setdefault((probe.process, probe.call), GridCell(finding))
                    cell.worst = max(cell.worst, finding, key=wording.severity)
                    cell.probes.append(probe)
        return cls(cells)

    @property
    def processes(self) -> list[str]:
        return list(dict.fromkeys(process for process, _ in self.cells))

    @property
    def calls(self) -> list[str]:
        return list(dict.fromkeys(call for _, call in self.cells))

    def times(self, process: str) -> str:
        taus = [probe.tau for (owner, _), cell in self.cells.items() if owner == process for probe in cell.probes]
        return f"{wording.number(min(taus), 2)} to {wording.number(max(taus), 2)}"
