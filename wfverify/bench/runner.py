"""Time cases beside their baselines.

A round times a case and each of its baselines in turn. Rounds are spread over several passes through the whole list,
with new inputs in each, so that their spread includes the machine's slow drift.
"""

import gc
import math
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from wfverify import machine
from wfverify.bench.case import TimedCase
from wfverify.bench.stage import Call, Skip, TimingStage, using_threads
from wfverify.bench.timings import Series, Timing, Timings
from wfverify.checks.context import Device

PASSES = 3
SHORTEST_SAMPLE = 0.004
"""Quick calls are repeated until together they take this long."""
SECONDS_A_PASS = 0.08
FEWEST_ROUNDS, MOST_ROUNDS = 2, 7
SLOW_ROUND = 0.7
"""A round longer than this is timed once a pass, and warmed up only in the first."""
ENOUGH_SECONDS = 20
"""A case that has been timed for this long sits out the remaining passes."""


def run_cases(
    cases: list[TimedCase],
    device: Device,
    label: str | None = None,
    track: Callable[[list[TimedCase], str], Iterable[TimedCase]] = lambda cases, _: cases,
) -> Timings:
    """`track` may show progress. A case that fails is recorded as such, and the rest go on."""
    started, described = perf_counter(), machine.describe(device)
    described.versions["wfverify"] = machine.release()
    found = {
        case.name: Timing(parameters=case.parameters, threads=case.threads, targets=list(case.targets))
        for case in cases
    }
    with tempfile.TemporaryDirectory(prefix="wfverify-bench-") as folder:
        stage = TimingStage(device, Path(folder))
        for number in range(1, PASSES + 1):
            unfinished = [case for case in cases if _needs_pass(found[case.name])]
            for case in track(unfinished, f"Pass {number} of {PASSES}"):
                _guarded_pass(case, stage, found[case.name])
    return Timings(
        label=label or described.card or described.cpu,
        created=machine.now(),
        seconds=perf_counter() - started,
        device=device,
        machine=described,
        bandwidth=stage.bandwidth(),
        cases=found,
    )


def _needs_pass(timing: Timing) -> bool:
    if timing.times is None:
        return not (timing.skipped or timing.problem)
    return sum(timing.times.seconds) < ENOUGH_SECONDS


def _guarded_pass(case: TimedCase, stage: TimingStage, timing: Timing) -> None:
    try:
        return _one_pass(case, stage, timing)
    except Skip as reason:
        timing.skipped = str(reason)
    except (Exception, SystemExit) as error:
        # PyTorch's OutOfMemoryError is no MemoryError, and may not be loaded.
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
            timing.skipped = "ran out of memory"
        else:
            timing.problem = f"{type(error).__name__}: {error}"
    timing.times, timing.baselines = None, {}


def _one_pass(case: TimedCase, stage: TimingStage, timing: Timing) -> None:
    """Add a few rounds to `timing`. The first pass also records the first call, the memory and the accuracy."""
    call, baselines = case.prepare(stage, with_baselines=True), {}
    for label, work in case.baselines.items():
        with suppress(Skip):
            baselines[label] = stage.waiting(work.prepare(stage))
    calls = [call, *baselines.values()]
    stage.waiting(lambda: None)()  # Making the inputs may still keep a GPU busy.

    with using_threads(case.threads):
        if timing.times is None:
            timing.first_call_seconds = _sample(call, 1)
            timing.output_bytes = case.work.output_bytes
            if case.work.memory_is_traced:
                timing.peak_bytes = stage.peak_bytes(call)
            timing.accuracy = case.check(stage)
            guesses = [_warm_up(call) if case.work.warms_up else timing.first_call_seconds]
            guesses += map(_warm_up, baselines.values())
        else:
            guesses = [min(series.seconds) for series in (timing.times, *timing.baselines.values())]
            if case.work.warms_up and guesses[0] < SLOW_ROUND:
                call()  # The new inputs may need new tables. No baseline has any.
        rounds = _rounds(calls, guesses)

    works = [case.work, *(case.baselines[label] for label in baselines)]
    earlier = [timing.times, *(timing.baselines.get(label) for label in baselines)]
    timing.times, *others = (
        Series(points=work.points, seconds=(before.seconds if before else []) + seconds)
        for work, before, seconds in zip(works, earlier, rounds, strict=True)
    )
    timing.baselines = dict(zip(baselines, others, strict=True))


def _warm_up(call: Call) -> float:
    """Roughly how long a warm call takes."""
    seconds = _sample(call, 1)
    return seconds if seconds > SHORTEST_SAMPLE else _sample(call, 2)


def _rounds(calls: list[Call], guesses: list[float]) -> list[list[float]]:
    """For each call, its seconds in each round. The order alternates, so that none always runs after the same one."""
    repeats = [math.ceil(SHORTEST_SAMPLE / guess) for guess in guesses]
    length = sum(guess * count for guess, count in zip(guesses, repeats, strict=True))
    count = 1 if length > SLOW_ROUND else min(max(round(SECONDS_A_PASS / length), FEWEST_ROUNDS), MOST_ROUNDS)
    seconds: list[list[float]] = [[] for _ in calls]
    for number in range(count):
        for index in range(len(calls))[:: -1 if number % 2 else 1]:
            seconds[index].append(_sample(calls[index], repeats[index]))
    return seconds


def _sample(call: Call, repeats: int) -> float:
    gc.disable()  # As timeit does: a collection would charge one call for the whole program's objects.
    try:
        started = perf_counter()
        for _ in range(repeats):
            call()
        return (perf_counter() - started) / repeats
    finally:
        gc.enable()
