"""The evidence, density and score of the simplex diffusion."""

import math

import numpy as np
from scipy import special

from wfverify.backends import cpu_panels
from wfverify.backends.device import Device
from wfverify.backends.layout import broadcast_shapes, flatten
from wfverify.backends.placement import gpu_of
from wfverify.backends.threads import LONGEST_TASK, get_threads
from wfverify.kernels.density import LETTERS, interior_density
from wfverify.kernels.evidence import EVIDENCE, LINEAGES, LOG_INPUT
from wfverify.kernels.fourier import SPECTRUM
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
from wfverify.processes.simplex.neutral import NeutralModel
from wfverify.tables.lineage_law import Floats
from wfverify.tables.panels import panel_store
from wfverify.tables.weights import horizon, weights

LEAST_ALPHA = 1e-100
LEAST_NARROW_ALPHA = 1e-20  # Below this, μ/α can leave the range of float32.
LEAST_SHARE = 1e-200  # μ/x has a limit at 0.
UNIT_ALPHA = np.ones(1)
WORKSPACE = 1 << 24  # Numbers, over all workspaces of the interior density: 128 MiB.


def require_density(model: NeutralModel) -> None:
    """Refuse a model whose law has atoms on the boundary."""
    if (least := model.least_alpha) < LEAST_ALPHA:
        why = f"it is out of range below {LEAST_ALPHA:g}" if least else "its coordinate can be exactly 0"
        raise ValueError(
            f"there is no density when letter {model.alpha.argmin()} has alpha = psi * pi = {least:g}: {why}"
        )


def evidence(
    device: Device, mode: int, psi: float, alpha: Floats, x: Array, tau: Array, copies: int = 0
) -> tuple[Array, Array]:
    """log G and μ in the shape and dtype of x. One that `mode` does not ask for is empty.

    Times on a GPU are never read: they get tables for every time.
    """
    if x.dtype == np.float32 and (mode & LOG_INPUT or alpha.min() < LEAST_NARROW_ALPHA):
        log_g, mean = evidence(device, mode, psi, alpha, widen(device, x), tau, copies)
        return log_g.astype(np.float32), mean.astype(np.float32)
    log_g, mean = (device.xp.empty(x.shape if mode & wanted else 0, x.dtype) for wanted in (EVIDENCE, LINEAGES))
    if x.size == 0:
        return log_g, mean
    span = (float(tau.min()), float(tau.max())) if gpu_of(tau) is None else (SHORTEST_TIME, np.inf)
    panels = panel_store(psi, alpha.tobytes(), copies, x.dtype).covering(*span)
    read = cpu_panels.read
    if device.is_gpu:
        from wfverify.backends.gpu_panels import read
    times, repeat = flatten(device, device.take(tau, np.float64), x.shape[:-1])
    read(device, mode, panels, x.reshape(-1), times, repeat, log_g.reshape(-1), mean.reshape(-1))
    return log_g, mean


def _read_counts(
    device: Device, mode: int, psi: float, alpha: Floats, counts: Array, copies: int, tau: Array
) -> tuple[Array, Array, Array]:
    """log G, μ and α + n for each letter's count n, in float64. One more of it multiplies G by 1 + μ/(α + n)."""
    xp, total = device.xp, psi + copies
    weight = counts + device.resident(alpha)
    shape = (*broadcast_shapes(weight.shape[:-1], tau.shape), len(alpha))
    x = device.take(xp.broadcast_to(weight * (1 / total), shape))
    log_g, mean = evidence(device, mode, psi, alpha, x, tau, copies)
    if panel_store(psi, alpha.tobytes(), copies, x.dtype).banded:
        # Bands do not reach a count of 0, whose G and μ are the same for every α.
        absent = evidence(device, mode, psi, UNIT_ALPHA, xp.full((*tau.shape, 1), 1 / total), tau, copies)
        log_g, mean = (xp.where(counts > 0, a, b) if a.size else a for a, b in zip((log_g, mean), absent, strict=True))
    return log_g, mean, weight


def count_evidence(
    device: Device, psi: float, alpha: Floats, counts: Array, copies: int, tau: Array
) -> tuple[Array, Array]:
    """log p(counts | letter)/p(counts), and the share that this likelihood gains with one more of the letter."""
    counts = device.take(counts)
    log_g, gained, weight = _read_counts(device, EVIDENCE + LINEAGES, psi, alpha, counts, copies, tau)
    gained /= weight
    device.xp.copyto(gained, 0, where=counts == copies)
    return log_g, gained


def count_loss(device: Device, psi: float, alpha: Floats, counts: Array, copies: int, tau: Array) -> Array:
    """The share of each letter's likelihood that it loses with one individual fewer."""
    counts = device.take(counts)
    _, lost, weight = _read_counts(device, LINEAGES, psi, alpha, device.xp.maximum(counts - 1, 0), copies, tau)
    lost /= lost + weight
    device.xp.copyto(lost, 0, where=counts == 0)
    return lost


def widen(device: Device, x: Array) -> Array:
    """In float64. A GPU reads subnormal float32 as 0, so those are taken from their bits."""
    wide = device.take(x, np.float64)
    if device.is_gpu and x.dtype == np.float32:
        bits = x.view(np.int32)
        return device.xp.where(wide == 0, (bits & 0x7FFFFF) * 2.0**-149, wide)
    return wide


def log_stationary(device: Device, alpha: Floats, x: Array, logs: bool) -> Array:
    """The log density of Dirichlet(α)."""
    varying = np.flatnonzero(alpha != 1)
    constant = math.lgamma(math.fsum(alpha)) - special.gammaln(alpha).sum()
    if len(varying) == 0:
        return constant
    x = x if len(varying) == len(alpha) else x[..., device.take(varying)]
    with np.errstate(divide="ignore"):
        return constant + (x if logs else device.xp.log(x)) @ device.take(alpha[varying] - 1)


def stationary_score(device: Device, alpha: Floats, x: Array) -> Array:
    power = device.take(alpha - 1)
    with np.errstate(divide="ignore", over="ignore"):
        return power / device.xp.where(power == 0, 1, x)


def from_letters(
    device: Device, psi: float, alpha: Floats, x: Array, tokens: Array, tau: Array, gradient: bool
) -> Array:
    """The log of the density over the stationary one, or its gradient, from vertices."""
    if gradient:
        own = tokens[..., None] == device.xp.arange(len(alpha))
        x = device.xp.maximum(x, LEAST_SHARE)
        return device.xp.where(own, evidence(device, LINEAGES, psi, alpha, x, tau)[1] / x, 0)
    log_g = evidence(device, EVIDENCE, psi, alpha, x, tau)[0]
    return device.xp.take_along_axis(log_g, device.xp.broadcast_to(tokens, x.shape[:-1])[..., None], -1)[..., 0]


def from_points(device: Device, psi: float, alpha: Floats, x: Array, x0: Array, tau: Array, gradient: bool) -> Array:
    """As `from_letters`, from any points. The times are read on the host."""
    x0 = widen(device, x0)
    x0 = x0 / (x0.sum(-1) if device.is_gpu else x0 @ np.ones(len(alpha)))[..., None]  # NumPy sums short rows slowly.
    products = device.take(x * x0)
    values, slopes = device.xp.empty(x.shape[:-1]), device.xp.empty(x.shape if gradient else 0)
    tau = device.host(tau)
    capped = np.minimum(tau, horizon(psi, alpha.min()))
    times, slots = np.unique(capped, return_inverse=True)
    cells = (products.reshape(-1), *flatten(device, slots.reshape(tau.shape).astype(np.int64), values.shape))

    room = LETTERS + (2 * SPECTRUM * len(alpha) if gradient else 0)
    workspaces = max(min(values.size, WORKSPACE // room, WORKSPACE if device.is_gpu else 4 * get_threads()), 1)
    cost, work = 100 * len(alpha), device.xp.empty(workspaces * room)
    share = max(min(-(-values.size // workspaces), LONGEST_TASK // cost), 1)
    for batch in weights(psi, times, int(np.count_nonzero(alpha < 1))):
        tables = (batch.first, *map(device.take, (batch.offsets, batch.log_laws, batch.ratios)))
        args = (share, room, psi, device.resident(alpha), *cells, *tables, work, values.reshape(-1), slopes.reshape(-1))
        for first in range(0, values.size, workspaces * share):
            device.run(interior_density, workspaces, (first, *args), cost * share, GRADIENT=gradient)
    faded = device.take(np.exp(-psi / 2 * (tau - capped)))
    return slopes * x0 * faded[..., None] if gradient else values * faded


def log_density(
    model: NeutralModel, device: Device, x: Array, starts: Array, tau: Array, logs: bool, gradient: bool
) -> Array:
    """The log transition density, or its gradient in x, from letters or points. `x` has the whole leading shape."""
    psi, alpha, given, x = model.psi, model.alpha, x, widen(device, x)
    if model.least_alpha < 1 and not (finite := (x > (-np.inf if logs else 0)) | device.take(alpha >= 1)).all():
        rule = "be above 0 where alpha < 1, or the density is infinite (use log=True and log_input=True)"
        raise inputs.refuse("x", rule, given, finite)
    linear = device.xp.exp(x) if logs else x
    if starts.dtype.kind == "i":
        ratio = from_letters(device, psi, alpha, linear, starts, tau, gradient)
    else:
        ratio = from_points(device, psi, alpha, linear, starts, tau, gradient)
    return ratio + (stationary_score(device, alpha, linear) if gradient else log_stationary(device, alpha, x, logs))
