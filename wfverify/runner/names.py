"""Names as users type them: patterns for `--only`, and the nearest valid name after a slip."""

import difflib
from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, pattern: str) -> bool:
    """A pattern is shell-style, and stands for a whole name or for the part before a slash."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def nearest(word: object, valid: Iterable[str]) -> str:
    closest = difflib.get_close_matches(str(word).lower(), list(valid), n=1, cutoff=0)
    return f"the nearest is {closest[0]!r}" if closest else "there are none"
