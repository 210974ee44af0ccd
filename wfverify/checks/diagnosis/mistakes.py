"""Mistakes that code for any process can make, each as the law or the time that it would then follow."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from wfverify.subjects.arrays import rounded
from wfverify.truth.gaussian import GaussianLaw
from wfverify.truth.mutation import CopiesLaw, GeneralRates, ParentIndependent
from wfverify.truth.processes import ProcessLaw
from wfverify.truth.reproduction import MoranLaw, SimplexLaw

Clock = Callable[[float], float]


@dataclass(frozen=True, eq=False)
class _Scheduled(GaussianLaw):
    other: Callable[[float, float], tuple[float, float]]

    def schedule(self, tau: float) -> tuple[float, float]:
        return self.other(*super().schedule(tau))


def other_laws(law: ProcessLaw) -> dict[str, ProcessLaw]:
    laws: dict[str, ProcessLaw] = {}
    if isinstance(law, SimplexLaw | MoranLaw):
        laws["ψ doubled"], laws["ψ halved"] = replace(law, psi=2 * law.psi), replace(law, psi=law.psi / 2)
        if np.ptp(law.pi):
            laws["π taken as uniform"] = replace(law, pi=np.full(law.letters, 1 / law.letters))
    if isinstance(law, GaussianLaw):
        schedules = {
            "the variance used as the standard deviation": lambda signal, variance: (signal, variance**2),
            "the standard deviation used as the variance": lambda signal, variance: (signal, variance**0.5),
            "the variance 1 − exp(−τ) in place of 1 − exp(−2τ)": lambda signal, variance: (signal, 1 - signal),
            "an embedding that is not shrunk by exp(−τ)": lambda signal, variance: (1, variance),
        }
        laws |= {cause: _Scheduled(law.embedding, other) for cause, other in schedules.items()}
    if isinstance(law, CopiesLaw):
        states, chain = law.chain.states, law.chain
        if isinstance(chain, GeneralRates):
            jumps = np.maximum(chain.rates.T, 0)
            laws["the rate matrix transposed"] = replace(law, chain=GeneralRates(jumps - np.diag(jumps.sum(axis=1))))
        elif np.ptp(chain.arrivals) and chain.arrivals.all():
            laws["π taken as uniform"] = replace(law, chain=ParentIndependent(np.full(states, chain.fastest / states)))
    return laws


def usual_clocks(first: float) -> dict[str, Clock]:
    """`first` is the time of the batch's first row."""
    return {
        "one τ for the whole batch, the first row's": lambda tau: first,
        "τ rounded to bfloat16": lambda tau: float(rounded(tau, "bfloat16")),
        "τ rounded to float16": lambda tau: float(rounded(tau, "float16")),
    }


def coarse_uniforms(law: ProcessLaw) -> dict[str, Clock]:
    """A letter is redrawn where a uniform number is under its chance, so coarse numbers round that chance up."""
    if not (isinstance(law, CopiesLaw) and isinstance(law.chain, ParentIndependent)):
        return {}

    def clock(tau: float) -> float:
        kept = math.floor(256 * math.exp(-law.relaxation_rate * tau)) / 256
        return -math.log(max(kept, 1e-300)) / law.relaxation_rate

    return {"uniform numbers drawn in bfloat16": clock}


def fitted_clocks(stated: float, found: float, rough: bool = False) -> dict[str, Clock]:
    """The usual ways in which one time turns into another."""
    factor, shift = found / stated, found - stated
    if math.isclose(factor, 1, rel_tol=1e-9):
        return {}
    size = f"about {factor:.{2 if abs(factor - 1) > 0.15 else 3}g}" if rough else f"{factor:.4g}"
    limit, side = (max, "below") if shift > 0 else (min, "above")
    return {
        f"time scaled by {size}": lambda tau: factor * tau,
        f"τ clamped from {side} at {found:.2g}": lambda tau: limit(tau, found),
        f"time shifted by {shift:.2g}, as by a schedule that is one step off": lambda tau: max(tau + shift, tau / 100),
    }


def one_of(causes: Iterable[str]) -> str:
    """Nothing, if so many fit that the evidence cannot have told them apart."""
    found = list(causes)
    return ", or ".join(found) if len(found) <= 2 else ""
