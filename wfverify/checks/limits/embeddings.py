"""Claim 3: a rate matrix implies an embedding, and any embedding comes from some rate matrix."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.linalg import eig
from scipy.spatial.distance import pdist

from wfverify import Gaussian, MutationOnly, plots, rates
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Values
from wfverify.checks.parameters import Positive
from wfverify.checks.planted import ScaledEmbedding
from wfverify.results import Outcome

_EXACT: dict[str, Any] = {"tolerance": 1e-9, "scale": 1, "unit": "distance"}


def blosum_embedding(context: Context, *, tau: Positive = 0.5) -> Outcome:
    """BLOSUM62 implies an embedding of the amino acids on a line, which the counts approach very slowly."""
    rate_matrix = rates.blosum62()
    found = context.under_test(Gaussian).limit_of(rate_matrix).embedding

    # By another route: the right eigenvectors of the matrix as it stands, with no use of reversibility.
    values, left, right = eig(rate_matrix, left=True)
    order = np.argsort(-values.real)
    decays, pi = -values.real[order], left[:, order[0]].real / left[:, order[0]].real.sum()
    truth = right.real[:, order] / np.sqrt(pi @ right.real[:, order] ** 2)
    slowest = truth[:, 1:2] * np.sign(found[:, 0] @ truth[:, 1])

    # Many copies hold ζ/2 · exp(-2γτ) nats about the letter in each mode. The Gaussian keeps the slowest alone.
    sizes = 10 ** np.arange(1, 10)
    times = np.log1p(sizes * np.expm1(2 * tau)) / (2 * decays[1])
    held = [
        pi @ MutationOnly(rate_matrix, int(n)).prior_kl(np.arange(len(pi)), t)
        for n, t in zip(sizes, times, strict=True)
    ]
    excess = np.array(held) * 2 * np.expm1(2 * tau) - 1
    predicted = np.exp(-2 * np.outer(times, decays[2:] - decays[1])).sum(axis=1)
    ratios = (excess / predicted)[sizes >= 10**6]

    rank = found[:, 0].argsort().argsort() + 1
    points = plots.curve("amino acids", found[:, 0], rank, "points", point_labels=[*rates.AMINO_ACIDS])
    excesses = [
        plots.curve("MutationOnly", sizes, excess, "points"),
        plots.curve("sum over the faster modes", sizes, predicted, "dashed"),
    ]
    figure = plots.figure(
        "The embedding that BLOSUM62 implies",
        f"Only the slowest mode survives, and it is a line. The next mode decays just {decays[2] / decays[1]:.2f} "
        "times as fast, so at any practical size the counts tell more about the letter than the Gaussian does.",
        plots.panel("embedding", "rank", [points]),
        plots.panel("population ζ", "relative excess of the KL to the prior", excesses, log="xy"),
    )
    outcome = judge(
        Values(found, slowest, name=[f"the embedding of {acid}" for acid in rates.AMINO_ACIDS], **_EXACT),
        Values(ratios, 1, name="the excess KL over what the spectrum predicts", tolerance=0.01, unit=""),
        significance=context.false_alarm,
        note=(
            f"γ₂ = {decays[2] / decays[1]:.3f} γ, and the counts hold {1 + excess[5]:.2f} times the limit's KL "
            f"at ζ = 1e6 and {1 + excess[8]:.2f} times at 1e9"
        ),
        figures=[figure],
    )
    outcome.would_catch = ScaledEmbedding.described(outcome.smallest_fault, np.abs(slowest).max())
    return outcome


def embedding_round_trip(
    context: Context,
    *,
    letters: Annotated[int, Field(ge=3, le=1024)],
    dimensions: Annotated[int, Field(ge=1)],
) -> Outcome:
    """An embedding comes back from its rate matrix up to an affine map, and up to a rotation if it is white."""
    if dimensions >= letters:
        raise ValueError(f"dimensions must be fewer than the {letters} letters; got {dimensions}")
    given = 2 + context.rng.normal(size=(letters, dimensions)) * np.linspace(0.5, 3, dimensions)
    pi = context.rng.dirichlet(np.full(letters, 5.0))
    limit_of = context.under_test(Gaussian).limit_of
    white = limit_of(rates.from_embedding(given, pi)).embedding
    design = np.c_[white, np.ones(letters)]
    fitted = design @ np.linalg.lstsq(design, given)[0]
    # Whitened by a Cholesky factor, the embedding should come back with its distances unchanged.
    centred = given - pi @ given
    truth = np.linalg.solve(np.linalg.cholesky(centred.T * pi @ centred), centred.T).T
    again = limit_of(rates.from_embedding(truth, pi)).embedding
    shown = slice(None, None, max(letters**2 // 400, 1))
    before, after, twice = (pdist(points)[shown] for points in (given, white, again))
    panels = []
    for title, x, y in (("any embedding", before, after), ("a white embedding", after, twice)):
        points = plots.curve("pairs of letters", x, y, "points")
        panels.append(plots.panel("distance between two letters, before", "after", [points], title=title))
    caption = "Slow modes always have mean 0 and covariance I under π, so distances survive only if they started so."
    outcome = judge(
        Values(fitted, given, name="the embedding of letter {}, after the best affine map,".format, **_EXACT),
        Values(pdist(again), pdist(truth), name="a distance between two letters of a white embedding", **_EXACT),
        Values(white.shape[1], dimensions, name="the number of dimensions", unit="", precedence=1),
        significance=context.false_alarm,
        deterministic=False,
        figures=[plots.figure("From an embedding to a rate matrix and back", caption, *panels)],
    )
    outcome.would_catch = ScaledEmbedding.described(outcome.smallest_fault, pdist(truth).max())
    return outcome
