"""Run a suite's checks on workers, and gather what they find."""

import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from wfverify import machine
from wfverify.backends.gpu import Gpu
from wfverify.checks.context import FALSE_ALARM, Chunk, Context, Device, Inline, Plan, Summary, merge
from wfverify.checks.planted import run_check
from wfverify.results import Finding, Outcome, Results
from wfverify.runner import suite
from wfverify.runner.journal import Journal
from wfverify.runner.progress import Display
from wfverify.runner.suite import Line
from wfverify.runner.workers import Stopped, Workers
from wfverify.subjects.functions import provenance

T = TypeVar("T")
SECONDS_BETWEEN_SAVES = 2.0
MOST_CHECKS_AT_ONCE = 64


@dataclass
class _Shared(Inline):
    """Sends a check's tasks to the workers, and saves the running sum so that it can be taken up again."""

    name: str
    workers: Workers
    journal: Journal
    display: Display
    totals: int = 0
    saved: float = field(default_factory=time.monotonic)

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        return self.workers.map(function, items)

    def total(self, summarise: Callable[[Chunk], Summary], plan: Plan) -> Summary:
        self.totals += 1
        done, summary = self.journal.partial_sum(self.totals)
        if done:
            self.display.console.print(f"{self.name}: resuming with {done:,} draws from an earlier run")
        for part in self.map(partial(plan.summarise_task, summarise), plan.task_starts(done)):
            done, summary = min(done + plan.task_size, plan.draws), merge(summary, part)
            self.display.show(self.name, f"{self.name}: {done:,} of {plan.draws:,} draws", done, plan.draws)
            if time.monotonic() - self.saved >= SECONDS_BETWEEN_SAVES:
                self.journal.save_partial_sum(self.totals, done, summary)
                self.saved = time.monotonic()
        return summary


def _attempt(context: Context, line: Line) -> tuple[Outcome | None, str, float]:
    """The check's outcome or else why there is none, and the seconds it took."""
    start, launches = time.perf_counter(), Gpu.launches
    try:
        outcome, problem = run_check(line.check, context, **line.arguments), ""
        if context.device == "gpu" and Gpu.launches == launches and not (line.spreads and outcome.draws):
            outcome.summary += " (this check runs on the CPU alone)"
    except Stopped:
        raise
    except Exception as error:
        outcome, problem = None, f"{type(error).__name__}: {error}"
    return outcome, problem, time.perf_counter() - start


def _batches(lines: list[Line], workers: int) -> list[list[Line]]:
    """Checks that one worker should run in turn, since they load the same library or share their truths and tables.

    Those that spread over all the workers come last, which evens out the end of the run.
    """
    groups, longest = defaultdict(list), max(len(lines) // (4 * workers), 1)
    for line in (line for line in lines if not line.spreads):
        arrays = line.arguments.get("arrays")
        groups[line.name.partition("/")[0] if arrays in (None, "numpy") else arrays].append(line)
    batches = [group[first : first + longest] for group in groups.values() for first in range(0, len(group), longest)]
    return batches + [[line] for line in lines if line.spreads]


class Run:
    """Suites, loaded and validated. A check's seed and limits do not depend on which others are selected."""

    def __init__(
        self,
        sources: Sequence[str],
        out: Path,
        *,
        only: Sequence[str] = (),
        seed: int = 0,
        device: Device = "cpu",
        **given: Any,
    ) -> None:
        """`given` may hold `draws`, `subject` and `arrays`."""
        whole = suite.load([*sources, "gpu"] if device == "gpu" else sources, device, **given)
        if not whole.lines:
            raise ValueError(f"no check is left to run: {'; '.join(dict.fromkeys(whole.left_out.values()))}")
        self.title, self.lines, self.left_out = whole.title, suite.select(whole.lines, only), whole.left_out
        self.subjects = list(dict.fromkeys(filter(None, (line.arguments.get("subject") for line in self.lines))))
        self.out, self.seed, self.device = out, seed, device
        self.share = FALSE_ALARM / len(whole.lines)
        self.command = ["wfverify", "run", *sources, "--seed", str(seed), "--out", str(out / "repeat")]
        for option, value in (given | {"device": None if device == "cpu" else device}).items():
            if value is not None:
                self.command += [f"--{option}", str(value)]

    def results(self, workers: Workers, verbose: bool = False) -> Results:
        numbers = count(1)

        def finding(line: Line) -> Finding:
            display.show(line.name, line.name, log=False)
            found, done = self._finding(workers, display, line), next(numbers)
            display.remove(line.name)
            text = f"[{done}/{len(self.lines)}] {line.name}{'' if found.passed else ': not passed'}"
            display.show("", text, done, len(self.lines), log=verbose or None)
            return found

        with Display() as display:
            display.show("", "checks", total=len(self.lines), log=False)
            if workers.executor is None:
                findings = list(map(finding, self.lines))
            else:
                # These threads mostly wait. With one for each worker, a batch's next check finds its own worker idle.
                threads = ThreadPoolExecutor(min(workers.count, MOST_CHECKS_AT_ONCE))
                try:
                    futures = [threads.submit(list, map(finding, each)) for each in _batches(self.lines, workers.count)]
                    found = {each.name: each for future in as_completed(futures) for each in future.result()}
                finally:
                    threads.shutdown(wait=False, cancel_futures=True)
                findings = [found[line.name] for line in self.lines]
        return Results(
            title=self.title,
            created=machine.now(),
            seed=self.seed,
            device=self.device,
            false_alarm=FALSE_ALARM,
            machine=workers.machine,
            subjects=list(map(provenance, self.subjects)),
            findings=findings,
        )

    def discard_progress(self) -> None:
        for line in self.lines:
            self._journal(line).discard()

    def _journal(self, line: Line) -> Journal:
        return Journal(self.out, line.name, line.check, line.shown, self.seed, self.device, self.share)

    def _finding(self, workers: Workers, display: Display, line: Line) -> Finding:
        journal = self._journal(line)
        # A subject's code may have changed since, in any file, so its verdicts are never taken up again.
        if not line.arguments.get("subject") and (finding := journal.finding()):
            display.console.print(f"{line.name}: resuming with its verdict from an earlier run")
        else:
            context = Context(line.name, self.seed, self.share, self.device)
            if line.spreads:
                context.work = _Shared(line.name, workers, journal, display)
                outcome, problem, seconds = _attempt(context, line)
            else:
                [(outcome, problem, seconds)] = workers.map(partial(_attempt, context), [line])
            finding = Finding(
                name=line.name,
                claim=line.claim,
                parameters=line.shown,
                command=shlex.join([*self.command, "--only", line.name]),
                seconds=seconds,
                outcome=outcome,
                problem=problem,
            )
            if outcome:
                journal.save_finding(finding)
        return finding
