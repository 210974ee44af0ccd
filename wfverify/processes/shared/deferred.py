"""Calls that `torch.compile` or JAX is tracing: the result's shape is told now, and the same call is made later.

PyTorch 2.8 traces neither a union of types nor a `zip` of unequal lengths.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from wfverify.backends.device import mode, waiting
from wfverify.backends.libraries import Library, library_of, tracer_of
from wfverify.backends.libraries.plain import ResultType
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array

Method = TypeVar("Method", bound=Callable[..., Any])


def traceable(results: Callable[..., list[ResultType]], *arrays: str) -> Callable[[Method], Method]:
    """Let a method of a process run in traced code, as one operator with no gradient.

    `arrays` names the arguments that may be traced, and "learned" stands for the process's attribute. `results` takes
    the process, the tracing library and the call's arguments by name, and gives each result's shape and dtype.
    """

    def decorate(method: Method) -> Method:
        positional, learns = method.__code__.co_varnames[1 : method.__code__.co_argcount], "learned" in arrays

        @functools.wraps(method)
        def wrapper(process: Any, *args: Any, **keywords: Any) -> Any:
            learned = process.learned if learns else None
            if (library := tracer_of(*args, *keywords.values(), learned)) is None:
                return method(process, *args, **keywords)
            options = dict(zip(positional[: len(args)], args, strict=True)) | keywords
            types = results(process, library, **options)
            traced = {name: options.pop(name, None) for name in arrays if name != "learned"}
            found = defer(library, method, process, learned, traced, types, **options)
            return found[0] if len(found) == 1 else tuple(found)

        return cast(Method, wrapper)

    return decorate


def defer(
    library: Library,
    method: Callable[..., Any],
    process: Any,
    learned: Array,
    arrays: dict[str, Any],
    results: list[ResultType],
    **options: Any,
) -> list[Array]:
    """Record the call `method(process, **arrays, **options)`, to be made when the traced code runs."""
    for name in ("tau", "earlier"):
        if name in arrays:
            arrays = {**arrays, name: library.constant(arrays[name], name)}
    if options.get("dtype") is not None:
        options["dtype"] = float_name(options["dtype"])
    if learned is not None:  # The process may hold a traced array, and so cannot be kept.
        process, arrays = type(process), {**arrays, "learned": learned}
    return library.defer(
        run, {"_method": method, "_process": process, "_waits": mode.waits, **options}, arrays, *results
    )


def run(_method: Callable[..., Any], _process: Any, _waits: bool, learned: Array = None, **arguments: Any) -> Any:
    """Make a recorded call. With `learned`, `_process` is the class, and reads that array's present values."""
    with waiting(_waits and mode.waits):
        result = _method(_process if learned is None else _process._learning(learned), **arguments)
    return result if isinstance(result, tuple) else (result,)


def at_once(method: Method) -> Method:
    """For a call that is no part of a training step: `torch.compile` breaks its graph there."""

    @functools.wraps(method)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        library = tracer_of()
        return (method if library is None else library.untraced(method))(*arguments, **options)

    return cast(Method, wrapper)


def without_gradient(method: Method) -> Method:
    """As `at_once`, for values whose gradient we do not give: a backward pass through them raises an error."""
    names = list(inspect.signature(method).parameters)

    @functools.wraps(method)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        for name, value in (*zip(names, arguments, strict=False), *options.items()):
            if (library := library_of(value)).needs_gradient(value):
                refuse = functools.partial(library.refuse_slope, source=value, name=name)
                result = tuple(map(refuse, result)) if isinstance(result, tuple) else refuse(result)
        return result

    return at_once(cast(Method, wrapper))


def shape_of(value: Any) -> tuple[int, ...]:
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return tuple(np.shape(value)) if isinstance(value, (list, tuple)) else ()


def together(library: Library, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(library.xp.broadcast_shapes(*shapes))


def float_name(dtype: Any, like: Array = None) -> str:
    """`inputs.float_type` as a name, by steps that a compiler can follow. With no dtype it is that of `like`."""
    if dtype is None:
        return "float32" if str(getattr(like, "dtype", "")).endswith(("float32", "bfloat16")) else "float64"
    for name in ("float32", "float64"):
        if name in str(dtype):
            return name
    return inputs.float_type(dtype).name
