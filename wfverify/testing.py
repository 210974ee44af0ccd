"""One-line assertions for a user's own tests, and Hypothesis strategies (extra `testing`).

Each assertion runs what `wfverify check` runs, and returns the findings if all of them hold.
"""

from collections.abc import Callable
from typing import Any

from wfverify import WrightFisher
from wfverify.audit import cases, samplers, values
from wfverify.audit.repeating import Repeat
from wfverify.processes.protocol import Process
from wfverify.report import wording
from wfverify.results import Finding

STRATEGIES = ("mutation_rates", "simplex_points", "times", "wright_fishers")
_FAILURES_SHOWN = 4


def __getattr__(name: str) -> Any:
    """The strategies load on first use, so that the assertions do not need Hypothesis."""
    if name not in STRATEGIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from wfverify.audit import strategies

    return getattr(strategies, name)


def assert_sampler(
    draw: Callable[..., Any],
    wf: WrightFisher,
    *,
    starts: str = "all",
    x0: Any = None,
    tau: Any = None,
    draws: int = samplers.DRAWS,
    tolerance: float = 0.0,
    seed: int = 0,
    copies: int | None = None,
    generations: Any = None,
) -> list[Finding]:
    """Assert that `draw(x0, tau, size, seed)` gives independent draws of `wf`, at every start and time.

    With `copies`, the law is the finite chain whose mutation probability is ψ / (2 · copies), and `draw` is given a
    number of generations in place of τ.
    """
    __tracebackhide__ = True
    chosen = starts if x0 is None else x0
    if copies is None and generations is None:
        grid = cases.diffusion_cases(wf.psi, wf.pi, chosen, tau)
    elif copies and tau is None:
        grid = cases.population_cases(copies, generations, wf.psi / (2 * copies), wf.pi, chosen)
    else:
        raise ValueError("give tau for the diffusion, or copies and generations for a finite population")
    repeat = _repeat(draw, draws=draws, tolerance=tolerance or None, seed=seed or None)
    findings = samplers.check_sampler(draw, grid, repeat, draws=draws, tolerance=tolerance, seed=seed)
    if len(findings) > 1:
        findings[0].command = ""  # The starts of a sweep given here may have no spelling on the command line.
    return _require(findings)


def assert_evidence(
    evidence: Callable[..., Any], wf: WrightFisher, *, tau: Any = None, tolerance: float | None = None
) -> list[Finding]:
    """Assert that `evidence(x, tau)` is `wf.log_evidence(x, tau)`, up to a constant in each row."""
    __tracebackhide__ = True
    return _assert_values(evidence, wf, "evidence", tau, tolerance)


def assert_score(
    score: Callable[..., Any], wf: WrightFisher, *, tau: Any = None, tolerance: float | None = None
) -> list[Finding]:
    """Assert that `score(x, x0, tau)` is `wf.score(x, x0, tau)`, up to a constant in each row."""
    __tracebackhide__ = True
    return _assert_values(score, wf, "score", tau, tolerance)


def assert_loss(
    loss: Callable[..., Any], process: Process, *, tau: Any = None, tolerance: float | None = None
) -> list[Finding]:
    """Assert that `loss(logits, tokens, state, tau)` is `process.loss_rate` of the same, for any of the processes."""
    __tracebackhide__ = True
    return _assert_values(loss, process, "loss", tau, tolerance)


def _assert_values(
    function: Callable[..., Any], process: Process, kind: str, tau: Any, tolerance: float | None
) -> list[Finding]:
    __tracebackhide__ = True
    repeat = Repeat(None)
    if isinstance(process, WrightFisher):
        repeat = _repeat(function, kind=kind, psi=process.psi, pi=process.pi, tau=tau, tolerance=tolerance)
    return _require(values.check_values(function, process, kind, repeat, tau=tau, tolerance=tolerance))


def _repeat(function: Callable[..., Any], **options: Any) -> Repeat:
    """Only a function at the top of a module has a name that the command line could load."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    return Repeat(f"{module}:{name}" if name.isidentifier() and module != "__main__" else None, options)


def _require(findings: list[Finding]) -> list[Finding]:
    __tracebackhide__ = True
    failures = sorted((finding for finding in findings if not finding.passed), key=wording.severity, reverse=True)
    if not failures:
        return findings
    lines = []
    for finding in failures[:_FAILURES_SHOWN]:
        lines.append(f"{finding.name}: {wording.summary(finding)}")
        if finding.command:
            lines.append(f"    Repeat: {finding.command}")
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f"… and {len(failures) - _FAILURES_SHOWN} more")
    raise AssertionError("\n".join(lines))
