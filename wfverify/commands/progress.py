"""A bar on standard error while cases are checked or timed."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

T = TypeVar("T")


def with_progress(cases: Sequence[T], title: str, name: Callable[[T], str] = attrgetter("name")) -> Iterator[T]:
    """A log gets the title alone."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        console.print(title, highlight=False)
    # Drawn between cases only: a thread that refreshed it would compete with what is being timed.
    with Progress(console=console, transient=True, auto_refresh=False, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=len(cases))
        for done, case in enumerate(cases):
            bar.update(task, completed=done, description=f"{title}: {name(case):36}", refresh=True)
            yield case
