"""Exact bridges, and the reverse steps made of them. None waits for a GPU.

`kernels.bridge` gives the method.
"""

import math
from collections.abc import Callable

import numpy as np

from wfverify.backends import cpu_legs, draws
from wfverify.backends.layout import flatten
from wfverify.backends.place import Place, card_of
from wfverify.kernels import bridge as kernels
from wfverify.kernels import legs
from wfverify.kernels.lineage_weights import LEAST_TIME
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
from wfverify.processes.simplex import neutral
from wfverify.processes.simplex.neutral import NeutralModel
from wfverify.tables.lineage_weights import weight_table

Generator = np.random.Generator

COST = 60  # Of drawing a count, in the units of `Place.run`.


def between(
    model: NeutralModel,
    place: Place,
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
    x1 = place.take(x1, np.float64)
    if starts.dtype.kind == "i":
        own = _cells(place, starts, shape, model.letters)
        ends = place.take(place.xp.broadcast_to(x1, (*shape, model.letters))).reshape(-1).take(own).reshape(shape)
        lasting = _lasting_of_letters(model, place, starts, ends, _total(place, before, after), rng)
        early, late = _leg_lineages(model, place, lasting, before, after, rng)
        counts = draws.multinomial(place, inputs.seed_key(rng), late, x1)
        counts.reshape(-1)[own] += (2 * lasting + early).astype(np.int64).reshape(-1)
    else:
        by_letter, lasting = _lasting_of_points(model, place, starts, x1, _total(place, before, after), shape, rng)
        early, late = _leg_lineages(model, place, lasting, before, after, rng)
        counts = draws.multinomial(place, inputs.seed_key(rng), late, x1)
        counts += draws.multinomial(place, inputs.seed_key(rng), early, starts)
        counts += 2 * by_letter
    state = neutral.dirichlet(model, place, counts, rng, dtype, log)

    def as_requested(end: Array) -> Array:
        end = _one_hot(place, end, model.letters) if end.dtype.kind == "i" else end
        with np.errstate(divide="ignore"):
            return place.xp.log(end.astype(np.float64)) if log else end

    _keep_where_no_time(place, after, state, lambda: as_requested(x1))
    _keep_where_no_time(place, before, state, lambda: as_requested(starts))
    return state


def check_joined(model: NeutralModel, place: Place, x0: Array, x1: Array, before: Array, after: Array) -> None:
    """Refuse ends that no path joins. Only this reads values back from a GPU."""
    xp, total = place.xp, _total(place, before, after)

    def require(good: Array, requirement: str) -> None:
        if not place.holds(good):
            ends = xp.broadcast_to(x1, (*good.shape, model.letters))
            raise ValueError(f"no path joins the ends: {inputs.refuse('x1', requirement, ends, good)}")

    if not total.all():
        same = (xp.abs(x0 - x1) <= 2.0**-23 * x0).all(axis=-1)  # One of them may be float32.
        require(same | place.take(total > 0), "equal x0 where before and after are both 0")
    if model.alpha.min() == 0:
        inherited = (x1 > 0) & place.take(model.alpha == 0)
        require(~(inherited & (x0 == 0)).any(axis=-1), "lack each letter that x0 lacks and mutation never makes")
        lasts = (x1 > 0).sum(axis=-1) == 1 if model.psi == 0 else ~inherited.any(axis=-1)
        require(lasts | place.take(total < np.inf), "hold only what can last for ever, where a time is infinite")


def step_back(
    model: NeutralModel, place: Place, letter: Array, state: Array, tau: Array, earlier: Array, rng: Generator
) -> Array:
    """The point at the time `earlier` of a path from `letter` that is at `state` at the time `tau`."""
    shape = np.broadcast_shapes(letter.shape, state.shape[:-1], tau.shape, earlier.shape)
    dtype = np.dtype(np.float32 if state.dtype == np.float32 else np.float64)
    return between(model, place, letter, state, earlier, _total(place, tau, -earlier), shape, rng, dtype)


def step_counts_back(
    model: NeutralModel,
    place: Place,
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
    shape = np.broadcast_shapes(letter.shape, counts.shape[:-1], tau.shape, earlier.shape)
    counts = place.take(place.xp.broadcast_to(counts, (*shape, model.letters)), np.int64)
    step, double = _total(place, tau, -earlier), np.dtype(np.float64)
    own = _cells(place, letter, shape, model.letters)

    def with_own(others: Array, lineages: Array) -> Array:
        result = others.copy()
        result.reshape(-1)[own] += lineages.astype(np.int64).reshape(-1)
        return result

    lasting = _lasting_of_samples(model, place, letter, counts.reshape(-1).take(own), copies, tau, shape, rng)
    now = neutral.dirichlet(model, place, with_own(counts, lasting), rng, double)
    early, late = _leg_lineages(model, place, lasting, earlier, step, rng)
    families = with_own(draws.multinomial(place, inputs.seed_key(rng), late, now), lasting)
    then = neutral.dirichlet(model, place, with_own(families, lasting + early), rng, double)

    state = place.xp.empty_like(counts)
    args = (inputs.seed_key(rng), place.resident(model.alpha), counts.ravel(), families.ravel(), state.reshape(-1))
    place.run(kernels.draw_families_met, state.size, args, COST)
    state += draws.multinomial(place, inputs.seed_key(rng), copies - state.sum(axis=-1), then)
    _keep_where_no_time(place, step, state, lambda: counts)
    _keep_where_no_time(place, earlier, state, lambda: copies * _one_hot(place, letter, model.letters))
    return state


def _total(place: Place, first: Array, second: Array) -> Array:
    """The sum of two times, on the host if both are."""
    if card_of(first) is None and card_of(second) is None:
        return np.asarray(first + second)
    return place.take(first) + place.take(second)


def _one_hot(place: Place, tokens: Array, letters: int) -> Array:
    return tokens[..., None] == place.xp.arange(letters)


def _cells(place: Place, tokens: Array, shape: tuple[int, ...], letters: int) -> Array:
    """Where each element's own letter is, in a flat array with a row for each element."""
    return (place.xp.arange(0, math.prod(shape) * letters, letters).reshape(shape) + tokens).reshape(-1)


def _alphas(model: NeutralModel, place: Place, tokens: Array, shape: tuple[int, ...]) -> Array:
    return place.take(place.xp.broadcast_to(place.resident(model.alpha).take(tokens), shape))


def _keep_where_no_time(place: Place, time: Array, state: Array, end: Callable[[], Array]) -> None:
    none = time < LEAST_TIME
    if card_of(none) is not None or none.any():  # Asking a GPU would wait for it.
        place.xp.copyto(state, end().astype(state.dtype), where=place.take(none)[..., None])


def _lasting_of_letters(
    model: NeutralModel, place: Place, tokens: Array, shares: Array, tau: Array, rng: Generator
) -> Array:
    xp = place.xp
    alphas, least = _alphas(model, place, tokens, shares.shape), xp.zeros(shares.shape)
    if model.alpha.min() == 0:  # A letter that is there, and cannot arise, has a lineage: n = 1 + i.
        least, alphas = ((alphas == 0) & (shares > 0)).astype(np.float64), xp.where(alphas == 0, 2.0, alphas)
    return least + _legs(model, place, 1, least, shares, alphas, tau, tau, rng)[0]


def _lasting_of_samples(
    model: NeutralModel,
    place: Place,
    tokens: Array,
    seen: Array,
    copies: int,
    tau: Array,
    shape: tuple[int, ...],
    rng: Generator,
) -> Array:
    lasting = place.xp.empty(shape)
    given = (model.psi, float(copies), _alphas(model, place, tokens, shape).reshape(-1), seen)
    args = (inputs.seed_key(rng), *given, *flatten(place, tau, shape), place.resident(weight_table()))
    place.run(kernels.draw_lasting_of_samples, lasting.size, (*args, lasting.reshape(-1)), COST)
    return lasting


def _lasting_of_points(
    model: NeutralModel, place: Place, x0: Array, x1: Array, tau: Array, shape: tuple[int, ...], rng: Generator
) -> tuple[Array, Array]:
    by_letter, lasting = place.xp.empty((*shape, model.letters), np.int64), place.xp.empty(shape)
    ends = (*flatten(place, x0, shape, trailing=1), *flatten(place, x1, shape, trailing=1))
    tables = (*flatten(place, tau, shape), place.resident(weight_table()))
    outputs = (by_letter.reshape(-1), lasting.reshape(-1))
    args = (inputs.seed_key(rng), model.psi, place.resident(model.alpha), *ends, *tables, *outputs)
    place.run(kernels.draw_lasting_of_points, lasting.size, args, COST * model.letters)
    return by_letter, lasting


def _leg_lineages(
    model: NeutralModel, place: Place, lasting: Array, before: Array, after: Array, rng: Generator
) -> tuple[Array, Array]:
    return _legs(model, place, 2, lasting, lasting, model.psi + 2 * lasting, before, after, rng)


def _legs(
    model: NeutralModel,
    place: Place,
    count: int,
    lasting: Array,
    shares: Array,
    bases: Array,
    before: Array,
    after: Array,
    rng: Generator,
) -> tuple[Array, Array]:
    early, late = place.xp.empty(lasting.shape), place.xp.empty(lasting.shape)
    given = (count, model.psi, lasting.reshape(-1), shares.reshape(-1), bases.reshape(-1))
    times = (*flatten(place, before, lasting.shape), *flatten(place, after, lasting.shape))
    args = (inputs.seed_key(rng), *given, *times, place.resident(weight_table()), early.reshape(-1), late.reshape(-1))
    place.run((legs if place.on_card else cpu_legs).draw_legs, lasting.size, args, count * COST)
    return early, late
