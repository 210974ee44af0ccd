"""`wfverify bench`: time the cases on this machine, or a user's sampler beside ours."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

from wfverify.commands.options import read_numbers, read_point

if TYPE_CHECKING:
    from wfverify.bench.case import TimedCase
    from wfverify.truth.laws import Diffusion

MOST_POINTS = 10**9
_YOURS = "For your own sampler"


def bench(
    function: Annotated[
        str | None,
        typer.Argument(metavar="MODULE:FUNCTION", help="Time this draw(x0, tau, size, seed) beside ours instead."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for timings.json and index.html.")] = Path("out/bench"),
    device: Annotated[Literal["cpu", "gpu"], typer.Option(help="gpu is CuPy's current GPU.")] = "cpu",
    label: Annotated[str | None, typer.Option(help="Names this run in reports.", show_default="the hardware")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Time only this case, group or pattern. May be repeated.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Add the slow cases and the whole sweeps.")] = False,
    list_cases: Annotated[bool, typer.Option("--list", help="List the cases, and time none.")] = False,
    psi: Annotated[float | None, typer.Option(help="ψ.", show_default="4", rich_help_panel=_YOURS)] = None,
    pi: Annotated[str | None, typer.Option(help="π.", show_default="uniform", rich_help_panel=_YOURS)] = None,
    x0: Annotated[str | None, typer.Option(help="The start.", show_default="letter 0", rich_help_panel=_YOURS)] = None,
    tau: Annotated[str | None, typer.Option(help="Times.", show_default="0.01,0.1,1", rich_help_panel=_YOURS)] = None,
    size: Annotated[
        float | None, typer.Option(help="Points a call.", show_default="up to 64000", rich_help_panel=_YOURS)
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Allowed distance between CDFs.", show_default="0", rich_help_panel=_YOURS)
    ] = None,
) -> None:
    """Time the samplers, evidence and losses beside NumPy, PyTorch and CuPy. Exit with 1 if a timed call is wrong."""
    from wfverify.bench.cases import all_cases, select
    from wfverify.bench.runner import run_cases
    from wfverify.report.publish import publish
    from wfverify.report.stored import prepare_out
    from wfverify.runner.progress import with_progress

    options = {"psi": psi, "pi": pi, "x0": x0, "tau": tau, "size": size, "tolerance": tolerance}
    given = {name: value for name, value in options.items() if value is not None}
    if function is None and given:
        first = next(iter(given))
        raise ValueError(f"--{first} is for your own sampler: name it as module:function, or choose with --only")
    cases = all_cases(device) if function is None else _function_cases(function, device, given)
    cases = select(cases, only or (), full)
    if list_cases:
        typer.echo("\n".join(case.name for case in cases))
        return
    prepare_out(out, "timings.json")
    raise typer.Exit(publish(run_cases(cases, device, label, with_progress), out))


def _function_cases(target: str, device: Literal["cpu", "gpu"], given: dict[str, Any]) -> "list[TimedCase]":
    from wfverify.bench.functions import function_cases
    from wfverify.checks.functions import check_depth
    from wfverify.checks.sweep_cases import diffusion_cases
    from wfverify.subjects.functions import load_function

    size, tolerance = given.get("size"), given.get("tolerance", 0.0)
    if ":" not in target:
        raise ValueError(f"{target!r} is not a module:function; to choose cases by name, use --only")
    if size is not None and not (1 <= size <= MOST_POINTS and size.is_integer()):
        raise ValueError(f"--size must be a whole number from 1 to {MOST_POINTS:.0e}, got {size:g}")
    check_depth(1, tolerance)
    pi, x0 = (read_point(name, given.get(name), None) for name in ("pi", "x0"))
    letters, taus = len(pi or x0 or range(4)), read_numbers("tau", given.get("tau")) or (0.01, 0.1, 1)
    laws = diffusion_cases(given.get("psi", 4.0), pi or [1 / letters] * letters, x0 or [1] + [0] * (letters - 1), taus)
    draw, points = load_function(target), int(size) if size else None
    return [case for law in laws for case in function_cases(draw, cast("Diffusion", law), points, tolerance, device)]
