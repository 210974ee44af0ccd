"""`wfverify check`: a user's draws or function against the truth."""

import re
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wfverify.commands.options import read_numbers, read_point, whole
from wfverify.commands.progress import with_progress

if TYPE_CHECKING:
    from wfverify.results import Finding

Kind = Literal["sampler", "evidence", "mean-lineages", "logpdf", "score", "loss", "process", "training", "generation"]
_FINITE = "A finite population, in place of --psi and --tau"
_LONGEST_RANGE = 1000
_GENETICS = "Samples, selection and changing size"
_FUNCTIONS = "Functions only"
_KINDS = "With --kind"
_WHOLE = "With --kind training or generation"
_WHOLE_OPTIONS = ("mask-id", "schedule", "returns", "length", "carry-over")


def check(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE|MODULE:FUNCTION",
            help="Draws as .npy, .npz, .safetensors, .pt or delimited text, or a function draw(x0, tau, size, seed).",
        ),
    ],
    psi: Annotated[float | None, typer.Option(help="Mutation rate ψ.")] = None,
    pi: Annotated[
        str | None, typer.Option(help="Stationary frequencies, such as 0.25,0.75, 4/7,3/7 or uniform:31.")
    ] = None,
    x0: Annotated[
        str | None,
        typer.Option(help="The start, such as 1,0,0,0, or letter:7 beside --pi. For two letters, one number will do."),
    ] = None,
    tau: Annotated[str | None, typer.Option(help="The time τ. For a function or paths, a list: 0.01,0.1,1.")] = None,
    draws: Annotated[float | None, typer.Option(help="Draws a case. Default: 500,000, or a whole file.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Allowed distance between CDFs, or allowed error of values.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for results.json, junit.xml and index.html.")] = Path("out/check"),
    kind: Annotated[
        Kind,
        typer.Option(help="What the function computes. For process, it makes a subject.", rich_help_panel=_FUNCTIONS),
    ] = "sampler",
    process: Annotated[
        str | None,
        typer.Option(
            help="""Any process, in place of --psi and --pi: 'kind="discrete", rates="absorbing", letters=20'.""",
            rich_help_panel=_KINDS,
        ),
    ] = None,
    arrays: Annotated[
        Literal["numpy", "torch", "jax", "cupy"] | None,
        typer.Option(
            help="The arrays that it is given. Default: numpy, or torch for training and generation.",
            rich_help_panel=_KINDS,
        ),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="Only this type, such as float32.", rich_help_panel=_KINDS)] = None,
    mask_id: Annotated[
        int | None, typer.Option(help="The letter that is the mask. Default: one more.", rich_help_panel=_WHOLE)
    ] = None,
    schedule: Annotated[
        str | None, typer.Option(help="MODULE:FUNCTION from the model's times to τ.", rich_help_panel=_WHOLE)
    ] = None,
    returns: Annotated[
        Literal["logits", "posterior_logits", "posterior"] | None,
        typer.Option(help="What the model returns. Default: posterior_logits.", rich_help_panel=_WHOLE),
    ] = None,
    length: Annotated[
        int | None, typer.Option(help="Of the rows. Default: 8, or 16 to generate.", rich_help_panel=_WHOLE)
    ] = None,
    carry_over: Annotated[
        bool, typer.Option("--carry-over", help="The network itself copies visible tokens.", rich_help_panel=_WHOLE)
    ] = False,
    no_elbo: Annotated[
        bool, typer.Option("--no-elbo", help="The loss is reweighted on purpose.", rich_help_panel=_WHOLE)
    ] = False,
    steps: Annotated[str | None, typer.Option(help="Numbers of steps, such as 4,16.", rich_help_panel=_WHOLE)] = None,
    starts: Annotated[
        Literal["all", "letters"] | None,
        typer.Option(
            help="Letters and points between them (the default), or letters alone.", rich_help_panel=_FUNCTIONS
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Sets the seeds that it is given.", rich_help_panel=_FUNCTIONS)] = 0,
    copies: Annotated[int | None, typer.Option(help="Gene copies: 2N for N diploids.", rich_help_panel=_FINITE)] = None,
    generations: Annotated[
        str | None, typer.Option(help="For a function or paths, a list: 10,20,50 or 0..50.", rich_help_panel=_FINITE)
    ] = None,
    mutation: Annotated[
        float | None,
        typer.Option(help="Chance that a copy is redrawn from π in a generation. Default: 0.", rich_help_panel=_FINITE),
    ] = None,
    sample_size: Annotated[
        int | None, typer.Option(help="Rows count a sample of this many copies.", rich_help_panel=_GENETICS)
    ] = None,
    fitness: Annotated[
        str | None,
        typer.Option(
            help="With --copies: each letter's relative fitness (1.004,1), or each genotype's (AA,Aa,aa).",
            rich_help_panel=_GENETICS,
        ),
    ] = None,
    selection: Annotated[
        str | None,
        typer.Option(help="For the diffusion: σ of each letter, or of each genotype.", rich_help_panel=_GENETICS),
    ] = None,
    epochs: Annotated[
        str | None,
        typer.Option(
            help="Sizes from then on, as generation:copies (50:100,60:1000), or as τ:relative size.",
            rich_help_panel=_GENETICS,
        ),
    ] = None,
) -> None:
    """Check your own draws, sampler, evidence, score, loss or whole process, and say what is wrong."""
    frequencies = _read_pi(pi)
    options: dict[str, Any] = {
        "kind": None if kind == "sampler" else kind,
        "process": process,
        "arrays": arrays,
        "dtype": dtype,
        "mask-id": mask_id,
        "schedule": schedule,
        "returns": returns,
        "length": length,
        "carry-over": carry_over or None,
        "no-elbo": no_elbo or None,
        "steps": read_numbers("steps", steps),
        "x0": _read_start(x0, frequencies, copies),
        "tau": read_numbers("tau", tau),
        "psi": psi,
        "pi": frequencies,
        "copies": copies,
        "generations": _read_generations(generations),
        "mutation": mutation,
        "sample-size": sample_size,
        "fitness": read_numbers("fitness", fitness),
        "selection": read_numbers("selection", selection),
        "epochs": epochs,
        "starts": starts,
        "draws": whole(draws),
        "tolerance": tolerance,
        "seed": seed or None,
        "out": str(out / "repeat"),  # Repeating one case must not replace the report that named it.
    }
    is_function = (
        ":" in target and not Path(target).exists() and target.rpartition(":")[2].replace(".", "_").isidentifier()
    )
    if not is_function and _is_module(target):
        raise ValueError(f"name the function to check, as in {target}:draw")
    _require_consistent(options, is_function)

    from wfverify import machine
    from wfverify.checks.context import FALSE_ALARM
    from wfverify.report.publish import publish
    from wfverify.report.stored import prepare_out
    from wfverify.results import Provenance, Results
    from wfverify.subjects.functions import provenance

    prepare_out(out, "results.json")
    findings = _check_draws(target, options, is_function) if kind == "sampler" else _check_kind(target, options)
    results = Results(
        title=target,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        device="cpu",
        false_alarm=FALSE_ALARM,
        machine=machine.describe("cpu"),
        subjects=[provenance(target) if is_function else Provenance(name=target)],
        findings=findings,
    )
    raise typer.Exit(publish(results, out))


def _read_pi(text: str | None) -> list[float] | None:
    if text is None or not text.startswith("uniform"):
        return read_point("pi", text, None)
    if not (match := re.fullmatch(r"uniform:(\d{1,6})", text)) or int(match[1]) < 2:
        raise ValueError(f"--pi takes uniform:C for C letters, as in uniform:31, got {text!r}")
    return [1 / int(match[1])] * int(match[1])


def _read_start(text: str | None, pi: list[float] | None, copies: int | None) -> list[float] | None:
    if text is None or not text.startswith("letter"):
        return read_point("x0", text, copies)
    if not pi or not (match := re.fullmatch(r"letter:(\d{1,6})", text)) or int(match[1]) >= len(pi):
        raise ValueError(f"--x0 takes letter:B for one of the letters of --pi, counted from 0, got {text!r}")
    return [float(letter == int(match[1])) for letter in range(len(pi))]


def _read_generations(text: str | None) -> list[Any] | None:
    if not (match := re.fullmatch(r"(\d{1,8})\.\.(\d{1,8})", text or "")):
        return read_numbers("generations", text)
    if not 0 <= int(match[2]) - int(match[1]) <= _LONGEST_RANGE:
        raise ValueError(f"--generations takes a rising range of at most {_LONGEST_RANGE:,} steps, got {text!r}")
    return list(range(int(match[1]), int(match[2]) + 1))


def _read_epochs(text: str | None) -> list[list[float]] | None:
    if text is None:
        return None
    if any(pair.count(":") != 1 for pair in text.split(",")):
        raise ValueError(f"--epochs takes pairs of a start and a size, as in 50:100,60:1000, got {text!r}")
    return [read_numbers("epochs", pair.replace(":", ",")) or [] for pair in text.split(",")]


def _is_module(target: str) -> bool:
    return target.endswith(".py") or (not Path(target).exists() and Path(f"{target}.py").exists())


def _require_consistent(options: dict[str, Any], is_function: bool) -> None:
    def forbid(reason: str, *names: str) -> None:
        for name in names:
            if options[name] is not None:
                raise ValueError(f"--{name} does not apply {reason}")

    def need(reason: str, *names: str) -> None:
        if missing := [f"--{name}" for name in names if options[name] is None]:
            raise ValueError(f"{reason} needs {' and '.join(missing)}")

    if not is_function:
        forbid("to a file; give a function as module:function", "kind", "starts")
    if options["kind"] != "training":
        forbid("without --kind training", "no-elbo")
    if options["kind"] != "generation":
        forbid("without --kind generation", "steps")
    if options["kind"] in ("training", "generation"):
        forbid(f"to --kind {options['kind']}", "tau", "tolerance", "dtype")
        if options["psi"] is None:
            need(f"--kind {options['kind']}", "process")
    else:
        forbid("without --kind training or generation", *_WHOLE_OPTIONS)
    if options["kind"]:
        reason = f"to --kind {options['kind']}"
        forbid(reason, "x0", "copies", "generations", "mutation", "sample-size", "fitness", "selection", "epochs")
        if options["kind"] != "process":
            forbid(reason, "starts", "draws")
        if options["process"]:
            forbid("beside --process", "psi", "pi")
            return
    else:
        forbid("to a sampler of the simplex; see --kind process", "process", "arrays", "dtype")
    if options["x0"]:
        forbid("beside --x0", "starts")
    if options["copies"] is None:
        forbid("without --copies", "generations", "mutation")
        forbid("without --copies: the diffusion takes --selection, with σ = copies · (fitness − 1)", "fitness")
        need("the diffusion", "psi")
        time_name = "tau"
    else:
        forbid("beside --copies: ψ = 2 · copies · mutation, and τ = generations / copies", "psi", "tau")
        forbid("beside --copies: the finite chain takes --fitness", "selection")
        time_name = "generations"
    if options["psi"] or options["mutation"] or not options["x0"]:
        need("this check", "pi")
    if not is_function:
        need("a file", "x0", time_name)
        if any(later <= earlier for earlier, later in pairwise(options[time_name])):
            raise ValueError(f"--{time_name} lists the times of a row's path, so they must rise")


def _check_draws(target: str, options: dict[str, Any], is_function: bool) -> "list[Finding]":
    from wfverify.checks import functions
    from wfverify.checks import sweep_cases as cases
    from wfverify.checks.files import check_paths
    from wfverify.checks.repeating import Repeat
    from wfverify.report.wording import counted
    from wfverify.subjects.functions import load_function
    from wfverify.truth.samples import unsampled

    starts = options["x0"] or options["starts"] or "all"
    pi = options["pi"] or [1 / len(starts)] * len(starts)  # With no mutation, π plays no part.
    times = options["tau"] or options["generations"]
    skip = int(not is_function and len(times) > 1 and times[0] == 0)  # A path may open with its start.
    times = times[skip:] if times else None
    shared = {"epochs": _read_epochs(options["epochs"]), "sample_size": options["sample-size"]}
    if options["copies"] is None:
        laws = cases.diffusion_cases(options["psi"], pi, starts, times, selection=options["selection"], **shared)
    else:
        chain = options["copies"], times, options["mutation"] or 0.0
        laws = cases.population_cases(*chain, pi, starts, fitness=options["fitness"], **shared)
        first, last = unsampled(laws[0]), unsampled(laws[-1])
        span = " to ".join(dict.fromkeys(f"{law.tau:g}" for law in (first, last)))
        typer.echo(f"Testing against the finite chain. The matching diffusion has τ = {span} and ψ = {last.psi:g}.")

    repeat, draws, tolerance = Repeat(target, options), options["draws"], options["tolerance"] or 0.0
    if not is_function:
        return check_paths(Path(target), laws, repeat, draws=draws, tolerance=tolerance, skip=skip)
    return functions.check_sampler(
        load_function(target),
        laws,
        repeat,
        draws=functions.DRAWS if draws is None else draws,
        tolerance=tolerance,
        seed=options["seed"] or 0,
        starts=starts if isinstance(starts, str) else None,
        every_time=times is None,
        track=lambda laws: with_progress(laws, f"Checking {counted(len(laws), 'case')}", cases.case_name),
    )


def _check_kind(target: str, options: dict[str, Any]) -> "list[Finding]":
    from wfverify import WrightFisher
    from wfverify.checks.case import ProcessCase
    from wfverify.checks.repeating import Repeat
    from wfverify.checks.subject import check_target

    process = (
        ProcessCase.read(options["process"]).process()
        if options["process"]
        else WrightFisher(options["psi"], options["pi"])
    )
    if options["kind"] in ("training", "generation"):
        return _check_whole(target, process, options)
    settings = {name: options[name] for name in ("tau", "tolerance", "arrays", "dtype", "draws", "starts", "seed")}
    return check_target(target, process, options["kind"], Repeat(target, options), **settings)


def _check_whole(target: str, process: Any, options: dict[str, Any]) -> "list[Finding]":
    from wfverify.checks.context import Context
    from wfverify.checks.repeating import Repeat
    from wfverify.checks.whole import verdicts

    given = {name.replace("-", "_"): options[name] for name in (*_WHOLE_OPTIONS, "arrays") if options[name] is not None}
    repeat, context = Repeat(target, options), Context(options["kind"], options["seed"] or 0)
    if options["kind"] == "training":
        return verdicts.check_training(verdicts.load(target, process, **given), repeat, context, not options["no-elbo"])
    given.setdefault("length", verdicts.SAMPLER_LENGTH)
    return verdicts.check_generation(verdicts.load(target, process, **given), repeat, context, options["steps"])
