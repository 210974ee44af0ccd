"""Exact bridges, and the reverse steps made of them. None waits for a GPU.

`kernels.bridge` gives the method.
"""

from collections.abc import Callable

import numpy as np

from wfverify.backends import cpu_legs, draws, rows
from wfverify.backends.device import Device
from wfverify.backends.layout import broadcast_shapes, flatten
from wfverify.backends.placement import gpu_of
from wfverify.kernels import bridge as kernels
from wfverify.kernels import legs
from wfverify.kernels.lineage_weights import LEAST_TIME
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import cells
from wfverify.processes.simplex import neutral
from wfverify.processes.simplex.neutral import NeutralModel
from wfverify.tables.lineage_weights import weight_table

Generator = np.random.Generator

COST = 60  # Of drawing a count, in the units of `Device.run`.


def between(
    model: NeutralModel,
    device: Device,
    starts: Array,
    x1: Array,
    before: Array,
    after: Array,
    shape: tuple[int, ...],
    rng: Generator,
    dtype: np.dtype,
    log: bool = False,
) -> Array:
    """The state a time `before` after `starts`, which are letters or points, and `after` before the points `x1`."""
    x1 = device.take(x1, np.float64)
    if starts.dtype.kind == "i":
        own = cells(device, (*shape, model.letters), starts).reshape(-1)
        ends = rows.expand(device, x1, (*shape, model.letters)).take(own).reshape(shape)
        surviving = _surviving_of_letters(model, device, starts, ends, _total(device, before, after), rng)
        early, late = _leg_lineages(model, device, surviving, before, after, rng)
        counts = draws.multinomial(device, inputs.seed_key(rng), late, x1)
        counts.reshape(-1)[own] += (2 * surviving + early).astype(np.int64).reshape(-1)
    else:
        by_letter, surviving = _surviving_of_points(
            model, device, starts, x1, _total(device, before, after), shape, rng
        )
        early, late = _leg_lineages(model, device, surviving, before, after, rng)
        counts = draws.multinomial(device, inputs.seed_key(rng), late, x1)
        counts += draws.multinomial(device, inputs.seed_key(rng), early, starts)
        counts += 2 * by_letter
    state = neutral.dirichlet(model, device, counts, rng, dtype, log)

    def as_requested(end: Array) -> Array:
        end = _one_hot(device, end, model.letters) if end.dtype.kind == "i" else end
        with np.errstate(divide="ignore"):
            return device.xp.log(end.astype(np.float64)) if log else end

    _keep_where_no_time(device, after, state, lambda: as_requested(x1))
    _keep_where_no_time(device, before, state, lambda: as_requested(starts))
    return state


def check_joined(model: NeutralModel, device: Device, x0: Array, x1: Array, before: Array, after: Array) -> None:
    """Refuse ends that no path joins. Only this reads values back from a GPU."""
    xp, total = device.xp, _total(device, before, after)

    def require(good: Array, requirement: str) -> None:
        if not device.holds(good):
            ends = xp.broadcast_to(x1, (*good.shape, model.letters))
            raise ValueError(f"no path joins the ends: {inputs.refuse('x1', requirement, ends, good)}")

    if not total.all():
        same = (xp.abs(x0 - x1) <= 2.0**-23 * x0).all(axis=-1)  # One of them may be float32.
        require(same | device.take(total > 0), "equal x0 where before and after are both 0")
    if model.alpha.min() == 0:
        inherited = (x1 > 0) & device.take(model.alpha == 0)
        require(~(inherited & (x0 == 0)).any(axis=-1), "lack each letter that x0 lacks and mutation never makes")
        lasts = (x1 > 0).sum(axis=-1) == 1 if model.psi == 0 else ~inherited.any(axis=-1)
        require(lasts | device.take(total < np.inf), "hold only what can last for ever, where a time is infinite")


def step_back(
    model: NeutralModel, device: Device, letter: Array, state: Array, tau: Array, earlier: Array, rng: Generator
) -> Array:
    """The point at the time `earlier` of a path from `letter` that is at `state` at the time `tau`."""
    shape = broadcast_shapes(letter.shape, state.shape[:-1], tau.shape, earlier.shape)
    dtype = np.dtype(np.float32 if state.dtype == np.float32 else np.float64)
    return between(model, device, letter, state, earlier, _total(device, tau, -earlier), shape, rng, dtype)


def step_counts_back(
    model: NeutralModel,
    device: Device,
    letter: Array,
    counts: Array,
    tau: Array,
    earlier: Array,
    rng: Generator,
    copies: int,
) -> Array:
    """As `step_back`, for the counts of a Moran population.

    It is a sample of an infinite one, whose bridge is drawn given the sample. The sample descends from some of that
    bridge's lineages. At the earlier time it was those ancestors, and others drawn afresh.
    """
    shape = broadcast_shapes(letter.shape, counts.shape[:-1], tau.shape, earlier.shape)
    counts = rows.expand(device, counts, (*shape, model.letters), np.int64)
    step, double = _total(device, tau, -earlier), np.dtype(np.float64)
    own = cells(device, counts.shape, letter).reshape(-1)

    def with_own(others: Array, lineages: Array) -> Array:
        result = others.copy()
        result.reshape(-1)[own] += lineages.astype(np.int64).reshape(-1)
        return result

    surviving = _surviving_of_samples(model, device, letter, counts.reshape(-1).take(own), copies, tau, shape, rng)
    now = neutral.dirichlet(model, device, with_own(counts, surviving), rng, double)
    early, late = _leg_lineages(model, device, surviving, earlier, step, rng)
    ancestors = with_own(draws.multinomial(device, inputs.seed_key(rng), late, now), surviving)
    then = neutral.dirichlet(model, device, with_own(ancestors, surviving + early), rng, double)

    state = device.xp.empty_like(counts)
    args = (inputs.seed_key(rng), device.resident(model.alpha), counts.ravel(), ancestors.ravel(), state.reshape(-1))
    device.run(kernels.draw_distinct_ancestors, state.size, args, COST)
    state += draws.multinomial(device, inputs.seed_key(rng), copies - state.sum(axis=-1), then)
    _keep_where_no_time(device, step, state, lambda: counts)
    _keep_where_no_time(device, earlier, state, lambda: copies * _one_hot(device, letter, model.letters))
    return state


def _total(device: Device, first: Array, second: Array) -> Array:
    """The sum of two times, on the host if both are."""
    if gpu_of(first) is None and gpu_of(second) is None:
        return np.asarray(first + second)
    return device.take(first) + device.take(second)


def _one_hot(device: Device, tokens: Array, letters: int) -> Array:
    return tokens[..., None] == device.xp.arange(letters)


def _alphas(model: NeutralModel, device: Device, tokens: Array, shape: tuple[int, ...]) -> Array:
    return rows.expand(device, device.resident(model.alpha).take(tokens), shape)


def _keep_where_no_time(device: Device, time: Array, state: Array, end: Callable[[], Array]) -> None:
    none = time < LEAST_TIME
    if gpu_of(none) is not None or none.any():  # Asking a GPU would wait for it.
        device.xp.copyto(state, end().astype(state.dtype), where=device.take(none)[..., None])


def _surviving_of_letters(
    model: NeutralModel, device: Device, tokens: Array, shares: Array, tau: Array, rng: Generator
) -> Array:
    xp = device.xp
    alphas, least = _alphas(model, device, tokens, shares.shape), xp.zeros(shares.shape)
    if model.alpha.min() == 0:  # A letter that is there, and cannot arise, has a lineage: n = 1 + i.
        least, alphas = ((alphas == 0) & (shares > 0)).astype(np.float64), xp.where(alphas == 0, 2.0, alphas)
    return least + _legs(model, device, 1, least, shares, alphas, tau, tau, rng)[0]


def _surviving_of_samples(
    model: NeutralModel,
    device: Device,
    tokens: Array,
    seen: Array,
    copies: int,
    tau: Array,
    shape: tuple[int, ...],
    rng: Generator,
) -> Array:
    surviving = device.xp.empty(shape)
    given = (model.psi, float(copies), _alphas(model, device, tokens, shape).reshape(-1), seen)
    args = (inputs.seed_key(rng), *given, *flatten(device, tau, shape), device.resident(weight_table()))
    device.run(kernels.draw_surviving_of_samples, surviving.size, (*args, surviving.reshape(-1)), COST)
    return surviving


def _surviving_of_points(
    model: NeutralModel, device: Device, x0: Array, x1: Array, tau: Array, shape: tuple[int, ...], rng: Generator
) -> tuple[Array, Array]:
    by_letter, surviving = device.xp.empty((*shape, model.letters), np.int64), device.xp.empty(shape)
    ends = (*flatten(device, x0, shape, trailing=1), *flatten(device, x1, shape, trailing=1))
    tables = (*flatten(device, tau, shape), device.resident(weight_table()))
    outputs = (by_letter.reshape(-1), surviving.reshape(-1))
    args = (inputs.seed_key(rng), model.psi, device.resident(model.alpha), *ends, *tables, *outputs)
    device.run(kernels.draw_surviving_of_points, surviving.size, args, COST * model.letters)
    return by_letter, surviving


def _leg_lineages(
    model: NeutralModel, device: Device, surviving: Array, before: Array, after: Array, rng: Generator
) -> tuple[Array, Array]:
    return _legs(model, device, 2, surviving, surviving, model.psi + 2 * surviving, before, after, rng)


def _legs(
    model: NeutralModel,
    device: Device,
    count: int,
    surviving: Array,
    shares: Array,
    bases: Array,
    before: Array,
    after: Array,
    rng: Generator,
) -> tuple[Array, Array]:
    early, late = device.xp.empty(surviving.shape), device.xp.empty(surviving.shape)
    given = (count, model.psi, surviving.reshape(-1), shares.reshape(-1), bases.reshape(-1))
    times = (*flatten(device, before, surviving.shape), *flatten(device, after, surviving.shape))
    args = (inputs.seed_key(rng), *given, *times, device.resident(weight_table()), early.reshape(-1), late.reshape(-1))
    device.run((legs if device.is_gpu else cpu_legs).draw_legs, surviving.size, args, count * COST)
    return early, late
