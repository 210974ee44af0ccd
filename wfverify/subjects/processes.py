"""A subject that implements some of a process's methods, called with arrays of its own kind."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from wfverify.processes.protocol import Process
from wfverify.subjects.arrays import Arrays, at_least_single, convert, gradient, library, to_host
from wfverify.subjects.functions import FunctionError, call, load_function, name_of

Method = Literal["noise", "sample", "log_evidence", "logpdf", "score", "loss_rate", "reverse_step", "draw_times"]
METHODS: tuple[Method, ...] = get_args(Method)


def load_subject(target: str | None, process: Process) -> Any:
    """What `module:make` returns for this process: None if it has no such process. With no target, the process."""
    if target is None:
        return process
    make = load_function(target)
    try:
        return make(process)
    except NotImplementedError:
        return None
    except Exception as error:
        raise ValueError(
            f"{target} raised {type(error).__name__} for {process}: {error}. "
            "It should return None for a process that it does not implement"
        ) from error


def methods_of(subject: Any) -> list[Method]:
    return [method for method in METHODS if callable(getattr(subject, method, None))]


@dataclass(frozen=True)
class Caller:
    """Calls one function with NumPy arguments turned into this kind and type."""

    function: Callable[..., Any]
    arrays: Arrays
    dtype: str

    @property
    def takes_dtype(self) -> bool:
        return "dtype" in inspect.signature(self.function).parameters

    def __call__(self, arguments: dict[str, Any], shape: tuple[int, ...], **keywords: Any) -> np.ndarray:
        return self._call(lambda *values: self.function(*values, **keywords), arguments, shape)

    def gradient(self, arguments: dict[str, Any], weights: np.ndarray) -> np.ndarray:
        """Of the weighted sum of the results, in the first argument."""

        def slopes(first: Any, *others: Any) -> Any:
            return gradient(lambda point: self.function(point, *others), first, weights, self.arrays)

        return self._call(slopes, arguments, next(iter(arguments.values())).shape)

    def convert(self, arguments: dict[str, Any]) -> list[Any]:
        # As in mixed-precision training, only a call's first array is ever narrower than float32.
        types = [self.dtype] + [at_least_single(self.dtype)] * len(arguments)
        pairs = zip(arguments.values(), types, strict=False)
        return [
            convert(value, self.arrays, dtype) if isinstance(value, np.ndarray) else value for value, dtype in pairs
        ]

    def dtype_keyword(self) -> dict[str, Any]:
        return {"dtype": getattr(library(self.arrays), self.dtype)} if self.takes_dtype else {}

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
        converted = self.convert(arguments)

        def named(*_: Any) -> Any:
            return function(*converted)

        named.__name__ = name_of(self.function)
        result = call(named, arguments, shape)
        if next(iter(arguments)) == "tokens" and (to_host(converted[0]) != arguments["tokens"]).any():
            raise FunctionError("it overwrites its tokens, so a loss would then be given the noisy ones")
        return result
