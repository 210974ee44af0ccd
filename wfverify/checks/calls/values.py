"""Evidence, density, score and loss against the truth, and the loss's gradient in the logits."""

from dataclasses import replace
from typing import Any

import numpy as np

from wfverify.checks.calls.rows import Row, rows_of
from wfverify.checks.calls.setting import Setting
from wfverify.checks.diagnosis.values import Returned, likely_cause
from wfverify.checks.measurements import Values
from wfverify.results import Outcome
from wfverify.subjects.functions import FunctionRaised

TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 0.05, "bfloat16": 0.05}
LARGE_BATCH = 2**18
_STEP = 2.0**-7


@np.errstate(all="ignore")
def judge_values(setting: Setting) -> Outcome:
    rows, truths = setting.once(_rows_and_truths)
    order = _training_order(len(rows))
    arguments = {name: np.stack([rows[i].arguments()[name] for i in order]) for name in rows[0].arguments()}
    returned = _call(setting, arguments, np.stack(truths))[np.argsort(order)]
    dtype = "float32" if setting.dtype == "float64" and returned.itemsize < 8 else setting.dtype
    tolerance = setting.tolerance or TOLERANCES[dtype]

    scales = [row.scale(truth) for row, truth in zip(rows, truths, strict=True)]
    compared = [
        Returned(row, values, truth, tolerance + row.rounding(truth, dtype) / scale)
        for row, values, truth, scale in zip(rows, returned.astype(float), truths, scales, strict=True)
    ]
    method = f"{len(truths[0])} states at each time, against sums of positive terms in float64"
    measured = _measured(compared, scales, "the value", method=method)
    gaps, tried = [], len(np.unique([row.tokens for row in rows]))
    if setting.method in ("loss_rate", "logpdf", "score") and tried < setting.law.letters:
        gaps.append(f"all but {tried} letters as the start")
    outcome = setting.judge(measured, not_covered=gaps, tolerance=tolerance)
    if outcome.status == "fail":
        outcome.cause = likely_cause(compared, setting.dtype) if setting.explains else ""
        if setting.explains and setting.method == "loss_rate" and not outcome.cause:
            outcome.cause = _constant_term(setting, compared, arguments, order)
    elif setting.method == "loss_rate" and setting.style == "a τ for each row" and not setting.form:
        return _with_gradient(setting, outcome, compared, arguments, order)
    return outcome


def _constant_term(
    setting: Setting, compared: list[Returned], arguments: dict[str, np.ndarray], order: np.ndarray
) -> str:
    """Whether the loss is wrong by just as much for other logits."""
    halved = setting.call(arguments | {"logits": arguments["logits"] / 2}, arguments["tokens"].shape)
    for one, values in zip(compared, halved[np.argsort(order)], strict=True):
        truth, error = replace(one.row, logits=one.row.logits / 2).truth(), one.values - one.truth
        scale = one.row.scale(truth) + one.row.scale(one.truth) + abs(error)
        if not (abs(values - truth - error) <= one.allowed * scale).all():
            return ""
    return "a term that does not depend on the logits is added or left out"


def _rows_and_truths(setting: Setting) -> tuple[list[Row], list[np.ndarray]]:
    rows = rows_of(setting)
    return rows, [row.truth() for row in rows]


def _measured(compared: list[Returned], scales: list[np.ndarray], what: str, **labels: Any) -> Values:
    """Its entries are (time, position), or (time, position, letter)."""
    values, truth = np.stack([one.row.comparable(one.values, one.truth) for one in compared], axis=1)
    scale, allowed = np.stack(scales), np.stack([np.broadcast_to(one.allowed, one.truth.shape) for one in compared])
    # A time is tested only if some true value stands clear of 0, or 0 would have passed as well.
    inner = tuple(range(1, truth.ndim))
    visible = (abs(truth) / scale > 4 * allowed).any(axis=inner, keepdims=True)
    detectable = np.where(visible, 2 * allowed.min(axis=inner, keepdims=True), np.inf)
    tau = np.reshape([one.row.tau for one in compared], visible.shape)

    def name(time: int, position: int, letter: int | None = None) -> str:
        return _place(compared[time].row, compared[time].truth, what, position, letter)

    return Values(values, truth, scale=scale, tolerance=allowed, detectable=detectable, tau=tau, name=name, **labels)


def _place(row: Row, truth: np.ndarray, what: str, position: int, letter: int | None) -> str:
    if letter is not None:
        anchors = row.anchors(truth)
        what = f"entry {letter}" + ("" if anchors is None else f" less entry {anchors[position, 0]}")
    inputs = {key: array[position] for key, array in row.arguments().items() if key not in ("tau", "logits")}
    return f"with {', '.join(f'{key} = {_spelled(array)}' for key, array in inputs.items())}, {what}"


def _training_order(rows: int) -> np.ndarray:
    """Times in no order, with the middle one first."""
    shuffled = np.random.default_rng(0).permutation(rows)
    return np.roll(shuffled, -np.argmax(shuffled == rows // 2))


def _call(setting: Setting, arguments: dict[str, np.ndarray], truth: np.ndarray) -> np.ndarray:
    if setting.style != "a large batch":
        return setting.call(arguments, truth.shape)
    rows, length, *rest = truth.shape
    copies = max(LARGE_BATCH // (rows * length * setting.law.letters), 2)
    tiled = {name: array if name == "tau" else np.concatenate([array] * copies, 1) for name, array in arguments.items()}
    values = setting.call(tiled, (rows, copies * length, *rest)).reshape(rows, copies, length, *rest)
    # Of each position's copies, the one farthest from the truth speaks for all.
    distances = np.nan_to_num(abs(values - truth[_training_order(rows), None]), nan=np.inf)
    farthest = distances.reshape(rows, copies, length, -1).clip(max=1e300).sum(axis=3).argmax(axis=1)
    return values[np.arange(rows)[:, None], farthest, np.arange(length)]


def _with_gradient(
    setting: Setting, outcome: Outcome, compared: list[Returned], arguments: dict[str, np.ndarray], order: np.ndarray
) -> Outcome:
    """The slope along one random direction at each position, against differences of the true loss."""
    caller = setting.caller
    if caller.arrays == "numpy":  # A loss that answers NumPy arrays with a tensor is meant for PyTorch.
        library = type(caller.function(*caller.convert(arguments))).__module__.partition(".")[0]
        caller = replace(caller, arrays="torch") if library == "torch" else caller
    rng = np.random.default_rng(0)
    weights = rng.choice([0.5, 1, 2], arguments["tokens"].shape)
    try:
        gradients = caller.gradient(arguments, weights) if caller.arrays in ("torch", "jax") else None
    except FunctionRaised:
        if caller is setting.caller:
            raise
        gradients = None
    if gradients is None:
        outcome.not_covered.append('gradients, which need arrays="torch" or "jax"')
        return outcome

    gradients = (gradients / weights[..., None])[np.argsort(order)]
    slopes, scales = [], []
    for one, gradient in zip(compared, gradients, strict=True):
        row, direction = one.row, rng.uniform(-1, 1, gradient.shape)
        loss = row.law.loss(row.tokens, row.states, row.tau)
        near, far = (
            loss(row.logits + k * _STEP * direction) - loss(row.logits - k * _STEP * direction) for k in (1, 2)
        )
        truth = (8 * near - far) / (12 * _STEP)
        scales.append(np.maximum(row.scale(one.truth), abs(truth)))
        # A slope can be far smaller than the terms that cancel in it, and differences are good to about 1e-8.
        slopes.append(Returned(row, np.sum(gradient * direction, axis=1), truth, 10 * one.allowed + 1e-7))
    method = "the gradient in the logits, against differences of the true loss"
    measured = _measured(slopes, scales, "the slope along a random direction of the logits", method=method)
    judged = setting.judge(measured, note="the values are right, and only the gradient is wrong")
    if judged.status != "fail":
        outcome.tests.append(method)
        return outcome
    seen, true = (np.ravel(np.divide(array, scales)) for array in (measured.actual, measured.low))
    factor = seen @ true / (true @ true)
    if not gradients.any():
        judged.cause = "the logits are detached"
        if caller is not setting.caller:
            judged.cause += ", as by torch.tensor(logits) in place of torch.as_tensor(logits)"
    elif not replace(measured, actual=measured.actual / factor).tested(0).failed.any():
        judged.cause = f"a factor of {factor:.4g} in the gradient, as when a part of the graph is detached"
    return judged


def _spelled(array: np.ndarray) -> str:
    return np.array2string(
        np.asarray(array), threshold=6, edgeitems=2, separator=", ", formatter={"all": "{:g}".format}
    )
