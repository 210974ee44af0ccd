"""Give a kernel, and every kernel that it calls, a back end's primitives and compile-time constants."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Function = Callable[..., Any]

DOUBLE = np.dtype(np.float64)


class Binder:
    """Copies functions into namespaces that hold a back end's primitives, and compiled copies of their callees."""

    def __init__(self, primitives: Mapping[str, Any], compile_callee: Callable[[Function], Any]) -> None:
        self._primitives = primitives
        self._compile_callee = compile_callee
        self._callees: dict[tuple[Any, ...], Any] = {}

    def bind(self, entry: Function, dtype: np.dtype, from_letters: bool) -> Function:
        constants = {"real": dtype.type, "WIDE": bool(dtype == DOUBLE), "FROM_LETTERS": from_letters}
        return _copy(entry, self._globals(entry, {**self._primitives, **constants}))

    def _globals(self, function: Function, replacements: Mapping[str, Any]) -> dict[str, Any]:
        names = [name for name in function.__code__.co_names if name in function.__globals__]
        values = {name: replacements.get(name, function.__globals__[name]) for name in names}
        return {
            name: self._callee(value, replacements) if isinstance(value, types.FunctionType) else value
            for name, value in values.items()
        }

    def _callee(self, function: Function, replacements: Mapping[str, Any]) -> Any:
        """A function that the constants do not reach is compiled once for all of them."""
        used = self._globals(function, replacements)
        key = (function, *map(id, used.values()))
        if key not in self._callees:
            self._callees[key] = self._compile_callee(_copy(function, used))
        return self._callees[key]


def _copy(function: Function, used: Mapping[str, Any]) -> Function:
    return types.FunctionType(function.__code__, {**function.__globals__, **used})
