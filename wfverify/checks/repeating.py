"""The command line that repeats a check, or one case of it."""

import shlex
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Repeat:
    target: str | None
    """None if the command line could not name it. There is then no command."""
    options: dict[str, Any] = field(default_factory=dict)

    def __call__(self, **changes: Any) -> str:
        """An option that is None is left out, and one that is True is a flag."""
        if self.target is None:
            return ""
        words = ["wfverify", "check", self.target]
        for name, value in (self.options | changes).items():
            flag = f"--{name.replace('_', '-')}"
            if value is True:
                words.append(flag)
            elif value is not None:
                numbers = ",".join(str(item).removesuffix(".0") for item in np.ravel(value).tolist())
                words += [flag, value if isinstance(value, str) else numbers]
        return shlex.join(words)
