"""A subject that implements some of a process's methods, called with arrays of its own kind."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from wfverify.processes.protocol import Process
from wfverify.subjects.arrays import Arrays, at_least_single, convert, gradient, library, to_host
from wfverify.subjects.functions import FunctionError, load_function, result_of

Method = Literal["noise", "sample", "log_evidence", "logpdf", "score", "loss_rate", "reverse_step", "draw_times"]
METHODS: tuple[Method, ...] = get_args(Method)
_MOST_COMPARED = 2**18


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
    strided: bool = False

    @property
    def takes_mask(self) -> bool:
        """With another default, `mask` may well name the mask token."""
        return getattr(inspect.signature(self.function).parameters.get("mask"), "default", 0) is None

    @property
    def takes_dtype(self) -> bool:
        return "dtype" in inspect.signature(self.function).parameters

    def __call__(self, arguments: dict[str, Any], shape: tuple[int, ...], **keywords: Any) -> np.ndarray:
        if "mask" in keywords:
            keywords["mask"] = convert(keywords["mask"], self.arrays, self.dtype)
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
            convert(value, self.arrays, dtype, self.strided) if isinstance(value, np.ndarray) else value
            for value, dtype in pairs
        ]

    def dtype_keyword(self) -> dict[str, Any]:
        return {"dtype": getattr(library(self.arrays), self.dtype)} if self.takes_dtype else {}

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
        converted = self.convert(arguments)
        # Comparing long rows of logits would cost as much as the call, and the small batches show the same.
        before = {
            name: (value, to_host(value).copy())
            for (name, given), value in zip(arguments.items(), converted, strict=True)
            if isinstance(given, np.ndarray) and given.size <= _MOST_COMPARED
        }
        result = result_of(lambda: function(*converted), self.function, arguments, shape)
        for name, (value, original) in before.items():
            if (to_host(value) != original).any():
                raise FunctionError(f"it overwrites its {name}, which its caller may still need")
        return result
