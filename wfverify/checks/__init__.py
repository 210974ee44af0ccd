"""The checks that a suite can name. Each module loads when a suite first asks for it."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wfverify.results import Outcome

# Name in a suite -> the module of this package that holds the function of that name.
CHECKS = {
    "draw_law": "draws",
    "griffiths_law": "draws",
    "two_steps": "draws",
    "stationarity": "draws",
    "independence": "draws",
    "loss_and_fixation": "draws",
    "log_tails": "draws",
}


def load(name: str) -> Callable[..., "Outcome"]:
    return pkgutil.resolve_name(f"{__name__}.{CHECKS[name]}:{name}")
