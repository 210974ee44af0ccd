"""`wfverify check`: a user's draws or function against the truth."""

import re
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wfverify.commands.options import read_numbers, read_point, whole

if TYPE_CHECKING:
    from wfverify.results import Finding

Kind = Literal["sampler", "evidence", "mean-lineages", "logpdf", "score", "loss", "process", "training", "generation"]
_LONGEST_RANGE = 1000
_WHOLE_OPTIONS = ("mask_id", "schedule", "returns", "length", "carry_over")
_GENETICS_OPTIONS = ("copies", "generations", "mutation", "sample_size", "fitness", "selection", "epochs")


def _option(panel: str | None, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


# The panels of --help.
_usual = partial(_option, None)
_functions = partial(_option, "Functions only")
_kinds = partial(_option, "With --kind")
_whole = partial(_option, "With --kind training or generation")
_finite = partial(_option, "A finite population, in place of --psi and --tau")
_genetics = partial(_option, "Samples, selection and changing size")


def check(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE|MODULE:FUNCTION",
            help="Draws as .npy, .npz, .safetensors, .pt or delimited text, or a function draw(x0, tau, size, seed).",
        ),
    ],
    psi: Annotated[float | None, _usual("Mutation rate ψ.")] = None,
    pi: Annotated[str | None, _usual("Stationary frequencies, such as 0.25,0.75, 4/7,3/7 or uniform:31.")] = None,
    x0: Annotated[
        str | None, _usual("The start, such as 1,0,0,0, or letter:7 beside --pi. For two letters, one number will do.")
    ] = None,
    tau: Annotated[str | None, _usual("The time τ. For a function or paths, a list: 0.01,0.1,1.")] = None,
    draws: Annotated[float | None, _usual("Draws a case. Default: 500,000, or a whole file.")] = None,
    tolerance: Annotated[float | None, _usual("Allowed distance between CDFs, or allowed error of values.")] = None,
    kind: Annotated[Kind, _functions("What the function computes. For process, it makes a subject.")] = "sampler",
    process: Annotated[
        str | None,
        _kinds("""Any process, in place of --psi and --pi: 'kind="discrete", rates="absorbing", letters=20'."""),
    ] = None,
    arrays: Annotated[
        Literal["numpy", "torch", "jax", "cupy"] | None,
        _kinds("The arrays that it is given. Default: numpy, or torch for training and generation."),
    ] = None,
    dtype: Annotated[str | None, _kinds("Only this type, such as float32.")] = None,
    mask_id: Annotated[int | None, _whole("The letter that is the mask. Default: one more.")] = None,
    schedule: Annotated[str | None, _whole("MODULE:FUNCTION from the model's times to τ.")] = None,
    returns: Annotated[
        Literal["logits", "posterior_logits", "posterior"] | None,
        _whole("What the model returns. Default: posterior_logits."),
    ] = None,
    length: Annotated[int | None, _whole("Of the rows. Default: 8, or 16 to generate.")] = None,
    carry_over: Annotated[bool | None, _whole("The network itself copies visible tokens.", "--carry-over")] = None,
    no_elbo: Annotated[bool | None, _whole("The loss is reweighted on purpose.", "--no-elbo")] = None,
    steps: Annotated[str | None, _whole("Numbers of steps, such as 4,16.")] = None,
    starts: Annotated[
        Literal["all", "letters"] | None, _functions("Letters and points between them (the default), or letters alone.")
    ] = None,
    seed: Annotated[int, _functions("Sets the seeds that it is given.", min=0)] = 0,
    copies: Annotated[int | None, _finite("Gene copies: 2N for N diploids.")] = None,
    generations: Annotated[str | None, _finite("For a function or paths, a list: 10,20,50 or 0..50.")] = None,
    mutation: Annotated[
        float | None, _finite("Chance that a copy is redrawn from π in a generation. Default: 0.")
    ] = None,
    sample_size: Annotated[int | None, _genetics("Rows count a sample of this many copies.")] = None,
    fitness: Annotated[
        str | None, _genetics("With --copies: each letter's relative fitness (1.004,1), or each genotype's (AA,Aa,aa).")
    ] = None,
    selection: Annotated[str | None, _genetics("For the diffusion: σ of each letter, or of each genotype.")] = None,
    epochs: Annotated[
        str | None, _genetics("Sizes from then on, as generation:copies (50:100,60:1000), or as τ:relative size.")
    ] = None,
    out: Annotated[Path, _usual("Folder for results.json, junit.xml and index.html.")] = Path("out/check"),
) -> None:
    """Check your own draws, sampler, evidence, score, loss or whole process, and say what is wrong."""
    options = {name: value for name, value in locals().items() if name != "target"}
    options |= {name: read_numbers(name, options[name]) for name in ("tau", "steps", "fitness", "selection")}
    options |= {
        "kind": None if kind == "sampler" else kind,
        "pi": (frequencies := _read_pi(pi)),
        "x0": _read_start(x0, frequencies, copies),
        "generations": _read_generations(generations),
        "draws": whole(draws),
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
        created=machine.now(),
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
    kind, finite, start = options["kind"], options["copies"] is not None, options["x0"]
    is_whole, time_name = kind in ("training", "generation"), "generations" if finite else "tau"
    # Each row: when it holds, why, and the options that may not be given, or that must.
    forbidden: list[tuple[Any, ...]] = [
        (not is_function, "to a file; give a function as module:function", "kind", "starts"),
        (kind != "training", "without --kind training", "no_elbo"),
        (kind != "generation", "without --kind generation", "steps"),
        (is_whole, f"to --kind {kind}", "tau", "tolerance", "dtype"),
        (not is_whole, "without --kind training or generation", *_WHOLE_OPTIONS),
        (kind, f"to --kind {kind}", "x0", *_GENETICS_OPTIONS),
        (kind not in (None, "process"), f"to --kind {kind}", "starts", "draws"),
        (not kind, "to a sampler of the simplex; see --kind process", "process", "arrays", "dtype"),
        (options["process"], "beside --process", "psi", "pi"),
        (start, "beside --x0", "starts"),
        (not finite, "without --copies", "generations", "mutation"),
        (not finite, "without --copies: the diffusion takes --selection, with σ = copies · (fitness − 1)", "fitness"),
        (finite, "beside --copies: ψ = 2 · copies · mutation, and τ = generations / copies", "psi", "tau"),
        (finite, "beside --copies: the finite chain takes --fitness", "selection"),
    ]
    needed: list[tuple[Any, ...]] = [
        (is_whole and options["psi"] is None, f"--kind {kind}", "process"),
        (not finite and not options["process"], "the diffusion", "psi"),
        ((options["psi"] or options["mutation"] or not start) and not options["process"], "this check", "pi"),
        (not is_function, "a file", "x0", time_name),
    ]
    for holds, reason, *names in forbidden:
        if holds and (given := [name for name in names if options[name] is not None]):
            raise ValueError(f"--{given[0].replace('_', '-')} does not apply {reason}")
    for holds, reason, *names in needed:
        if holds and (missing := [f"--{name}" for name in names if options[name] is None]):
            raise ValueError(f"{reason} needs {' and '.join(missing)}")
    if not is_function and any(later <= earlier for earlier, later in pairwise(options[time_name])):
        raise ValueError(f"--{time_name} lists the times of a row's path, so they must rise")


def _check_draws(target: str, options: dict[str, Any], is_function: bool) -> "list[Finding]":
    from wfverify.checks import functions
    from wfverify.checks import sweep_cases as cases
    from wfverify.checks.files import check_paths
    from wfverify.checks.repeating import Repeat
    from wfverify.report.wording import counted
    from wfverify.runner.progress import with_progress
    from wfverify.subjects.functions import load_function
    from wfverify.truth.samples import unsampled

    starts = options["x0"] or options["starts"] or "all"
    pi = options["pi"] or [1 / len(starts)] * len(starts)  # With no mutation, π plays no part.
    times = options["tau"] or options["generations"]
    skip = int(not is_function and len(times) > 1 and times[0] == 0)  # A path may open with its start.
    times = times[skip:] if times else None
    shared = {"epochs": _read_epochs(options["epochs"]), "sample_size": options["sample_size"]}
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
    from wfverify.checks.context import Context
    from wfverify.checks.repeating import Repeat
    from wfverify.checks.subject import check_target
    from wfverify.checks.whole import verdicts

    kind, text, repeat = options["kind"], options["process"], Repeat(target, options)
    process = ProcessCase.read(text).process() if text else WrightFisher(options["psi"], options["pi"])
    if kind not in ("training", "generation"):
        names = ("tau", "tolerance", "arrays", "dtype", "draws", "starts", "seed")
        return check_target(target, process, kind, repeat, **{name: options[name] for name in names})
    given = {name: options[name] for name in (*_WHOLE_OPTIONS, "arrays") if options[name] is not None}
    context = Context(kind, options["seed"] or 0)
    if kind == "training":
        return verdicts.check_training(verdicts.load(target, process, **given), repeat, context, not options["no_elbo"])
    given.setdefault("length", verdicts.SAMPLER_LENGTH)
    return verdicts.check_generation(verdicts.load(target, process, **given), repeat, context, options["steps"])
