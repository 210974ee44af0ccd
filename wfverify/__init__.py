"""Exact Wright–Fisher diffusion, and the checks that show whether a sampler is right."""

from wfverify import rates
from wfverify.backends.device import no_wait
from wfverify.backends.threads import get_threads, set_threads
from wfverify.elbo import compare_predictors, negative_elbo
from wfverify.generation import generate
from wfverify.markov import MarkovChain
from wfverify.predictor import Predictor
from wfverify.processes.discrete import Discrete
from wfverify.processes.gaussian import Gaussian
from wfverify.processes.moran import Moran
from wfverify.processes.mutation_only import MutationOnly
from wfverify.processes.wright_fisher import WrightFisher

__all__ = [
    "Discrete",
    "Gaussian",
    "MarkovChain",
    "Moran",
    "MutationOnly",
    "Predictor",
    "WrightFisher",
    "compare_predictors",
    "generate",
    "get_threads",
    "negative_elbo",
    "no_wait",
    "rates",
    "set_threads",
]
