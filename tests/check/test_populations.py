"""Samples, selection, epochs and paths, as a population geneticist's simulator gives them."""

import shlex
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from scipy import linalg, stats
from typer.testing import CliRunner

from wfverify import WrightFisher
from wfverify.checks.sweep_cases import diffusion_cases, population_cases
from wfverify.cli import app
from wfverify.testing import assert_sampler


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(table, arguments):
    np.savetxt("draws.csv", table, fmt="%.10g", delimiter=",")
    return CliRunner().invoke(app, ["check", "draws.csv", *shlex.split(arguments)], catch_exceptions=False)


def simulate(x0, sizes, paths=20_000, genotypes=None, mutation=0.0, pi=0.5, seed=0):
    """Counts of shape (paths, generations, letters)."""
    rng, x, counts = np.random.default_rng(seed), np.tile(x0, (paths, 1)), []
    for size in sizes:
        weighted = x if genotypes is None else x * (x @ genotypes)
        chances = (1 - mutation) * weighted / weighted.sum(axis=1, keepdims=True) + mutation * np.asarray(pi)
        counts.append(rng.multinomial(size, chances))
        x = counts[-1] / size
    return np.stack(counts, axis=1)


def haploid(*fitness):
    return np.outer(fitness, fitness)


def test_the_chain_is_the_product_of_its_transition_matrices():
    (law,) = population_cases(
        600, 70, 1e-3, [0.3, 0.7], [0.2, 0.8], fitness=[1, 1.05, 0.9], epochs=[(30, 40), (35, 700)]
    )

    @cache
    def matrix(parents, size):
        x = np.arange(parents + 1) / parents
        favoured = (x * x + 1.05 * x * (1 - x)) / (x * x + 2.1 * x * (1 - x) + 0.9 * (1 - x) ** 2)
        return stats.binom.pmf(np.arange(size + 1), size, (0.999 * favoured + 3e-4)[:, None])

    truth = np.eye(601)[120]
    for size in [600] * 30 + [40] * 5 + [700] * 35:
        truth = truth @ matrix(len(truth) - 1, size)
    edges = (np.arange(701) + 0.5) / 700
    np.testing.assert_allclose(law.cdf([0], edges), truth.cumsum(), rtol=0, atol=1e-12)
    np.testing.assert_allclose(law.cdf([1], edges), truth[::-1].cumsum(), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("generations", "mutation", "start", "options"),
    [
        (3, 0, 1, {}),
        (30, 1e-2, 1, {}),
        (400, 1e-5, 0, {}),
        (1500, 2e-5, 1, {"fitness": [1.004, 1.008, 1]}),
        (500, 2e-5, 50, {"fitness": [1.01, 1], "epochs": [(100, 200), (140, 3000)]}),
    ],
)
def test_the_diffusion_stands_in_for_the_chain_as_closely_as_it_says(generations, mutation, start, options):
    (exact,) = population_cases(3000, generations, mutation, [0.3, 0.7], [start, 3000 - start], **options)
    limit, edges = replace(exact, largest_exact=10), exact.edges([0])
    assert (exact.route, limit.route) == ("chain", "diffusion")
    truth = exact.cdf([0], edges)
    assert (limit.cdf([0], edges - limit.position_error) - limit.rounding <= truth).all()
    assert (limit.cdf([0], edges + limit.position_error) + limit.rounding >= truth).all()


def test_a_sample_of_the_chain_is_a_hypergeometric_mixture():
    (law,) = population_cases(90, 20, 0.01, [0.3, 0.7], [0.2, 0.8], sample_size=25)
    pmf = np.diff(law.whole.cdf([0], (np.arange(91) + 0.5) / 90), prepend=0)
    truth = stats.hypergeom.cdf(np.arange(26)[:, None], 90, np.arange(91), 25) @ pmf
    np.testing.assert_allclose(law.cdf([0], (np.arange(26) + 0.5) / 25), truth, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("psi", "tau", "size"), [(0, 0.5, 10), (0.01, 2, 50), (4, 0.002, 50), (300, 0.01, 400)])
def test_a_sample_of_the_diffusion_is_a_moran_chain(psi, tau, size):
    (law,) = diffusion_cases(psi, [0.3, 0.7], [0.2, 0.8], tau, sample_size=size)
    k = np.arange(size + 1)
    up, down = (size - k) * (k + 0.3 * psi) / 2, k * (size - k + 0.7 * psi) / 2
    rates = np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)
    truth = (stats.binom.pmf(k, size, 0.2) @ linalg.expm(tau * rates)).cumsum()
    np.testing.assert_allclose(law.cdf([0], (k + 0.5) / size), truth, rtol=0, atol=law.rounding)


@pytest.mark.parametrize("form", ["counts", "frequencies", "both counts"])
@pytest.mark.usefixtures("blank_figures")
def test_a_sample_passes_once_stated_and_is_suggested_until_then(form):
    whole = simulate([0.5, 0.5], [200] * 40, 5000)[:, -1]
    counts = np.random.default_rng(1).hypergeometric(*whole.T, 50)
    table = {"counts": counts, "frequencies": counts / 50, "both counts": np.stack([counts, 50 - counts], 1)}[form]
    unstated = check(table, "--x0 0.5 --copies 200 --generations 40")
    assert unstated.exit_code == (2 if form == "both counts" else 1)
    assert "--sample-size" in unstated.output
    assert check(table, "--x0 0.5 --copies 200 --generations 40 --sample-size 50").exit_code == 0
    assert check(table, "--x0 0.5 --copies 200 --generations 80 --sample-size 50").exit_code == 1


def test_selection_passes_once_stated_and_is_named_until_then():
    counts = simulate([0.3, 0.7], [500] * 60, genotypes=haploid(1.004, 1))[:, -1]
    setting = "--x0 0.3 --copies 500 --generations 60"
    assert check(counts, f"{setting} --fitness 1.004,1").exit_code == 0
    assert (
        "selection that was not stated: letter 0 has a relative fitness of about 1.00" in check(counts, setting).stdout
    )
    assert "other selection than was stated" in check(counts, f"{setting} --fitness 1.008,1").stdout


def test_dominance():
    counts = simulate([0.2, 0.8], [100] * 30, genotypes=np.array([[1.1, 1], [1, 1]]))[:, -1, 0]
    assert check(counts, "--x0 0.2 --copies 100 --generations 30 --fitness 1.1,1,1").exit_code == 0
    assert check(counts, "--x0 0.2 --copies 100 --generations 30 --fitness 1.1,1.05,1").exit_code == 1
    assert "about 1.1 in homozygotes" in check(counts, "--x0 0.2 --copies 100 --generations 30").stdout


def test_three_fitnesses_are_held_to_a_simulation_and_say_so():
    counts = simulate([0.2, 0.3, 0.5], [40] * 4, genotypes=haploid(1.1, 1, 0.9))[:, -1]
    outcome = check(counts, "--x0 0.2,0.3,0.5 --copies 40 --generations 4 --fitness 1.1,1,0.9")
    assert outcome.exit_code == 0
    assert "simulated paths stand in" in outcome.stdout
    assert check(counts, "--x0 0.2,0.3,0.5 --copies 40 --generations 4 --fitness 1.1,0.9,1").exit_code == 1


@pytest.mark.parametrize("sigma", [[3, 0], [3, 0, 0], [3, 1, 0]])
def test_selection_in_the_diffusion(sigma):
    wf, x0 = WrightFisher(1, np.full(len(sigma), 1 / len(sigma))), np.full(len(sigma), 1 / len(sigma))

    def draw(x0, tau, size, seed):
        """Many copies for many generations are near enough to the diffusion for this many draws."""
        genotypes = haploid(*np.exp(np.divide(sigma, 1000)))
        counts = simulate(x0, [1000] * 100, size, genotypes, 1 / 2000, wf.pi, seed)[:, -1]
        return counts / 1000

    options = {"x0": x0, "tau": 0.1, "draws": 4000, "tolerance": 0.005}
    assert_sampler(draw, wf, selection=sigma, **options)
    with pytest.raises(AssertionError):
        assert_sampler(draw, wf, selection=np.negative(sigma), **options)


def test_the_error_in_a_moment_that_a_pass_names_is_caught():
    wf, options = WrightFisher(1, [0.3, 0.3, 0.4]), {"x0": [0.3, 0.3, 0.4], "tau": 0.1, "selection": [1, 0.5, 0]}
    points = wf.sample(options["x0"], 0.1, 20_000, selection=options["selection"], rng=0)

    def draw(x0, tau, size, seed, shift=0):
        x = np.random.default_rng(seed).choice(points, size, replace=False)
        return x + shift / (1 - x[:, 0].mean()) * (np.eye(3)[0] - x)

    (finding,) = assert_sampler(draw, wf, draws=2000, **options)
    with pytest.raises(AssertionError, match="the mean of x"):
        assert_sampler(partial(draw, shift=finding.outcome.smallest_fault), wf, draws=2000, **options)


def test_unstated_selection_in_the_diffusion_is_named():
    draws = WrightFisher(1, [0.5, 0.5]).sample([0.3, 0.7], 0.3, 20_000, selection=[2, 0], rng=0)
    setting = "--x0 0.3 --tau 0.3 --psi 1 --pi uniform:2"
    assert check(draws, f"{setting} --selection 2,0").exit_code == 0
    assert "selection that was not stated: letter 0 has σ of about 2" in check(draws, setting).stdout


def test_a_bottleneck():
    counts = simulate([0.3, 0.7], [200] * 10 + [20] * 5 + [300] * 10)[:, -1]
    assert check(counts, "--x0 0.3 --copies 200 --generations 25 --epochs 10:20,15:300").exit_code == 0
    assert check(counts, "--x0 0.3 --copies 200 --generations 25 --epochs 10:20,17:300").exit_code == 1


@pytest.mark.parametrize(("copies", "words"), [(20_000, "PASS"), (10**6, "the diffusion stands in for the chain")])
def test_large_populations(copies, words):
    counts = simulate([0.001, 0.999], [copies] * 40)[:, -1, 0]
    outcome = check(counts, f"--x0 0.001 --copies {copies} --generations 40")
    assert (outcome.exit_code, words in outcome.stdout) == (0, True)


def test_paths_pass_but_not_with_their_times_shuffled_between_rows():
    paths = simulate([0.3, 0.7], [100] * 10 + [60] * 10, genotypes=haploid(1.02, 1))[:, [4, 9, 19], 0]
    setting = "--x0 0.3 --copies 100 --generations 5,10,20 --fitness 1.02,1 --epochs 10:60"
    assert check(paths, setting).exit_code == 0
    shuffled = check(np.random.default_rng(0).permuted(paths, axis=0), setting)
    assert shuffled.exit_code == 1
    assert "FAIL  Each step of a path" in shuffled.stdout


@pytest.mark.parametrize("form", ["counts", "frequencies", "float32"])
def test_a_new_mutation(form):
    counts = simulate([0.001, 0.999], [1000] * 300, 5000)[:, -1, 0]
    table = {"counts": counts, "frequencies": counts / 1000, "float32": np.float32(counts / 1000)}[form]
    assert (counts == 0).mean() > 0.99
    assert check(table, "--x0 0.001 --copies 1000 --generations 300").exit_code == 0
    assert check(table, "--x0 0.02 --copies 1000 --generations 300").exit_code == 1


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_function_whose_first_draws_have_all_lost_the_mutation(scale):
    def draw(x0, generations, size, seed):
        counts = simulate(x0, [1000] * generations, size, seed=seed)[:, -1, 0]
        return counts / scale if size > 250 else 0.0 * counts

    assert_sampler(draw, WrightFisher(0, [0.5, 0.5]), x0=[1, 999], copies=1000, generations=50, draws=2000)


def test_a_sweep_in_a_large_population():
    counts = simulate([0.05, 0.95], [30_000] * 400, 2000, haploid(1.01, 1))[:, -1, 0]
    outcome = check(counts, "--x0 0.05 --copies 30000 --generations 400 --fitness 1.01,1")
    assert (outcome.exit_code, "stand" in outcome.stdout) == (0, False)


@pytest.mark.parametrize(
    ("header", "other", "words"),
    [("size,freq", 301, "column 1 ('size') and column 2 ('freq')"), ("", np.nan, "column 1 and column 2")],
)
def test_a_file_that_may_have_been_misread_is_bad_input(header, other, words):
    np.savetxt("log.csv", [[other, 0.25], [other, 0.5]] * 50, delimiter=",", header=header, comments="")
    outcome = CliRunner().invoke(app, shlex.split("check log.csv --x0 0.5 --copies 100 --generations 300"))
    assert (outcome.exit_code, words in outcome.stderr) == (2, True)


@cache
def long_paths():
    return np.hstack([np.full((1000, 1), 0.5), simulate([0.5, 0.5], [200] * 30, 1000)[..., 0] / 200])


LONG_PATHS = "--x0 0.5 --copies 200 --generations 0..30"


@pytest.mark.usefixtures("blank_figures")
def test_a_thousand_right_paths_pass():
    assert check(long_paths(), LONG_PATHS).exit_code == 0


@pytest.mark.parametrize("generation", [3, 16, 29])
@pytest.mark.usefixtures("blank_figures")
def test_one_step_that_joins_unrelated_paths_fails(generation):
    paths = long_paths().copy()
    paths[:, generation:] = paths[::-1, generation:]
    outcome = check(paths, LONG_PATHS)
    assert (outcome.exit_code, f"generations = {generation - 1} were" in " ".join(outcome.stdout.split())) == (1, True)


@pytest.mark.parametrize("value", [np.nan, 7.5, -1])
@pytest.mark.parametrize(("rows", "generation", "status"), [(slice(None), 2, 2), (900, 2, 1), (900, 0, 2)])
@pytest.mark.usefixtures("blank_figures")
def test_every_value_of_a_path_is_validated(value, rows, generation, status):
    paths = long_paths().copy()
    paths[rows, generation] = value
    outcome = check(paths, LONG_PATHS)
    assert outcome.exit_code == status
    assert f"column {generation + 1}" in outcome.stderr if status == 2 else "row 901" in outcome.stdout


def test_paths_of_the_diffusion_that_open_with_their_start():
    wf, states = WrightFisher(2, [0.2, 0.3, 0.5]), [np.tile([0.5, 0.25, 0.25], (10_000, 1))]
    for seed, step in enumerate((0.1, 0.2)):
        states.append(wf.sample(states[-1], step, rng=seed))
    setting = "--x0 0.5,0.25,0.25 --psi 2 --pi 0.2,0.3,0.5 --tau 0,0.1,0.3"
    assert check(np.hstack(states), setting).exit_code == 0
    # The first letter's path is whole, and the other two share what it leaves as another path does.
    shares = states[2][::-1, 1:] / (1 - states[2][::-1, :1])
    assert check(np.hstack([*states[:2], states[2][:, :1], shares * (1 - states[2][:, :1])]), setting).exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--copies 10 --generations 5 --sample-size 11", "sample size must be an integer from 1 to 10"),
        ("--copies 10 --generations 5 --fitness 1,2,3,4,5", "2 letters or 3 genotypes"),
        ("--copies 10 --generations 5 --fitness 1,-1", "non-negative"),
        ("--copies 10 --generations 5 --selection 1,0", "takes --fitness"),
        ("--psi 0 --tau 1 --fitness 1,1", "takes --selection"),
        ("--copies 10 --generations 5 --epochs 3:10,2:10", "rise in time"),
        ("--copies 10 --generations 5 --epochs 3", "pairs of a start and a size"),
        ("--copies 1000000 --generations 90000 --fitness 1.1,1", "generations × √copies is at most"),
        ("--copies 10 --generations 9000 --fitness 1.1,1,1 --x0 3,3,4", "must be simulated"),
        ("--psi 1 --tau 1 --pi uniform:x", "uniform:C"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    outcome = check([[3, 3, 4] if "3,3,4" in arguments else 0.5] * 10, f"--x0 0.5 {arguments}")
    assert outcome.exit_code == 2
    assert cause in outcome.stderr
