"""Timed by a clock that only the work moves, so that no test depends on this machine's speed."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import binom

from wfverify.bench import estimates, runner
from wfverify.bench.case import TimedCase
from wfverify.bench.stage import Skip
from wfverify.bench.timings import Target
from wfverify.bench.work import Batch, Work
from wfverify.report import speed
from wfverify.results import Outcome


class Clock:
    now = 0.0
    compiled = False


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(Clock, "now", 0.0)
    monkeypatch.setattr(Clock, "compiled", False)
    monkeypatch.setattr(runner, "perf_counter", lambda: Clock.now)


@dataclass(frozen=True)
class Takes(Work):
    seconds: float
    compiling: float = 0.0
    right: bool = True

    def prepare(self, stage):
        def call():
            Clock.now += self.seconds + self.compiling * (not Clock.compiled)
            Clock.compiled = True

        return call

    def check(self, stage, false_alarm):
        return Outcome(passed=self.right, summary="as planted")


def raising(error):
    class Raises(Work):
        def prepare(self, stage):
            raise error

    return Raises(Batch())


def case(name, work, *targets, **baselines):
    return TimedCase(name, work, {"floor": Takes(Batch(), 0.005), **baselines}, targets)


def test_the_first_call_is_reported_and_left_out():
    timing = runner.run_cases([case("a", Takes(Batch(), 0.001, compiling=9))], "cpu").cases["a"]
    assert timing.first_call_seconds == pytest.approx(9.001)
    assert len(timing.times.seconds) >= 6
    assert timing.times.seconds == pytest.approx([0.001] * len(timing.times.seconds))
    assert estimates.speed(timing, "floor") == pytest.approx((5, 5, 5))


@pytest.mark.parametrize(("seconds", "rounds"), [(0.1, 6), (2, 3), (30, 1)])
def test_slow_cases_get_fewer_rounds(seconds, rounds):
    assert len(runner.run_cases([case("a", Takes(Batch(), seconds))], "cpu").cases["a"].times.seconds) == rounds


def test_targets_are_met_missed_or_not_measured():
    targets = [Target(limit=4, baseline="floor"), Target(limit=6, baseline="floor"), Target(limit=2e-3)]
    targets += [Target(limit=30e-6), Target(limit=3, baseline="torch")]
    run = runner.run_cases([case("a", Takes(Batch(), 0.001), *targets, torch=raising(Skip("absent")))], "cpu")
    assert [row[1:] for row in speed.targets_table(run).rows] == [
        ["≥ 4× floor", "5× (5–5)", "met"],
        ["≥ 6× floor", "5× (5–5)", "MISSED"],
        ["≤ 2 ms", "1 ms ±0%", "met"],
        ["≤ 30 µs", "1 ms ±0%", "MISSED"],
        ["≥ 3× torch", "torch cannot run here", "not measured"],
    ]
    assert run.passed
    assert speed.verdict(run) == "1 case timed, 2 of 5 targets met, 1 not measured"


def test_one_bad_case_leaves_the_others():
    works = {
        "wrong": Takes(Batch(), 1e-4, right=False),
        "broken": raising(KeyError("x")),
        "huge": raising(MemoryError()),
        "fine": Takes(Batch(), 1e-3),
    }
    run = runner.run_cases([case(name, work, Target(limit=1)) for name, work in works.items()], "cpu")
    shown = [row[3] for row in speed.cases_table(run).rows]
    assert shown == ["WRONG: as planted", "ERROR: KeyError: 'x'", "skipped: ran out of memory", "5× (5–5) floor"]
    assert [row[3] for row in speed.targets_table(run).rows] == ["not measured"] * 3 + ["met"]
    assert not run.passed


def test_a_run_that_timed_nothing_has_not_passed():
    assert not runner.run_cases([case("a", raising(Skip("no")))], "cpu").passed


def test_a_card_is_described_and_its_bandwidth_shared(hosted_gpu):
    class Writes(Takes):
        output_bytes = 256 * 10**6

    run = runner.run_cases([case("a", Writes(Batch(), 0.001))], "gpu")
    assert (run.label, run.bandwidth) == ("host emulation", 1.024e12)
    assert "256 GB/s, 25.0% of the bandwidth" in speed.cases_table(run).rows[0][3]


@pytest.mark.parametrize("count", [6, 9, 12, 21])
def test_a_medians_interval_is_the_narrowest_that_covers(count):
    _, low, high = estimates.median(np.arange(count))
    # The true median is covered when the number of values under it is above `low` and at most `high`.
    below = binom(count, 0.5).cdf
    assert below(high) - below(low) >= 0.95 > below(high - 1) - below(low + 1)
