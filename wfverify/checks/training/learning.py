"""One network learns the source's likelihood in all three limits, whichever it was trained in."""

from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from wfverify import compare_predictors, plots
from wfverify.checks.bounds import student
from wfverify.checks.context import Context, Device, spread
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import NATS
from wfverify.checks.measurements import Estimates, Values
from wfverify.checks.parameters import Draws, Positive
from wfverify.checks.training.models import DEFAULT_STEPS, TrainingSteps, trained
from wfverify.results import Figure, Outcome
from wfverify.train.model import LIMITS, Model, Settings, process_of
from wfverify.train.sequences import SOURCE

REPEATS = 32
CURVE_DRAWS = 2**17


class Gaps(Values):
    """Estimated gaps, which must themselves be within the tolerance: sampling error does not count in their favour."""

    random, level_proven = True, False


def learns_likelihood(
    context: Context,
    *,
    steps: TrainingSteps = DEFAULT_STEPS,
    draws: Draws = 3_000_000,
    tolerance: Positive = 0.003,
) -> Outcome:
    """One network's held-out negative ELBO is close above the exact likelihood, in each of the three limits."""
    run = trained(Settings(steps=steps, seed=context.seed), context.device)
    # Repeats on fresh sequences make the errors cover the luck of the sequences, as well as that of the noise.
    repeats = np.array([_excesses(context, run.model, draws // REPEATS) for _ in range(REPEATS)])
    (gap, plain), (gap_error, plain_error) = repeats.mean(axis=0), repeats.std(axis=0, ddof=1) / REPEATS**0.5
    plain_columns = {"plain difference": plain, "its standard error": plain_error}
    table = plots.table(
        "Negative ELBO above the exact likelihood, in nats a letter",
        "The gap is measured against the exact predictor on the same noisy states. The plain difference from "
        "the likelihood estimates the same number, with more noise.",
        {"limit": LIMITS, "gap": gap, "standard error of the gap": gap_error, **plain_columns},
    )
    listed = ", ".join(f"{limit} {g:.4f} ± {e:.4f}" for limit, g, e in zip(LIMITS, gap, gap_error, strict=True))
    # Inconclusive unless each gap is two standard errors under the tolerance.
    detectable = tolerance + 3 * gap_error if (gap + 2 * gap_error <= tolerance).all() else np.inf
    names, freedom = [f"the gap in the {limit} limit" for limit in LIMITS], REPEATS - 1
    differences = [f"the {limit} negative ELBO less the likelihood" for limit in LIMITS]
    return judge(
        Gaps(gap, -np.inf, 0, name=names, tolerance=tolerance, unit=NATS, detectable=detectable),
        # No network beats the exact predictor.
        Estimates(gap, gap_error, freedom, 0, np.inf, name=names),
        # A wrong loss could cancel in the gap. So the ELBO itself must also lie that far from the likelihood.
        Estimates(plain, np.hypot(plain_error, gap_error), freedom, gap, name=differences),
        significance=context.false_alarm,
        note=f"after {steps:,} steps ({run.seconds:.0f} s), the gaps are {listed}",
        noise=student(freedom, context.false_alarm / (2 * len(LIMITS))) * gap_error.max(),
        draws=len(LIMITS) * draws,
        tables=[table],
        figures=[_learning_curves(context, run.snapshots, min(draws // 8, CURVE_DRAWS), tolerance)],
    )


def _excesses(context: Context, model: Model, draws: int) -> list:
    """Shape (2, limits): the gap, and the negative ELBO less the negative log-likelihood."""
    rows = SOURCE.sample((max(draws // 2 // model.settings.length, 32), model.settings.length), rng=context.rng)
    tokens, truth = torch.from_numpy(rows).to(model.device), SOURCE.negative_log_likelihood(rows)
    processes = [context.under_test(process_of(limit, model.letters)) for limit in LIMITS]
    options: dict = {"rng": context.rng, "passes": 2, "batch": 256}
    found = [compare_predictors(process, model.network, SOURCE.predict, tokens, **options) for process in processes]
    return [[each.gap.mean for each in found], [each.first.mean - truth for each in found]]


def _learning_curves(context: Context, snapshots: list[Model], draws: int, tolerance: float) -> Figure:
    steps, values = [model.step for model in snapshots], [_excesses(context, each, draws)[0] for each in snapshots]
    curves = [plots.curve(limit, steps, y) for limit, y in zip(LIMITS, np.transpose(values), strict=True)]
    curves.append(plots.curve("tolerance", [steps[0], steps[-1]], tolerance, "dashed"))
    caption = "The three gaps differ while the network is imperfect, and should close as it learns."
    return plots.figure("Learning curves", caption, plots.panel("training steps", f"gap, {NATS}", curves, log="xy"))


@spread
def limits_transfer(
    context: Context,
    *,
    steps: TrainingSteps = 1500,
    seeds: Annotated[int, Field(ge=2, le=100)] = 3,
    draws: Draws = 250_000,
    tolerance: Positive = 0.02,
) -> Outcome:
    """A network trained in any one limit, or on their mix, is close to the exact likelihood in all three."""
    mixes, trained_in = [*((limit,) for limit in LIMITS), LIMITS], [*LIMITS, "the mix"]
    first = int(context.rng.integers(2**31))
    runs = [Settings(processes=mix, steps=steps, seed=first + seed) for mix in mixes for seed in range(seeds)]
    found = np.reshape(context.map(partial(_train_and_score, draws, context.device), runs), (len(mixes), seeds, -1))
    means = found.mean(axis=1)
    margins = student(seeds - 1, 0.05) * found.std(axis=1, ddof=1) / seeds**0.5
    cells = np.char.mod("%.4f ± ", means) + np.char.mod("%.4f", margins)
    table = plots.table(
        "Trained in one limit or on the mix, evaluated in each",
        f"The gap above the exact likelihood in nats a letter, after {steps:,} steps: the mean of {seeds} "
        "seeds, with its 95% interval by Student's t. A model that ignores context has 0.22.",
        {"trained in": trained_in, **dict(zip(LIMITS, cells.T, strict=True))},
    )

    def name(mix: int, limit: int) -> str:
        return f"the gap in the {LIMITS[limit]} limit, after training in {trained_in[mix]},"

    return judge(
        Gaps(means, -np.inf, 0, name=name, tolerance=tolerance, unit=NATS, detectable=tolerance + margins),
        significance=context.false_alarm,
        note=f"after training on the mix, the largest gap is {means[-1].max():.4f}",
        noise=margins.max(),
        draws=found.size * draws,
        tables=[table],
    )


def _train_and_score(draws: int, device: Device, settings: Settings) -> list[float]:
    return _excesses(Context("transfer", settings.seed), trained.__wrapped__(settings, device).model, draws)[0]
