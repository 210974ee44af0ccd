"""Cases for a user's sampler: it and ours, from the same start, beside the same baseline."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from wfverify import get_threads
from wfverify.bench.case import TimedCase, yardstick
from wfverify.bench.samplers import Function
from wfverify.bench.work import Batch
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Device, on_device
from wfverify.subjects.functions import FunctionError, draws_of
from wfverify.truth.laws import Diffusion

SIZES = (64, 640, 6400, 64_000)
QUICK_CALL = 0.05


def function_cases(
    draw: Callable[..., Any], law: Diffusion, size: int | None, tolerance: float, device: Device
) -> list[TimedCase]:
    """With no `size`, a slow function gets smaller calls than ours, and speeds are compared a point."""
    wf = wright_fisher(law.psi, law.pi)

    def exact(x0: np.ndarray, tau: float, size: int, seed: int) -> Any:
        return wf.sample(on_device(x0, device), tau, size, rng=seed)

    batch = Batch(
        law.letters, (size or SIZES[-1],), law.tau, "letters" if max(law.x0) == 1 else "interior", psi=law.psi
    )
    label, dirichlet = yardstick(device)
    floor, ours = {label: dirichlet(batch, tuple(wf.alpha))}, Function(batch, exact, law)
    theirs = Function(replace(batch, shape=(size or _affordable_size(draw, law),)), draw, law, tolerance)
    # We cannot hold a user's function to one thread, so ours gets as many as it would in their program.
    return [
        TimedCase(f"yours/tau={law.tau:.12g}", theirs, floor | {"wfverify": ours}, threads=get_threads()),
        TimedCase(f"wfverify/tau={law.tau:.12g}", ours, floor, threads=get_threads()),
    ]


def _affordable_size(draw: Callable[..., Any], law: Diffusion) -> int:
    """The smallest size at which a call is no longer quick."""

    def seconds(size: int) -> float:
        started = perf_counter()
        with suppress(FunctionError):  # The timed run will meet it again, and report it.
            draws_of(draw, law.x0, size, 0, tau=law.tau)
        return perf_counter() - started

    # A slow call is tried again, since the first may compile.
    return next((size for size in SIZES[:-1] if all(seconds(size) > QUICK_CALL for _ in range(2))), SIZES[-1])
