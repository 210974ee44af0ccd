"""Our own calls with another kind of array against the same calls with NumPy's, which the other checks judge."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from wfverify.checks.case import ProcessCase
from wfverify.checks.context import Context
from wfverify.checks.devices import CLOSE
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Values
from wfverify.checks.parameters import Arrays, Several
from wfverify.processes.protocol import Process
from wfverify.results import Outcome
from wfverify.subjects.arrays import convert, float_types, rounded, to_host

_SHAPE = (6, 32)
_NO_ARRAYS = ("check_forgets", "limit_of", "observe", "transition_matrix")
"""The public calls that take no batch, or return none."""


def same_for_all_arrays(context: Context, *, processes: Several[ProcessCase], arrays: Arrays) -> Outcome:
    """With equal inputs and seeds, every call gives this kind of array NumPy's bits, or on a GPU up to rounding."""
    measured = []
    for process in (case.process() for case in processes):
        for dtype in sorted({"float64", "float32"}.intersection(float_types(arrays))):
            ours, other = (dict(_results(process, kind, dtype)) for kind in ("numpy", arrays))
            for name, true in ours.items():
                # JAX narrows a float64 result unless it has that type.
                true = rounded(true, dtype) if other[name].itemsize < true.itemsize else true
                label = f"with {arrays} in {dtype}, an entry of {name} of {process}"
                measured.append(Values(other[name], true, name=label, tolerance=CLOSE[dtype] * (arrays == "cupy")))
    return judge(*measured, significance=context.false_alarm, note=f"{len(measured)} results were compared")


def _results(process: Process, arrays: Arrays, dtype: str) -> Iterator[tuple[str, np.ndarray]]:
    """Of each public call of the process and of its observation. Arguments are found by their names."""
    rng = np.random.default_rng(0)
    tokens, tau = rng.integers(process.letters, size=_SHAPE), np.geomspace(0.1, 3, _SHAPE[0])[:, None]
    state, x0 = process.noise(tokens, tau, rng=0), np.eye(process.letters)[tokens]
    given: dict[str, Any] = {"tokens": tokens, "m": tokens, "state": state, "x": state, "x0": x0, "x1": state}
    given |= {"tau": tau, "earlier": tau / 2, "before": tau, "after": tau / 4, "logits": rng.standard_normal(x0.shape)}
    known: dict[str, Any] = {name: convert(array, arrays, dtype) for name, array in given.items()}
    known |= {"rng": 1, "like": known["tau"], "count": 16, "shape": _SHAPE, "taus": [0.25, 1.0]}

    def result(method: Callable[..., Any]) -> Any:
        wanted = [each for each in inspect.signature(method).parameters.values() if each.kind != each.VAR_KEYWORD]
        names = [each.name for each in wanted if each.default is each.empty or each.name in ("rng", "like")]
        return method(**{name: known[name] for name in names})

    for owner, prefix in ((process, ""), (result(process.observe), "observe().")):
        for name, _ in inspect.getmembers(type(owner), inspect.isfunction):
            if not name.startswith("_") and name not in _NO_ARRAYS:
                found = result(getattr(owner, name))
                yield prefix + name, np.stack([to_host(one) for one in (found if type(found) is tuple else [found])])
