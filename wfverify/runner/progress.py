"""Progress on standard error: bars on a terminal, and plain lines now and then in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn, TimeElapsedColumn

T = TypeVar("T")
SECONDS_BETWEEN_LOG_LINES = 20


class Display:
    """A bar for each name that is under way."""

    def __init__(self, auto_refresh: bool = True) -> None:
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self.is_log, self.logged, self.tasks = not self.console.is_terminal, time.monotonic(), dict[str, TaskID]()
        columns = (
            TextColumn("{task.description}", markup=False),
            *Progress.get_default_columns()[1:],
            TimeElapsedColumn(),
        )
        self.bars = Progress(*columns, console=self.console, transient=True, auto_refresh=auto_refresh)

    def __enter__(self) -> Self:
        if not self.is_log:
            self.bars.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if not self.is_log:
            self.bars.stop()

    def show(self, name: str, text: str, done: int = 0, total: int | None = None, *, log: bool | None = None) -> None:
        """A log gets `text` if `log` is true, and by default only if it has had no line for a while."""
        if name not in self.tasks:
            self.tasks[name] = self.bars.add_task(text, total=total)
        self.bars.update(self.tasks[name], description=text, completed=done, total=total)
        if self.is_log and (time.monotonic() - self.logged > SECONDS_BETWEEN_LOG_LINES if log is None else log):
            self.logged = time.monotonic()
            self.console.print(text)

    def remove(self, name: str) -> None:
        self.bars.remove_task(self.tasks.pop(name))


def with_progress(cases: Sequence[T], title: str, name: Callable[[T], str] = attrgetter("name")) -> Iterator[T]:
    """A log gets the title alone."""
    # Drawn between cases only: a thread that refreshed it would compete with what is being timed.
    with Display(auto_refresh=False) as display:
        display.show(title, title, log=True)
        for done, case in enumerate(cases):
            display.show(title, f"{title}: {name(case):36}", done, len(cases), log=False)
            display.bars.refresh()
            yield case
