"""What a check is given: its seed, its share of the false-alarm budget, its device, and a way to spread work."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any, Literal, TypeVar

import numpy as np

from wfverify.subjects.arrays import to_host as to_host

Device = Literal["cpu", "gpu"]
Summary = dict[str, np.ndarray]
"""Host arrays that merge by addition. Under a key that starts with `least_`, the rows that begin lowest are kept."""

FALSE_ALARM = 1e-6
"""Bound on the probability that right code fails any check of a run."""
LEAST_ROWS = 64
# Numbers in one chunk: within the CPU's cache, and enough to fill a GPU.
CHUNK_NUMBERS = {"cpu": 2**17, "gpu": 2**24}

T = TypeVar("T")
Check = TypeVar("Check", bound=Callable[..., Any])


def spread(check: Check) -> Check:
    """Mark a check that does its heavy work through `Context.total` and `Context.map`, which then use every worker.

    Any other check runs whole on one worker.
    """
    check.spread = True  # type: ignore[attr-defined]
    return check


def on_device(array: Any, device: Device) -> Any:
    if device == "cpu":
        return np.asarray(array)
    from wfverify.backends import gpu

    return gpu.current().take(array)


@dataclass(frozen=True)
class Chunk:
    """Draws `start` to `start + size` of a check. `seed` is even and under 2**31; `seed + 1` is this chunk's too."""

    start: int
    size: int
    seed: int
    device: Device = "cpu"

    def take(self, array: Any) -> Any:
        return on_device(array, self.device)


def merge(earlier: Summary, later: Summary) -> Summary:
    merged = dict(earlier)
    for key, value in later.items():
        if key not in earlier:
            merged[key] = value
        elif key.startswith("least_"):
            rows = np.concatenate([earlier[key], value])
            merged[key] = rows[np.argsort(rows[:, 0], kind="stable")[:LEAST_ROWS]]
        else:
            merged[key] = earlier[key] + value
    return merged


@dataclass(frozen=True)
class Plan:
    """How draws are cut into chunks, and chunks into tasks. Workers have no say, so any number gives the same sums."""

    draws: int
    chunk_size: int
    seed: int
    device: Device

    @property
    def task_size(self) -> int:
        return self.chunk_size * min(max(self.draws // self.chunk_size // 256, 8), 1024)

    def task_starts(self, done: int = 0) -> range:
        return range(done, self.draws, self.task_size)

    def summarise_task(self, summarise: Callable[[Chunk], Summary], start: int) -> Summary:
        # Once glibc has freed one block this large, it keeps a chunk's freed arrays for the next. Otherwise it hands
        # their pages back each time, and faulting them in again costs half as much as all the work.
        np.empty(2**24, np.uint8)
        starts = range(start, min(start + self.task_size, self.draws), self.chunk_size)
        return reduce(merge, (summarise(self._chunk(first)) for first in starts))

    def _chunk(self, start: int) -> Chunk:
        # Consecutive seeds cannot collide, as random ones of 31 bits would.
        seed = (self.seed + start // self.chunk_size) % 2**30 * 2
        return Chunk(start, min(self.chunk_size, self.draws - start), seed, self.device)


class Inline:
    """Does a check's work in the calling thread. The runner has a subclass that shares it out and saves progress."""

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        return map(function, items)

    def total(self, summarise: Callable[[Chunk], Summary], plan: Plan) -> Summary:
        return reduce(merge, self.map(partial(plan.summarise_task, summarise), plan.task_starts()))


def _unchanged(code: T) -> T:
    return code


@dataclass
class Context:
    name: str = ""
    seed: int = 0
    false_alarm: float = FALSE_ALARM
    """The significance level: right code may fail this check with at most this probability."""
    device: Device = "cpu"
    work: Inline = field(default_factory=Inline)
    under_test: Callable[[Any], Any] = _unchanged
    """A check passes the code that it tests through this, so that the runner can plant a fault in it."""

    @cached_property
    def rng(self) -> np.random.Generator:
        """Depends on the run's seed and this check's name, and not on which other checks run."""
        return np.random.default_rng([self.seed, zlib.crc32(self.name.encode())])

    def take(self, array: Any) -> Any:
        """The array on this run's device."""
        return on_device(array, self.device)

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """`function` of each item, in order. In a `spread` check, both must pickle."""
        return list(self.work.map(function, items))

    def total(self, summarise: Callable[[Chunk], Summary], draws: int, *, width: int) -> Summary:
        """Cut `draws` draws of `width` numbers each into chunks, and merge the chunks' summaries in order."""
        chunk_size = max(CHUNK_NUMBERS[self.device] // width, 16)
        if draws > chunk_size * 2**30:
            raise ValueError(f"draws must be at most {chunk_size * 2**30:.3g} here, or seeds would repeat; got {draws}")
        return self.work.total(summarise, Plan(draws, chunk_size, int(self.rng.integers(2**30)), self.device))
