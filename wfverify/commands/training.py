"""`wfverify train`, `evaluate` and `generate`: the trainer's commands."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    import numpy as np

    from wfverify.train.model import Model
    from wfverify.train.sequences import Sequences

LETTERS_A_STEP, LEAST_BATCH = 2048, 12
MOST_EPOCHS = 100
"""By default a small file is read no more often than this, or the network would learn it by heart."""


class Limit(StrEnum):
    discrete = "discrete"
    gaussian = "gaussian"
    simplex = "simplex"


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `train` wrote, or a checkpoint in it.")]
Alphabet = Annotated[
    Literal["dna", "rna", "protein"] | None, typer.Option(help="Of the data.", show_default="told from its letters")
]
Device = Annotated[Literal["auto", "cpu", "gpu"], typer.Option(help="auto is a GPU if PyTorch and CuPy can use one.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The same seed gives the same result.")]


def train(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the model.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="FASTA, plain or gzip.", show_default="a built-in Markov source")
    ] = None,
    length: Annotated[
        int | None, typer.Option(min=1, max=2**20, help="Letters in a window.", show_default="500, or 64 built in")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="The budget.", show_default="6000, or fewer for small data")
    ] = None,
    process: Annotated[
        list[Limit] | None, typer.Option(help="Train in this limit. May be repeated.", show_default="all three")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(min=1, max=2**16, help="Windows in a step.", show_default="2048 letters, or 12")
    ] = None,
    width: Annotated[int, typer.Option(min=1, max=2048, help="Channels of the network.")] = 24,
    depth: Annotated[int, typer.Option(min=1, max=16, help="The network sees 2^depth letters each way.")] = 4,
    learning_rate: Annotated[float, typer.Option(help="At its peak; it falls to 0 by the last step.")] = 0.015,
    alphabet: Alphabet = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model that is already in DIR.")] = False,
) -> None:
    """Train one network for the discrete, Gaussian and simplex limits. An interrupted run resumes when repeated."""
    _let_idle_threads_sleep()
    from wfverify.train import threads
    from wfverify.train.loop import Training
    from wfverify.train.model import LIMITS, MODEL_FILE, Settings, choose_device

    if not 0 < learning_rate <= 1e30:
        raise ValueError(f"--learning-rate must be a positive number, got {learning_rate}")
    chosen, sequences, usual = choose_device(device), _read(data, alphabet), Settings()
    length = length or (usual.length if sequences is None else 500)
    known = None if sequences is None else sequences.without_runs()
    window = length if known is None else known.cut(length, most=10**4).sizes.mean()
    batch = batch or max(round(LETTERS_A_STEP / window), LEAST_BATCH)
    if steps is None and known is not None:
        steps = min(int(MOST_EPOCHS * known.sizes.sum() / (batch * window)) + 1, usual.steps)
    settings = Settings(
        alphabet=usual.alphabet if sequences is None else sequences.alphabet,
        processes=tuple(limit for limit in LIMITS if limit in (process or LIMITS)),
        steps=steps or usual.steps,
        batch=batch,
        length=length,
        width=width,
        depth=depth,
        learning_rate=learning_rate,
        seed=seed,
    )
    training = Training(settings, sequences, chosen)
    losses, recent = training.run(out, overwrite), deque[float](maxlen=90)
    _say(f"{settings.steps:,} steps of {batch} × {length} on {chosen}, in {', '.join(settings.processes)}")
    if training.model.step:
        _say(f"resuming after step {training.model.step:,}")
    interrupted = "interrupted; run the same command again to resume"
    with threads.suited_to(int(batch * window), width), _progress(settings.steps, interrupted) as show:
        for loss in losses:
            recent.append(loss)
            show(training.model.step, f"steps, loss {sum(recent) / len(recent):.3f} nats a letter")
    typer.echo(f"wrote {out / MODEL_FILE}")


def evaluate(
    folder: Folder,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The training file, for its held-out part, or another FASTA file."),
    ] = None,
    draws: Annotated[float, typer.Option(metavar="N", min=1e3, max=1e10, help="Noisy letters in each limit.")] = 1e6,
    alphabet: Alphabet = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Print the held-out negative ELBO in each limit, with standard errors and baselines."""
    _let_idle_threads_sleep()
    from wfverify.train import evaluation, threads
    from wfverify.train.model import Model, choose_device

    model = Model.load(folder, choose_device(device))
    with threads.suited_to(evaluation.LETTERS_AT_ONCE["cpu"], model.settings.width):
        found = evaluation.evaluate(model, _read(data, alphabet), draws=int(draws), rng=seed)
    typer.echo(f"nats a letter, on {found.letters:,} held-out letters ({found.blanks:,} unknown or padding left out)")
    for limit, gap in found.gaps.items():
        distance = f"   gap {gap.mean:+.4f}" if data is None else ""
        typer.echo(f"{limit:18}{found.reference + gap.mean:.4f} ± {gap.stderr:.4f}{distance}")
    for name, score in found.baselines.items():
        typer.echo(f"{name:18}{score:.4f}")


def generate(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="FASTA to write; gzip if it ends in .gz.")],
    process: Annotated[Limit, typer.Option(help="The limit to generate in.")] = Limit.simplex,
    fill: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Copy this FASTA file, drawing its unknown letters such as N or X."),
    ] = None,
    count: Annotated[int | None, typer.Option(min=1, max=10**9, help="Sequences.", show_default="100")] = None,
    length: Annotated[int | None, typer.Option(min=1, max=2**20, help="Letters.", show_default="as trained")] = None,
    steps: Annotated[int, typer.Option(min=1, max=10**4, help="Reverse steps.")] = 200,
    classifier: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Steers generation; see docs/training.md.")
    ] = None,
    scale: Annotated[float, typer.Option(help="Multiplies the classifier's pull.")] = 1.0,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write sequences drawn from a trained model, or fill the unknown letters of yours."""
    _let_idle_threads_sleep()
    from wfverify import storage
    from wfverify.subjects.functions import load_function
    from wfverify.train import fasta, sampling, threads
    from wfverify.train.model import Model, choose_device

    if out.is_dir():
        raise ValueError(f"{out} is a folder: choose another --out")
    if out.exists() and not overwrite:
        raise ValueError(f"{out} exists: choose another --out, or pass --overwrite")
    if classifier is None and scale != 1:
        raise ValueError("--scale needs a --classifier")
    if fill is not None and (count or length or classifier):
        raise ValueError("--fill takes the sequences from its file, and goes with no --count, --length or --classifier")
    model = Model.load(folder, choose_device(device))
    shape, steer = (count or 100, length or model.settings.length), load_function(classifier) if classifier else None
    storage.prepare_folder(out.parent)

    def batches(show: Callable[[int, str], None]) -> Iterator["np.ndarray"]:
        done = 0
        for rows in sampling.sample(model, process, shape, steps=steps, rng=seed, classifier=steer, scale=scale):
            show(done := done + len(rows), "sequences")
            yield rows

    with threads.suited_to(sampling.LETTERS_AT_ONCE["cpu"], model.settings.width):
        if fill is not None:
            _fill(model, fill, out, process, steps, seed)
        else:
            with _progress(shape[0], f"interrupted; {out} was not written") as show:
                fasta.write_fasta(out, batches(show), model.settings.alphabet, process)
    typer.echo(f"wrote {out}")


def _fill(model: "Model", source: Path, out: Path, process: Limit, steps: int, seed: int) -> None:
    from wfverify.train import fasta
    from wfverify.train.filling import Filling

    filling, done = Filling(model, source), 0
    summary = f"{source}: {filling.unknown:,} unknown letters to fill"
    _say(f"{summary}; records of another kind, left as they are: {filling.others:,}" if filling.others else summary)
    with _progress(filling.unknown, f"interrupted; {out} was not written") as show:
        for letters in filling.run(process, steps, seed):
            show(done := done + letters, "letters")
        fasta.write_records(out, filling.records)


def _let_idle_threads_sleep() -> None:
    """Idle OpenMP threads spin, and on a busy machine keep working ones off the cores. It is read on loading."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _read(path: Path | None, alphabet: Alphabet) -> "Sequences | None":
    from wfverify.train.fasta import read_fasta

    if path is None:
        if alphabet is not None:
            raise ValueError("--alphabet needs --data")
        return None
    sequences, summary = read_fasta(path, alphabet)
    _say(f"{path}: {summary}")
    return sequences


def _say(text: str) -> None:
    typer.echo(text, err=True)


@contextmanager
def _progress(total: int, on_interrupt: str) -> Iterator[Callable[[int, str], None]]:
    from wfverify.runner.progress import Display

    def show(done: int, text: str) -> None:
        display.show("", f"{done:,} of {total:,} {text}", done, total, log=done == total or None)

    try:
        with Display() as display:
            yield show
    except KeyboardInterrupt:
        _say(f"wfverify: {on_interrupt}")
        raise typer.Exit(130) from None
