"""Checking draws, and whole programs in a new process, as timed work."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from wfverify import get_threads
from wfverify.bench.stage import Call, TimingStage
from wfverify.bench.work import Batch, Work, source_of
from wfverify.checks.context import FALSE_ALARM, Context
from wfverify.checks.files import check_paths
from wfverify.checks.repeating import Repeat
from wfverify.checks.statistics.measure import measure
from wfverify.results import Outcome
from wfverify.subjects.rounding import Precision

_COMMAND = "from wfverify.cli import app; app()"
_FIRST_CALL = """
import numpy, wfverify
from wfverify.backends import gpu
wf = wfverify.WrightFisher({batch.psi}, {batch.pi})
tokens = numpy.zeros({batch.shape}, int)
x = wf.noise({tokens}, {batch.tau}, rng=0)
float({result}.sum())
"""
_FIRST_STEP = """
import torch, wfverify
wf = wfverify.WrightFisher({batch.psi}, {batch.pi})
tokens = torch.zeros({batch.shape}, dtype=torch.int64, device="{device}")
tau, weight = wf.draw_times(len(tokens), rng=0)
seen = wf.observe(wf.noise(tokens, tau, rng=0, dtype=torch.float32), tau)
(weight * seen.loss_rate(seen.features().requires_grad_(), tokens)).mean().backward()
"""
_FIRST_SEQUENCES = "wfverify.generate(wf, torch.zeros_like, tokens.shape, steps=4, rng=0, like=tokens)"
# It ends when its input closes, so it cannot outlive a benchmark that is killed.
_BUSY = """
import sys, threading
def spin():
    while True:
        pass
threading.Thread(target=spin, daemon=True).start()
sys.stdin.read()
"""


def _draws(batch: Batch, stage: TimingStage) -> Any:
    return batch.process.sample(stage.backend.take(batch.x0), batch.tau, size=batch.points, rng=0)


def _saved_draws(batch: Batch, stage: TimingStage) -> Path:
    np.save(path := stage.folder / "draws.npy", stage.backend.host(_draws(batch, stage)))
    return path


def _require_pass(outcome: Outcome | None) -> None:
    """A check that fails may stop early, and its time would flatter it."""
    if not (outcome and outcome.passed):
        raise ArithmeticError(f"the check fails our own draws: {outcome and outcome.summary}")


class CheckLaw(Work):
    """From draws in memory to a verdict on their law, as in `wfverify run`."""

    def prepare(self, stage: TimingStage) -> Call:
        source, law = source_of(_draws(self.batch, stage)), self.batch.case().truth()
        measured = partial(measure, Context(device=stage.device), source, law, self.points, Precision.of(np.float64))
        return lambda: _require_pass(measured().outcome(FALSE_ALARM))


class CheckFile(Work):
    """From a .npy file to a verdict on law and independence, as in `wfverify check`."""

    def prepare(self, stage: TimingStage) -> Call:
        path, law = _saved_draws(self.batch, stage), self.batch.case().truth()
        return lambda: _require_pass(check_paths(path, [law], Repeat(None), draws=None, tolerance=0)[0].outcome)


class Program(Work):
    memory_is_traced: ClassVar[bool] = False
    warms_up: ClassVar[bool] = False

    @property
    def points(self) -> int:
        return 1

    def _run(self, *arguments: object, **environment: str) -> None:
        threads = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(get_threads()))
        # With -P, a folder named wfverify in the current one is not taken for the installed package.
        command = [sys.executable, "-P", "-c", *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | threads | environment, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"exit status {done.returncode}: {done.stderr.decode(errors='replace').strip()[-300:]}")


def _caches(stage: TimingStage, cold: bool) -> dict[str, str]:
    """The environment that gives a program empty compile caches, if it is to start cold."""
    return {name: tempfile.mkdtemp(dir=stage.folder) for name in ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR") if cold}


@dataclass(frozen=True)
class FirstCall(Program):
    """From the start of Python to the first draws, or to their evidence."""

    evidence: bool = False
    cold: bool = False

    def prepare(self, stage: TimingStage) -> Call:
        script = _FIRST_CALL.format(
            batch=self.batch,
            tokens="gpu.current().take(tokens)" if stage.backend.is_gpu else "tokens",
            result=f"wf.log_evidence(x, {self.batch.tau})" if self.evidence else "x",
        )
        return lambda: self._run(script, **_caches(stage, self.cold))


@dataclass(frozen=True)
class FirstStep(Program):
    """From the start of Python, with empty compile caches, to the end of one small training step."""

    then_generate: bool = False

    def prepare(self, stage: TimingStage) -> Call:
        script = _FIRST_STEP.format(batch=self.batch, device=stage.torch()[1])
        if self.then_generate:
            script += _FIRST_SEQUENCES
        return lambda: self._run(script, **_caches(stage, cold=True))


@dataclass(frozen=True)
class RunCommand(Program):
    arguments: tuple[str, ...]

    cold: ClassVar[bool] = False

    def prepare(self, stage: TimingStage) -> Call:
        options = ("--device", stage.device, "--out", stage.folder / "run")
        return lambda: self._run(_COMMAND, "run", *self.arguments, *options, **_caches(stage, self.cold))


class ColdRunCommand(RunCommand):
    cold = True


@dataclass(frozen=True)
class BusyTraining(Program):
    """`wfverify train` while other processes keep every core busy."""

    steps: int
    one_thread: bool = False

    def prepare(self, stage: TimingStage) -> Call:
        stage.torch()
        options = ("--steps", self.steps, "--device", "cpu", "--overwrite", "--out", stage.folder / "model")

        def call() -> None:
            with ExitStack() as others:
                for _ in range(get_threads()):
                    others.enter_context(subprocess.Popen([sys.executable, "-c", _BUSY], stdin=subprocess.PIPE))
                self._run(_COMMAND, "train", *options, **({"OMP_NUM_THREADS": "1"} if self.one_thread else {}))

        return call


class CheckCommand(Program):
    def prepare(self, stage: TimingStage) -> Call:
        batch, path = self.batch, _saved_draws(self.batch, stage)
        options: dict[str, Any] = {"psi": [batch.psi], "pi": batch.pi, "x0": batch.x0, "tau": [batch.tau]}
        words = [f"--{name}={','.join(map(str, values))}" for name, values in options.items()]
        return lambda: self._run(_COMMAND, "check", path, *words, "--out", stage.folder / "check")
