"""No truth reads what the fast code derives, so a mistake made there cannot cancel."""

from types import SimpleNamespace

import numpy as np
import pytest

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates, reference
from wfverify.reference.parameters import Parameters
from wfverify.testing import assert_process
from wfverify.truth.nodes import nodes_of
from wfverify.truth.process_laws import true_law

CYCLE = np.array([[-1.0, 1, 0], [0, -2, 2], [3, 0, -3]])
PROCESSES = [
    Discrete(rates.uniform(3)),
    Discrete(rates.absorbing(3)),
    Discrete(CYCLE, letters=2),
    MutationOnly(CYCLE, 3),
    Gaussian([[-1.0], [2.0]]),
    Moran(2.0, [0.25, 0.75], 4),
    WrightFisher(2.0, [0.25, 0.75]),
]


@pytest.mark.parametrize("process", PROCESSES, ids=repr)
def test_truths_need_nothing_but_the_arguments(process):
    bare = type(type(process).__name__, (), {"given": process.given})()
    state = process.noise(np.array([1]), 0.5, rng=0)
    expected = np.exp(process.log_evidence(state, 0.5))
    for logs in (true_law(bare).log_evidence(state, 0.5), reference.twin_of(bare).log_evidence(state, 0.5)):
        found = np.exp(logs.astype(float))
        np.testing.assert_allclose(found / found.sum(), expected / expected.sum(), rtol=1e-6)
    np.testing.assert_allclose(nodes_of(bare, 0.5).probabilities.sum(axis=1), np.ones(process.letters))


@pytest.mark.parametrize(
    "matrix",
    [rates.absorbing(2), rates.absorbing(2000), rates.uniform(2000), rates.blosum62(), CYCLE],
)
def test_both_routes_find_the_same_letters_and_arrivals(matrix):
    process = Discrete(matrix)
    given = Parameters.of(process)
    assert (given.letters, given.states) == (process.letters, process.states)
    np.testing.assert_equal(given.arrivals, process.arrivals)


def test_a_process_that_doubles_its_rates_fails_against_its_own_arguments():
    doubled = Discrete(2 * rates.uniform(4))
    doubled.given = Discrete(rates.uniform(4)).given
    with pytest.raises(AssertionError):
        assert_process(SimpleNamespace(noise=doubled.noise), doubled, tau=[0.7])
