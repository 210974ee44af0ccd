"""The assertion on a sampler of the simplex."""

from collections.abc import Callable, Sequence
from typing import Any

from wfverify import WrightFisher
from wfverify.checks import functions
from wfverify.checks import sweep_cases as cases
from wfverify.hints import Numbers
from wfverify.reference.parameters import Parameters
from wfverify.results import Finding
from wfverify.testing.verdicts import repeat_of, require


def assert_sampler(
    draw: Callable[..., Any],
    wf: WrightFisher,
    *,
    starts: str = "all",
    x0: Numbers | None = None,
    tau: Numbers | None = None,
    draws: int = functions.DRAWS,
    tolerance: float = 0.0,
    seed: int = 0,
    copies: int | None = None,
    generations: Numbers | None = None,
    sample_size: int | None = None,
    fitness: Numbers | None = None,
    selection: Numbers | None = None,
    epochs: Sequence[tuple[float, float]] | None = None,
) -> list[Finding]:
    """Assert that a sampler gives independent draws of `wf`, at every start and time.

    Parameters
    ----------
    draw : callable
        `draw(x0, tau, size, seed)` takes a start of shape (C,), and returns draws of shape (size, C). For two letters,
        the first letter's column is enough.
    wf : WrightFisher
        The process that it should follow.
    starts : {"all", "letters"}
        Every letter, and with "all" points between them too.
    x0 : array_like of shape (C,) or (starts, C), optional
        Only these starts.
    tau : float or array_like, optional
        Only these times. By default seven from 0.001 to 10, and a dense grid over them all.
    draws : int
        For each start and time that is tested in depth.
    tolerance : float
        The allowed distance between CDFs.
    seed : int
        Sets the seeds that `draw` is given.
    copies, generations : int, and int or array_like, optional
        Test against the finite chain whose mutation probability is ψ / (2 · copies). `draw` is then given a number of
        generations in place of τ, and may return counts.
    sample_size : int, optional
        Each draw is a sample of this many copies, taken without replacement.
    fitness : array_like of shape (C,) or (C, C), optional
        The relative fitness of each letter or genotype, in the finite chain.
    selection : array_like of shape (C,) or (C, C), optional
        σ of each letter or genotype in the diffusion, as `WrightFisher.sample` takes it.
    epochs : array_like of shape (epochs, 2), optional
        Pairs (τ, relative size), or with `copies` pairs (generation, copies): the size from then on.

    Returns
    -------
    list of Finding
        One for each start and time, after one named "sweep" if there are several.

    Examples
    --------
    >>> from wfverify import WrightFisher
    >>> wf = WrightFisher(2.0, [0.5, 0.5])
    >>> def draw(x0, tau, size, seed):
    ...     return wf.sample(x0, tau, size, rng=seed)
    >>> assert_sampler(draw, wf, x0=[1, 0], tau=0.5, draws=5000)[0].passed
    True
    """
    __tracebackhide__ = True
    given = Parameters.of(wf)
    chosen, shared = starts if x0 is None else x0, {"epochs": epochs, "sample_size": sample_size}
    if copies is None and generations is None and fitness is None:
        laws = cases.diffusion_cases(given.psi, given.pi, chosen, tau, selection=selection, **shared)
    elif copies and tau is None and selection is None:
        laws = cases.population_cases(
            copies, generations, given.psi / (2 * copies), given.pi, chosen, fitness=fitness, **shared
        )
    else:
        raise ValueError(
            "give tau and selection for the diffusion, or copies, generations and fitness for a finite chain"
        )
    spelled = None if epochs is None else ",".join(f"{start:.12g}:{size:.12g}" for start, size in epochs) or None
    options = {"sample_size": sample_size, "fitness": fitness, "selection": selection, "epochs": spelled}
    repeat = repeat_of(draw, **options, draws=draws, tolerance=tolerance or None, seed=seed or None)
    findings = functions.check_sampler(
        draw,
        laws,
        repeat,
        draws=draws,
        tolerance=tolerance,
        seed=seed,
        starts=starts if x0 is None else None,
        every_time=tau is None,
    )
    if len(findings) > 1:
        findings[0].command = ""  # The starts of a sweep given here may have no spelling on the command line.
    return require(findings)
