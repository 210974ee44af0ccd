import mpmath
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.spatial.distance import pdist

from wfverify import Discrete, Gaussian, MutationOnly, rates

CYCLE = np.array([[-1.0, 1, 0], [0, -1, 1], [4, 0, -4]])  # Its eigenvalue -3 is double, with one eigenvector.


def balanced(jumps):
    jumps = jumps * (1 - np.eye(len(jumps)))
    return jumps - np.diag(jumps.sum(axis=1))


@pytest.mark.parametrize("tau", [1e-9, 1e-3, 0.7, 30.0])
@pytest.mark.parametrize(
    "matrix",
    [CYCLE, rates.absorbing(3), balanced(np.eye(9, k=1) + 0.01 * np.eye(9, k=-1))],
    ids=["cycle", "mask", "ladder"],
)
def test_every_transition_probability_has_its_digits(matrix, tau):
    with mpmath.workdps(150):
        truth = np.array(mpmath.expm(mpmath.matrix(matrix.tolist()) * tau).tolist(), dtype=float)
    np.testing.assert_allclose(Discrete(matrix).transition_matrix(tau), truth, rtol=1e-11)


def test_states_a_hundred_jumps_apart():
    found = Discrete(balanced(np.roll(np.eye(200), 1, axis=1))).transition_matrix(1.0)[0, 100]
    assert found == pytest.approx(float(mpmath.exp(-1) / mpmath.factorial(100)), rel=1e-10, abs=0)


@pytest.mark.parametrize("kind", ["uniform", "absorbing", "dense"])
def test_1024_letters(kind):
    rng = np.random.default_rng(0)
    matrix = balanced(rng.random((1024, 1024)) / 512) if kind == "dense" else getattr(rates, kind)(1024)
    process, tokens, logits = Discrete(matrix), rng.integers(1024, size=30), rng.normal(size=(30, 1024))
    assert process.letters == 1024
    state = process.noise(tokens, 0.8, rng=0)
    transition = expm(0.8 * matrix)[:1024]
    predicted = np.exp(logits) @ transition
    expected = matrix[:, state].T.clip(0) * predicted / predicted[np.arange(30), state, None]
    np.testing.assert_allclose(process.reverse_rates(logits, state, 0.8), expected, rtol=1e-9)
    assert np.isfinite(process.loss_rate(logits, tokens, state, 0.8)).all()


def test_too_many_whole_matrices_are_refused_at_once():
    process = Discrete(balanced(np.random.default_rng(0).random((1024, 1024))))
    with pytest.raises(ValueError, match="at most 256 times"):
        process.noise(np.zeros(300, int), np.ones(300))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (CYCLE.T, "looks transposed"),
        (rates.blosum62().T, "looks transposed"),
        (rates.absorbing(3).T, "looks transposed"),
        (np.full((3, 3), 1 / 3), "subtract the identity"),
        (-CYCLE, r"not be negative off its diagonal; entry \[0, 1\]"),
        (CYCLE + np.diag([0, 0.5, 0]), "row 1 sums to 0.5"),
        (CYCLE * np.nan, "finite"),
        (CYCLE[:2], "square"),
        ([[-1, 1], [1]], "rate_matrix must be an array of numbers"),
        (np.zeros((1026, 1026)), "1024 letters and a mask at most"),
    ],
)
def test_invalid_matrices_are_explained(matrix, message):
    with pytest.raises(ValueError, match=message):
        Discrete(matrix)


@pytest.mark.parametrize("copies", [0, 2.5, 10**9 + 1])
def test_invalid_copies(copies):
    with pytest.raises(ValueError, match="copies must be an integer"):
        MutationOnly(CYCLE, copies)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(CYCLE, "not reversible"), (rates.absorbing(4), "as from a mask"), (np.zeros((3, 3)), "cannot be reached")],
)
def test_matrices_with_no_gaussian_limit(matrix, message):
    with pytest.raises(ValueError, match=message):
        Gaussian.limit_of(matrix)


def test_a_mask_is_a_state_and_not_a_letter():
    masking = Discrete(rates.absorbing(4))
    assert (masking.letters, masking.states) == (4, 5)
    np.testing.assert_allclose(masking.prior_kl([0, 3], 2.0), np.exp(-2) * np.log(4))
    assert Discrete(rates.absorbing(4), letters=5).letters == 5
    with pytest.raises(ValueError, match="state cannot come from tokens"):
        masking.loss_rate(np.zeros(4), 0, 1, 0.5)


def test_masking_loss_is_a_weighted_cross_entropy_even_where_the_posterior_underflows():
    loss = Discrete(rates.absorbing(2)).loss_rate(np.float32([[0, 1], [0, 500]]), [0, 0], [2, 2], 0.5)
    np.testing.assert_allclose(loss, np.logaddexp(0, [1, 500]) / np.expm1(0.5), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_uniform_rates_imply_a_regular_simplex(dtype):
    embedding = Gaussian.limit_of(rates.uniform(7).astype(dtype)).embedding
    assert embedding.shape == (7, 6)
    np.testing.assert_allclose(pdist(embedding), np.sqrt(14), rtol=1e-6)


def test_blosum62_is_reversible_and_sorts_residues_by_hydrophobicity():
    line = dict(zip(rates.AMINO_ACIDS, rates.slow_modes(rates.blosum62()).embedding[:, 0], strict=True))
    assert all(line[oily] * line[polar] < 0 for oily in "ILVFM" for polar in "DEKNG")


def test_letters_that_share_an_embedding_do_not_shrink_the_time_range():
    assert Gaussian([[1.0], [1.0], [-1.0]]).time_range == Gaussian([[1.0], [-1.0]]).time_range


@pytest.mark.parametrize("embedding", [[1.0, 2.0], [[1.0], [1.0]], [[np.inf], [0.0]]])
def test_invalid_embeddings(embedding):
    with pytest.raises(ValueError, match="embedding"):
        Gaussian(embedding)
