"""The checks that a suite can name. Each module loads when a suite first asks for it."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wfverify.results import Outcome

# Name in a suite -> the module of this package that holds the function of that name.
CHECKS = {
    "draw_law": "draws",
}


def load(name: str) -> Callable[..., "Outcome"]:
    return pkgutil.resolve_name(f"{__name__}.{CHECKS[name]}:{name}")
