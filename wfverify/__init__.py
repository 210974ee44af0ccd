"""Exact Wright–Fisher diffusion, and the checks that show whether a sampler is right."""

from . import rates
from .backends.threads import get_threads, set_threads
from .elbo import compare_predictors, negative_elbo
from .generation import generate
from .markov import MarkovChain
from .processes.discrete import Discrete
from .processes.gaussian import Gaussian
from .processes.moran import Moran
from .processes.mutation_only import MutationOnly
from .processes.wright_fisher import WrightFisher

__all__ = [
    "Discrete",
    "Gaussian",
    "MarkovChain",
    "Moran",
    "MutationOnly",
    "WrightFisher",
    "compare_predictors",
    "generate",
    "get_threads",
    "negative_elbo",
    "rates",
    "set_threads",
]
