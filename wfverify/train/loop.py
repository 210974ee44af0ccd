"""Training: one step, and a run that saves itself and resumes."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from wfverify import storage
from wfverify.batch_loss import batch_loss
from wfverify.train.baselines import count_triples
from wfverify.train.model import MODEL_FILE, PROGRESS_FILE, Model, Settings, process_of
from wfverify.train.sequences import LONG_RUN, SOURCE, UNKNOWN, Sequences

WARM_UP_STEPS = 30
SECONDS_BETWEEN_SAVES = 5.0
ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Training:
    """Trains on the training part of `data`, or on fresh sequences from the built-in source."""

    def __init__(self, settings: Settings, data: Sequences | None = None, device: torch.device | str = "cpu") -> None:
        if settings.alphabet != (alphabet := "dna" if data is None else data.alphabet):
            raise ValueError(f"the settings are for {settings.alphabet}, and the data is {alphabet}")
        self.data = SOURCE if data is None else _training_part(data, settings.length)
        settings.check_fits(settings.batch, settings.length if data is None else min(settings.length, data.sizes.max()))
        self.settings, self.model = settings, Model.new(settings, device)
        if data is not None and isinstance(self.data, Sequences):
            self.model.arrays["records"] = torch.from_numpy(np.sort(data.fingerprints))
            self.model.arrays["run"] = torch.tensor(LONG_RUN)
            self.model.arrays["triples"] = torch.from_numpy(count_triples(self.data, settings.length))
        self.optimizer = torch.optim.AdamW(self.model.network.parameters(), betas=(0.9, 0.99), fused=True)

    def step(self) -> float:
        """One update, in the process whose turn it is. Returns the batch's loss in nats a letter."""
        settings, model = self.settings, self.model
        limit = settings.processes[model.step % len(settings.processes)]
        process = process_of(limit, model.letters)
        # Each step has its own seed, so that resuming needs no saved generator.
        rng = np.random.default_rng([settings.seed, model.step])
        rows = self.data.sample((settings.batch, settings.length), rng=rng)

        tokens = torch.from_numpy(rows).to(model.device)
        known = tokens != UNKNOWN
        row_losses, tau = batch_loss(process, model.network, tokens.long(), known, rng)
        loss = row_losses.sum()

        self.optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.network.parameters(), 10.0, foreach=True)
        if not (loss + norm).isfinite():
            raise ValueError(
                f"the loss or its gradient is not finite at step {model.step + 1}, in the {limit} process at "
                f"τ = {tau[int(row_losses.argmax()), 0]:.6g}: try a lower --learning-rate"
            )
        # A linear warm-up, and a linear decay to 0.
        share = min((model.step + 1) / WARM_UP_STEPS, 1) * (1 - model.step / settings.steps)
        self.optimizer.param_groups[0]["lr"] = settings.learning_rate * share
        self.optimizer.step()
        model.step += 1
        return loss.item()

    def run(self, out: Path, overwrite: bool = False) -> Iterator[float]:
        """Take up what `out` holds. Iterating then trains to the end, and gives each step's loss."""
        storage.prepare_folder(out)
        self._protect(out / MODEL_FILE, overwrite)
        if (out / PROGRESS_FILE).exists():
            try:
                self._resume(out / PROGRESS_FILE)
            except ValueError as error:
                if not overwrite:
                    raise ValueError(f"{error}. Pass --overwrite to start afresh") from None
        return self._steps(out / MODEL_FILE, out / PROGRESS_FILE, overwrite)

    def _steps(self, finished: Path, progress: Path, overwrite: bool) -> Iterator[float]:
        """Progress has a file of its own, so an earlier model stays whole until the last step."""
        saved = time.monotonic()
        while self.model.step < self.settings.steps:
            loss = self.step()
            if time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
                self._save(progress)
                saved = time.monotonic()
            yield loss
        self._protect(finished, overwrite)  # Another run may have finished here meanwhile.
        self.model.save(finished)
        progress.unlink(missing_ok=True)

    @staticmethod
    def _protect(finished: Path, overwrite: bool) -> None:
        if finished.exists() and not overwrite:
            raise ValueError(f"{finished} is a trained model: choose another --out, or pass --overwrite to replace it")

    def _save(self, path: Path) -> None:
        state = self.optimizer.state_dict()["state"]
        self.model.save(path, **{f"adam.{index}.{name}": state[index][name] for index in state for name in ADAM_STATE})

    def _resume(self, path: Path) -> None:
        earlier, ours = Model.load(path), self.model
        changes = [f"{name} {value}" for name, value in earlier.settings if value != getattr(ours.settings, name)]
        # The triples differ if the same records were split in another way.
        same_records, same_triples = (
            np.array_equal(earlier.arrays.get(name, []), ours.arrays.get(name, [])) for name in ("records", "triples")
        )
        if not same_records or not (changes or same_triples):
            changes = ["other data"]
        if changes:
            raise ValueError(f"{path} is an unfinished run with {', '.join(changes)}: repeat its command to resume it")
        state = self.optimizer.state_dict()
        try:
            for index in state["param_groups"][0]["params"]:
                state["state"][index] = {name: earlier.arrays[f"adam.{index}.{name}"] for name in ADAM_STATE}
        except KeyError:
            raise ValueError(f"{path} holds no optimizer state to resume from") from None
        self.optimizer.load_state_dict(state)
        ours.network.load_state_dict(earlier.network.state_dict())
        ours.step = earlier.step


def _training_part(data: Sequences, length: int) -> Sequences:
    """No run of unknown letters in it can fill a window."""
    part = data.without_runs().split()[0].without_runs(min(length, LONG_RUN))
    if not len(part.sizes):
        raise ValueError("the data has so few known letters that none is left to train on, beside those held out")
    return part
