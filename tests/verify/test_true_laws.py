"""The float64 laws that subjects are held to, against arbitrary precision and against each other."""

import numpy as np
import pytest
from scipy.special import softmax

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates, reference
from wfverify.truth.process_laws import true_law

CHAIN = [[-1, 1, 0, 0], [0.1, -0.4, 0.3, 0], [0, 0.2, -1.1, 0.9], [0, 0, 2, -2]]
PROCESSES = [
    Discrete(rates.absorbing(3)),
    Discrete(rates.towards([0.2, 0.3, 0.5])),
    Discrete(CHAIN),
    MutationOnly(CHAIN, 1000),
    MutationOnly(rates.absorbing(3), 4),
    Gaussian([[0, 1], [2, 0.5], [3, 3]]),
    Moran(2.0, [0.1, 0.2, 0.7], 6),
    WrightFisher(0.5, [0.1, 0.2, 0.7]),
    WrightFisher(300.0, [0.01, 0.29, 0.7]),
]


@pytest.mark.parametrize("tau", [0.02, 0.7])
@pytest.mark.parametrize("process", PROCESSES, ids=repr)
def test_evidence_and_loss_agree_with_the_twins(process, tau):
    law, twin, rng = true_law(process), reference.twin_of(process), np.random.default_rng(0)
    tokens = np.arange(3)
    states = law.extreme_states(rng, tokens, 3.0)
    evidence, true = law.log_evidence(states, tau), twin.log_evidence(states, tau).astype(float)
    tokens = np.where(evidence[tokens, tokens] > -np.inf, tokens, evidence.argmax(axis=1))
    evidence, true = (values - values.max(axis=1, keepdims=True) for values in (evidence, true))
    np.testing.assert_allclose(evidence, true, rtol=1e-10, atol=1e-10)
    logits = rng.standard_normal(evidence.shape) - evidence.clip(min=-20)
    loss = twin.loss_rate(logits, tokens, states, tau).astype(float)
    np.testing.assert_allclose(law.loss(tokens, states, tau)(logits), loss, rtol=1e-9, atol=1e-12)


def test_density_and_score_from_letters_agree_with_the_reference():
    wf = PROCESSES[-2]
    x, starts = np.array([[0.2, 0.3, 0.5], [1e-6, 0.9, 0.099999]]), np.eye(3)[[0, 1]]
    for name in ("logpdf", "score"):
        true = getattr(reference, name)(x, starts, 0.01, psi=wf.psi, pi=wf.pi).astype(float)
        np.testing.assert_allclose(getattr(true_law(wf), name)(x, starts, 0.01), true, rtol=1e-10)


def test_the_exact_step_back_has_the_reverse_rates_in_the_limit():
    law, states, posterior = true_law(Discrete(CHAIN)), np.arange(4), softmax(np.eye(4)[::-1], axis=1)
    chances = law.step_back(posterior, states, 0.5, 0.5 - 1e-7)
    ((_, jump_rates),) = law.jumps(states, 0.5)(posterior)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances * (1 - np.eye(4)) / 1e-7, jump_rates, rtol=1e-5, atol=1e-4)
