"""Progress on standard error: bars on a terminal, and plain lines now and then in a log."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LOG_LINES = 30


class Display:
    def __init__(self, checks: int, verbose: bool) -> None:
        self.verbose = verbose
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self.bars = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.whole = self.bars.add_task("checks", total=checks)
        self.running: dict[str, TaskID] = {}
        self.checks, self.finished, self.logged = checks, 0, time.monotonic()

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self.console.is_terminal:
            self.bars.stop()

    def start(self, name: str) -> None:
        self.running[name] = self.bars.add_task(f"  {name}", total=None)

    def resume(self, name: str, what: str) -> None:
        self.console.print(f"{name}: resuming with {what} from an earlier run")

    def advance(self, name: str, done: int, draws: int) -> None:
        self.bars.update(self.running[name], completed=done, total=draws)
        self._log(f"{name}: {done:,} of {draws:,} draws")

    def finish(self, name: str, passed: bool) -> None:
        self.bars.remove_task(self.running.pop(name))
        self.finished += 1
        self.bars.update(self.whole, completed=self.finished)
        self._log(f"[{self.finished}/{self.checks}] {name}{'' if passed else ': not passed'}", always=self.verbose)

    def _log(self, text: str, always: bool = False) -> None:
        if not self.console.is_terminal and (always or time.monotonic() - self.logged > SECONDS_BETWEEN_LOG_LINES):
            self.logged = time.monotonic()
            self.console.print(text)
