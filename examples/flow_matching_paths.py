"""The uniform mixture path of facebookresearch/flow_matching. Put a checkout on PYTHONPATH; it imports torchdiffeq."""

import numpy as np
import torch
from flow_matching.loss import MixturePathGeneralizedKL
from flow_matching.path import MixtureDiscreteProbPath
from flow_matching.path.scheduler import PolynomialConvexScheduler
from flow_matching.solver import MixtureDiscreteEulerSolver

LETTERS = 8
path = MixtureDiscreteProbPath(PolynomialConvexScheduler(n=1.0))


def schedule(t):
    """Its time runs from noise at 0 to data at 1, and a letter is kept with probability t."""
    return -np.log(t)


def loss(model, tokens):
    t = torch.rand(len(tokens)) * (1 - 1e-3)
    x_t = path.sample(x_0=torch.randint_like(tokens, LETTERS), x_1=tokens, t=t).x_t
    return MixturePathGeneralizedKL(path)(model(x_t, t), tokens, x_t, t)


def sample(model, rows, length, steps):
    solver = MixtureDiscreteEulerSolver(lambda x, t: model(x, t).softmax(dim=-1), path, LETTERS)
    return solver.sample(torch.randint(LETTERS, (rows, length)), step_size=1 / steps)
