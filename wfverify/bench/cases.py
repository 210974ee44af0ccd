"""The list of cases, with the project's speed targets. ψ is 4 and π is uniform unless a name says otherwise."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wfverify.bench.baselines import OneThread, TorchDirichlet, Write
from wfverify.bench.case import CORES, TimedCase, yardstick
from wfverify.bench.losses import CrossEntropy, DiffusionStep, Loss, ProcessKind, TrainingStep
from wfverify.bench.masked import Filling, GatherAndDraw, Scoring, Softmax, Unmasking
from wfverify.bench.paths import Bridge, ReverseStep, Selection, Trajectory
from wfverify.bench.programs import (
    BusyTraining,
    CheckCommand,
    CheckFile,
    CheckLaw,
    ColdRunCommand,
    FirstCall,
    FirstStep,
    Program,
    RunCommand,
)
from wfverify.bench.samplers import Sampling
from wfverify.bench.timings import Target
from wfverify.bench.values import DensityValue, Evidence, LineageLaw, PriorDivergence, Reference, ZipfEvidence
from wfverify.bench.work import Batch, Work
from wfverify.checks.context import Device
from wfverify.runner.names import matches, nearest

ALPHABETS: dict[str, dict[str, Any]] = {
    "C2": {"letters": 2},
    "C4": {"letters": 4},
    "C31": {"letters": 31},
    "C31-psi31": {"letters": 31, "psi": 31.0},  # α = 1, as at C = 4: NumPy's quickest gamma.
    "C1000": {"letters": 1000, "shape": (16, 125)},
}
PROMISED = ("C4", "C31", "C31-psi31")
TIMES = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
DTYPES = ("float64", "float32")
STEP_SHAPES = {21: (64, 256), 1000: (16, 128), 50_257: (4, 64)}
STEP_COSTS: dict[ProcessKind, float] = {
    "masking": 3,
    "discrete": 4,
    "wright-fisher": 6,
    "gaussian-16": 3,
    "moran": 40,
    "mutation-only": 40,
}
"""The most that a step's diffusion work may take, in units of the cross-entropy's time."""


def _batch(alphabet: str, **changes: Any) -> Batch:
    return Batch(**ALPHABETS[alphabet] | changes)


def _time_name(tau: float | str) -> str:
    return tau if isinstance(tau, str) else f"tau={tau:g}"


def _size_name(power: int) -> str:
    return f"1e{power}" if power else "1"


class _List:
    def __init__(self, device: Device) -> None:
        self.on_cpu = device == "cpu"
        self.yardstick, self.dirichlet = yardstick(device)

    def case(
        self, name: str, work: Work, *targets: Target, beside: Mapping[str, Work] | None = None, **more: Any
    ) -> TimedCase:
        """A program or a reference value has no points to match, so its yardstick is a small batch."""
        batch = Batch(shape=(1000,)) if isinstance(work, Program | Reference | PriorDivergence) else work.batch
        return TimedCase(name, work, {self.yardstick: self.dirichlet(batch), **(beside or {})}, targets, **more)

    def floor(self, speed: float, promised: bool = True) -> list[Target]:
        return [Target(limit=speed, baseline="floor")] if self.on_cpu and promised else []

    def within(self, seconds: float, promised: bool = True) -> list[Target]:
        return [Target(limit=seconds)] if self.on_cpu and promised else []

    def exact(self) -> Iterator[TimedCase]:
        for alphabet in ALPHABETS:
            promised = alphabet in PROMISED
            for dtype, speed in zip(DTYPES, (4, 6), strict=True):
                for tau in ("row", *TIMES) if promised else ("row",):
                    batch, name = _batch(alphabet, tau=tau, dtype=dtype), f"exact/{alphabet}/{dtype}/{_time_name(tau)}"
                    beside: dict[str, Work] = {}
                    if tau == "row" and promised:
                        beside = {"torch": TorchDirichlet(batch), "write": Write(batch)}
                    latency = [Target(limit=100e-6)] if not self.on_cpu and promised and tau == "row" else []
                    whole_sweep = dtype == "float64" and alphabet == "C4"
                    quick = whole_sweep or tau == "row" or (alphabet == "C31" and tau in (TIMES[0], 1.0))
                    yield self.case(
                        name, Sampling(batch), *self.floor(speed, promised), *latency, beside=beside, quick=quick
                    )
            targets = self.floor(2, promised)
            work = Sampling(_batch(alphabet, tau="element"))
            yield self.case(f"exact/{alphabet}/float64/element", work, *targets, quick=promised)
            for tau in ("row", *TIMES) if promised else ("row",):
                work = Sampling(_batch(alphabet, tau=tau, start="interior"))
                quick = promised and (tau == "row" or (alphabet == "C4" and tau in (TIMES[0], 1e-2)))
                yield self.case(f"interior/{alphabet}/{_time_name(tau)}", work, *targets, quick=quick)
        for tau in ("row", *TIMES):
            work = Sampling(Batch(21, (32, 500), tau, "interior", psi=21.0))
            yield self.case(f"interior/C21-psi21/{_time_name(tau)}", work, *self.floor(1.25), quick=tau == 1e-2)

    def sizes(self) -> Iterator[TimedCase]:
        yield self.case("size/interior/1", Sampling(Batch(shape=(), tau=0.1, start="interior")), *self.within(30e-6))
        for power in range(7):
            batch = Batch(shape=(10**power,) if power else (), tau=0.1)
            targets = self.within(30e-6, power == 0)
            yield self.case(
                f"size/exact/{_size_name(power)}", Sampling(batch), *targets, beside={"write": Write(batch)}
            )
        for power in (0, 3, 6):
            work = Evidence(Batch(shape=(10**power,) if power else (), tau=0.1))
            yield self.case(f"size/evidence/{_size_name(power)}", work, quick=power < 6)
        for alphabet in ("C4", "C31"):
            for dtype in DTYPES:
                batch = _batch(alphabet, shape=(10**7,), tau=0.1, dtype=dtype)
                beside = {"write": Write(batch)} | ({} if self.on_cpu else {"torch": TorchDirichlet(batch)})
                targets = [] if self.on_cpu else [Target(limit=3, baseline="torch")]
                name = f"large/{alphabet}/{dtype}"
                yield self.case(name, Sampling(batch), *targets, beside=beside, quick=not self.on_cpu)

    def threads(self) -> Iterator[TimedCase]:
        batch = Batch(shape=(2000, 500))
        for name, work in {"exact": Sampling(batch), "evidence": Evidence(batch)}.items():
            beside: dict[str, Work] = {"one thread": OneThread(batch, work)}
            target = Target(limit=1.7, baseline="one thread")
            yield TimedCase(f"threads/{name}/2", work, beside, (target,), threads=2)
            yield TimedCase(f"threads/{name}/all", work, beside, threads=CORES, quick=name == "exact")

    def methods(self) -> Iterator[TimedCase]:
        """The paper's timing: sequences of length 500."""
        for tau in (1e-3, 1e-2, 0.1, 1.0):
            batch, group, quick = Batch(shape=(32, 500), tau=tau), f"methods/{_time_name(tau)}", tau > 1e-3
            yield self.case(f"{group}/exact", Sampling(batch), quick=quick)
            yield self.case(f"{group}/griffiths", Sampling(batch, "griffiths"), quick=quick)
            for steps in (25, 100, 1000):
                work, step_target = Sampling(batch, "sde", steps), self.floor(4 / steps, steps == 100)
                yield self.case(f"{group}/sde{steps}", work, *step_target, quick=quick and steps < 1000)
        for alphabet in ("C4", "C31"):
            yield self.case(f"griffiths/{alphabet}/row", Sampling(_batch(alphabet), "griffiths"), quick=False)

    def values(self) -> Iterator[TimedCase]:
        for alphabet in ALPHABETS:
            batch, quick = _batch(alphabet), alphabet in ("C4", "C31")
            yield self.case(f"evidence/{alphabet}/row", Evidence(batch), *self.floor(1.5, alphabet == "C4"))
            both = Evidence(batch, "evidence_and_lineages")
            targets = self.floor(1 / 1.5, alphabet == "C4")
            yield self.case(f"evidence/{alphabet}/with-lineages", both, *targets, quick=quick)
        yield self.case("evidence/C4/float32", Evidence(Batch(dtype="float32")))
        text = Batch(50_257, (4, 16))
        even, target = {"even pi": Evidence(text)}, Target(limit=0.5, baseline="even pi")
        yield self.case("evidence/C50257/zipf", ZipfEvidence(text), target, beside=even, quick=False)
        for tau in ("element", 1e-3, 1.0):
            yield self.case(f"evidence/C4/{_time_name(tau)}", Evidence(_batch("C4", tau=tau)), quick=tau == "element")
        for alphabet in ("C4", "C31"):
            for quantity in ("logpdf", "score"):
                quick = alphabet == "C4" or quantity == "logpdf"
                work = DensityValue(_batch(alphabet, shape=(32, 500)), quantity)
                yield self.case(f"{quantity}/{alphabet}/letters", work, quick=quick)
                for tau in ("row", 0.1):
                    work = DensityValue(_batch(alphabet, shape=(8, 125), tau=tau, start="interior"), quantity)
                    name = f"{quantity}/{alphabet}/interior/{_time_name(tau)}"
                    targets = self.within(2e-6 * work.points, alphabet == "C4" and quantity == "logpdf")
                    yield self.case(name, work, *targets, quick=quick and (tau == 0.1 or alphabet == "C4"))

    def host_values(self) -> Iterator[TimedCase]:
        yield self.case("lineage-law/row", LineageLaw(Batch(shape=(16, 125))))
        counts = LineageLaw(Batch(shape=(4004,), tau=1e-3))
        yield self.case("lineage-law/range", counts, *self.within(3e-6 * counts.points))
        yield self.case(
            "prior-kl/C1000", PriorDivergence(Batch(1000, (1000,), 2e-4, psi=1e5)), *self.within(1), quick=False
        )
        for tau in (1e-6, 0.01, 1.0):
            batch = Batch(shape=(), tau=tau, start="interior")
            for quantity, seconds in (("lineage_logpmf", 0.1), ("log_evidence", 3 * batch.letters), ("logpdf", 0.2)):
                if quantity != "logpdf" or tau > 1e-6:
                    name, work = f"mpmath/{quantity}/{_time_name(tau)}", Reference(batch, quantity)
                    yield self.case(name, work, *self.within(seconds), quick=tau == 0.01)

    def paths(self) -> Iterator[TimedCase]:
        for tau in ("row", 1e-4, 1e-2, 1.0):
            name, quick = _time_name(tau), tau == "row"
            yield self.case(
                f"reverse/C4/{name}", ReverseStep(Batch(4, (32, 500), tau)), *self.floor(1 / 8), quick=quick
            )
            work = Bridge(Batch(4, (32, 500), tau, "interior"))
            yield self.case(f"bridge/C4/{name}", work, *self.floor(1 / 30), quick=quick)
        yield self.case("path/C4/10-times", Trajectory(Batch(4, (16_000,), 1.0, "interior")))
        for letters in (2, 4):
            for strength in (1, 10, 50):
                selected = Selection(Batch(letters, (4000,), 0.1, "interior"), strength)
                yield self.case(
                    f"selection/C{letters}/sigma={strength}", selected, quick=(letters, strength) == (2, 10)
                )

    def steps(self) -> Iterator[TimedCase]:
        """With α = 1 on the simplex, and 1,000 copies in a population."""
        for process, cost in STEP_COSTS.items():
            counts = process in ("moran", "mutation-only")
            for letters in (21,) if counts else STEP_SHAPES:
                batch = Batch(letters, STEP_SHAPES[letters], dtype="float32", psi=float(letters))
                work = DiffusionStep(batch, process, 1000 if counts else 1)
                targets = (Target(limit=1 / cost, baseline="cross-entropy"),) if self.on_cpu else ()
                beside = {"cross-entropy": CrossEntropy(batch)}
                yield TimedCase(f"step/{process}/C{letters}", work, beside, targets, quick=letters == 21)

    def masked(self) -> Iterator[TimedCase]:
        def case(name: str, work: Work, baseline: str, beside: Work, speed: float, quick: bool) -> TimedCase:
            targets = (Target(limit=speed, baseline=baseline),) if self.on_cpu else ()
            return TimedCase(f"masked/{name}", work, {baseline: beside}, targets, quick=quick)

        for rows in (1, 8):
            batch = Batch(32_000, (rows, 64), dtype="float32")
            yield case(f"elbo/{rows}x64", Scoring(batch), "softmax", Softmax(batch), 1, rows == 1)
            yield case(f"generate/{rows}x64", Filling(batch), "softmax", Softmax(batch), 2, rows == 1)
        batch = Batch(50_257, (4, 64), dtype="float32")
        yield case("reverse-step", Unmasking(batch), "gather and draw", GatherAndDraw(batch), 1, False)

    def losses(self) -> Iterator[TimedCase]:
        for process in ("discrete", "gaussian", "wright-fisher"):
            yield self.case(f"loss/{process}/C4", Loss(Batch(), process), *self.floor(1 / 6))
            yield self.case(f"loss/{process}/C31", Loss(_batch("C31"), process), quick=False)
        for population in ("mutation-only", "moran"):
            few, many = (Loss(Batch(shape=(32, 500)), population, copies) for copies in (100, 10_000))
            yield self.case(f"loss/{population}/100", few)
            # In proportion to the copies, it would have 0.01 of the speed.
            target = Target(limit=0.1, baseline="100 copies")
            yield self.case(f"loss/{population}/10000", many, target, beside={"100 copies": few})

    def training(self) -> Iterator[TimedCase]:
        for limit in ("discrete", "gaussian", "simplex"):
            for rows, length in ((32, 64), (128, 500)):
                work = TrainingStep(Batch(shape=(rows, length), dtype="float32"), limit)
                quick = limit == "simplex" or (rows == 32) == self.on_cpu
                yield self.case(f"training/{limit}/{rows}x{length}", work, quick=quick)

    def programs(self) -> Iterator[TimedCase]:
        batch, point = Batch(shape=(10**6,), tau=0.1), Batch(shape=(1,), tau=0.1)
        yield self.case("checking/law", CheckLaw(batch), *self.floor(0.5))
        yield self.case("first-call/draw", FirstCall(point), *self.within(2))
        yield self.case("first-call/evidence", FirstCall(point, evidence=True), quick=False)
        yield self.case("first-call/cold", FirstCall(point, cold=True), quick=False)
        small = Batch(shape=(8, 16), dtype="float32")
        yield self.case("first-call/cold-step", FirstStep(small), *self.within(7.5), quick=False)
        yield self.case("first-call/cold-step-and-generate", FirstStep(small, then_generate=True), quick=False)
        if self.on_cpu:
            warm: dict[str, Work] = {"warm": RunCommand(point, ("default",))}
            target = Target(limit=1 / 1.5, baseline="warm")
            yield TimedCase(
                "command/run/cold", ColdRunCommand(point, ("default",)), warm, (target,), threads=2, quick=False
            )
            alone: dict[str, Work] = {"one thread": BusyTraining(point, 300, one_thread=True)}
            target = Target(limit=1, baseline="one thread")
            yield TimedCase(
                "command/train/busy", BusyTraining(point, 300), alone, (target,), threads=CORES, quick=False
            )
            yield self.case("checking/file", CheckFile(batch), *self.floor(0.5))
            yield self.case("command/check", CheckCommand(batch), quick=False)
        yield self.case("command/run/one-check", RunCommand(point, ("--only", "draws/edge", "--workers", "1")))
        for suite, seconds in {"default": 60, "limits": 180}.items() if self.on_cpu else ():
            work = RunCommand(point, (suite,))
            yield self.case(f"command/run/{suite}", work, Target(limit=seconds), threads=2, quick=False)

    def baselines(self) -> Iterator[TimedCase]:
        """As cases of their own, so that a history shows when the machine changed and not the code."""
        for alphabet in PROMISED:
            batch = _batch(alphabet)
            yield TimedCase(
                f"baseline/{alphabet}", self.dirichlet(batch), {"write": Write(batch)}, quick=alphabet == "C4"
            )


def all_cases(device: Device) -> list[TimedCase]:
    made = _List(device)
    groups = [
        made.exact(),
        made.sizes(),
        made.methods(),
        made.paths(),
        made.values(),
        made.losses(),
        made.steps(),
        made.masked(),
        made.training(),
    ]
    if made.on_cpu:
        groups += [made.threads(), made.host_values()]
    groups += [made.programs(), made.baselines()]
    cases = [case for group in groups for case in group]
    order = list(dict.fromkeys(case.name.partition("/")[0] for case in cases))
    return sorted(cases, key=lambda case: order.index(case.name.partition("/")[0]))


def select(cases: list[TimedCase], patterns: Sequence[str], full: bool) -> list[TimedCase]:
    """A pattern is a name, the part of names before a slash, or a shell-style pattern.

    Without `full`, a pattern takes the quick cases that it matches, and the others only if none is quick.
    """
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        found = [case for case in cases if matches(case.name, pattern)]
        if not found:
            raise ValueError(f"--only {pattern!r} matches no case; {nearest(pattern, [case.name for case in cases])}")
        chosen.update(case.name for case in [case for case in found if case.quick or full] or found)
    return [case for case in cases if case.name in chosen]
