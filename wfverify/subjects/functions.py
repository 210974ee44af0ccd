"""Load a user's function by name, and call it so that whatever goes wrong is reported with its input."""

import importlib.util
import subprocess
import sys
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from wfverify.results import Provenance
from wfverify.subjects.arrays import to_host

LIBRARIES = ("numpy", "scipy", "numba", "torch", "jax", "cupy")


class FunctionError(Exception):
    """The user's function raised, or returned something other than the array asked for."""


class FunctionRaised(FunctionError):
    """It raised, which may only mean that it does not take such arguments."""


def load_function(target: str) -> Callable[..., Any]:
    """From `package.module:function` or `folder/file.py:function`. The current folder is searched first."""
    module, _, name = target.rpartition(":")
    if not module:
        raise ValueError(f"name a function in a module, as in {target}:make")
    try:
        function = reduce(getattr, name.split("."), _load_module(module))
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {target}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise ValueError(f"{target} is a {type(function).__name__}, not a function")
    return function


def _load_module(name: str) -> ModuleType:
    file = Path(name).resolve(strict=True) if name.endswith(".py") else None
    folder = str(file.parent if file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if file is None:
        return importlib.import_module(name)
    # By its path, since its name may belong to another module on the path, or to one that is loaded.
    key = file.stem
    if key in sys.modules and getattr(sys.modules[key], "__file__", None) != str(file):
        key += f"_{zlib.crc32(bytes(file)):08x}"
    if key not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(key, file)
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]


def provenance(target: str) -> Provenance:
    """The commit of the checkout that holds the target's file, and the versions of the array libraries loaded."""
    module, commit = _load_module(target.rpartition(":")[0]), ""
    file = Path(module.__file__ or ".")
    git = partial(subprocess.run, cwd=file.parent, capture_output=True, text=True, check=True)
    with suppress(OSError, subprocess.CalledProcessError):
        git(["git", "ls-files", "--error-unmatch", file.name])  # An installed package may lie in another's checkout.
        commit = git(["git", "describe", "--always", "--dirty"]).stdout.strip()
    loaded = (sys.modules.get(name) for name in (module.__name__.partition(".")[0], *LIBRARIES))
    versions = {found.__name__: str(found.__version__) for found in loaded if found and hasattr(found, "__version__")}
    return Provenance(name=target, commit=commit, versions=versions)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "function")


def draws_of(draw: Callable[..., Any], x0: Sequence[float], size: int, seed: int, **time: float) -> np.ndarray:
    """`draw(x0, time, size, seed)` on the host, with a row for each draw. Of two letters, the first is enough."""
    arguments = {"x0": x0, **time, "size": size, "seed": seed}
    shapes = [(size, len(x0)), *([(size,), (size, 1)] if len(x0) == 2 else [])]
    return result_of(lambda: draw(np.array(x0), *time.values(), size, seed), draw, arguments, *shapes).reshape(size, -1)


def result_of(
    run: Callable[[], Any], function: Callable[..., Any], arguments: dict[str, Any], *shapes: tuple[int, ...]
) -> np.ndarray:
    """The result of `run()`, which calls the function with these arguments: on the host, in one of these shapes."""
    try:
        result = run()
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename == __file__ else f" at {Path(frame.filename).name}:{frame.lineno}"
        raise FunctionRaised(f"{_spell(function, arguments)} raised {type(error).__name__}{place}: {error}") from error
    if (array := real_numbers(result)) is None:
        raise FunctionError(f"{_spell(function, arguments)} returned {result!r:.60}, not an array of real numbers")
    if array.shape not in shapes:
        raise FunctionError(f"{_spell(function, arguments)} returned shape {array.shape}, not {shapes[0]}")
    return array


def real_numbers(result: Any) -> np.ndarray | None:
    """A result on the host, or None if it is no array of real numbers."""
    try:
        array = to_host(result)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "fiu" else None


def _spell(function: Callable[..., Any], arguments: dict[str, Any]) -> str:
    """Large arrays are named and not shown."""
    shown = {name: np.asarray(value).tolist() for name, value in arguments.items() if np.size(value) <= 32}
    return f"{name_of(function)}({', '.join(f'{name}={shown[name]}' if name in shown else name for name in arguments)})"
