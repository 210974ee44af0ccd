"""Give a kernel, and every kernel that it calls, a back end's primitives and compile-time constants."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Function = Callable[..., Any]

DOUBLE = np.dtype(np.float64)


def constants(dtype: np.dtype, from_letters: bool) -> dict[str, Any]:
    return {"real": dtype.type, "WIDE": bool(dtype == np.float64), "FROM_LETTERS": from_letters}


class Binder:
    """Copies functions into namespaces where `replacements` stand for their globals and callees are compiled."""

    def __init__(self, replacements: Mapping[str, Any], compile_callee: Callable[[Function], Any]) -> None:
        self._replacements = replacements
        self._compile_callee = compile_callee
        self._callees: dict[Function, Any] = {}

    def bind(self, function: Function) -> Function:
        namespace = dict(function.__globals__)
        for name in namespace.keys() & function.__code__.co_names:
            namespace[name] = self._replacements.get(name, namespace[name])
            if isinstance(callee := namespace[name], types.FunctionType):
                if callee not in self._callees:
                    self._callees[callee] = self._compile_callee(self.bind(callee))
                namespace[name] = self._callees[callee]
        return types.FunctionType(function.__code__, namespace)
