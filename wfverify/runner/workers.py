"""Worker processes on this machine. They talk through pipes, so nothing listens on a port."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar
from unittest.mock import patch

from wfverify import machine, set_threads
from wfverify.checks.context import Device
from wfverify.results import Machine

T = TypeVar("T")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Otherwise glibc hands a freed array's pages back, and the next array must fault them in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


class Stopped(ValueError):
    """The run cannot go on, through no fault of the code being checked."""


@dataclass(frozen=True)
class Workers:
    """Runs tasks elsewhere, or in the calling thread if there is no `executor`."""

    machine: Machine
    count: int = 1
    executor: Executor | None = None
    release: str = ""
    """Each task refuses a worker that runs other code than this."""
    failures: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Results in order, with a bounded number of tasks under way."""
        if self.executor is None:
            yield from map(function, items)
            return
        pending: deque[Future[T]] = deque()
        try:
            for index, item in enumerate(items):
                pending.append(self.executor.submit(_task, self.release, function, item))
                # The first task goes alone: if it has kernels to compile, the others then find them cached.
                if index == 0 or len(pending) >= 4 * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except self.failures as error:
            raise Stopped(f"the workers were lost ({error!r:.200}); run the same command again to resume") from error
        finally:
            for future in pending:
                future.cancel()


def _task(release: str, function: Callable[[Any], T], item: Any) -> T:
    if release and release != machine.release():
        raise Stopped(f"a worker has wfverify {machine.release()}, and this machine has {release}")
    set_threads(1)
    return function(item)


@contextmanager
def local_workers(count: int, device: Device) -> Iterator[Workers]:
    """One worker means this process itself, as does a GPU, which one process keeps busy."""
    description = machine.describe(device)
    if count == 1 or device == "gpu":
        yield Workers(description)
        return
    lifeline, held = multiprocessing.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (lifeline,))
    # These are read as a worker starts, before any code of ours runs there.
    with patch.dict(os.environ, ONE_THREAD | KEEP_MEMORY), lifeline, pool:
        try:
            yield Workers(description, count, pool)
            pool.shutdown()
        finally:
            held.close()


def _start_worker(lifeline: Connection) -> None:
    """End at once when the run lets go of the lifeline, whether it was interrupted or killed."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
