"""A network with what it was trained on and how, and the safetensors file that holds them."""

import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from wfverify import Discrete, Gaussian, WrightFisher, rates, storage
from wfverify.backends import gpu
from wfverify.processes.protocol import Process
from wfverify.train.network import Network
from wfverify.train.sequences import ALPHABETS, Alphabet

Limit = Literal["discrete", "gaussian", "simplex"]
LIMITS: tuple[Limit, ...] = get_args(Limit)
FORMAT, FORMAT_VERSION = "wfverify-model", "1"
MODEL_FILE, PROGRESS_FILE = "model.safetensors", "progress.safetensors"
MOST_NUMBERS = 2**31
"""Bounds the activations of one batch, which are 4 bytes each."""


class Settings(BaseModel):
    """With the data, these decide the trained weights. The defaults suit the built-in source."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    alphabet: Alphabet = "dna"
    processes: tuple[Limit, ...] = Field(default=LIMITS, min_length=1)
    steps: int = Field(default=6000, ge=1, le=10**9)
    batch: int = Field(default=32, ge=1, le=2**16)
    length: int = Field(default=64, ge=1, le=2**20)
    width: int = Field(default=24, ge=1, le=2048)
    depth: int = Field(default=4, ge=1, le=16)
    learning_rate: float = Field(default=0.015, gt=0, le=1e30)
    seed: int = Field(default=0, ge=0, lt=2**63)

    def check_fits(self, rows: int, length: int) -> None:
        if rows * length * self.width * (8 * self.depth + 8) > MOST_NUMBERS:
            raise ValueError(f"{rows:,} sequences of {length:,} letters at once would take this network over 8 GB")


@cache
def process_of(limit: str, letters: int) -> Process:
    """The three limits of a population in which every letter mutates alike."""
    match limit:
        case "discrete":
            return Discrete(rates.uniform(letters))
        case "gaussian":
            return Gaussian.limit_of(rates.uniform(letters))
        case "simplex":
            return WrightFisher(psi=letters, pi=np.full(letters, 1 / letters))
    raise ValueError(f"process must be one of {', '.join(LIMITS)}; got {limit!r}")


def choose_device(name: str = "auto") -> torch.device:
    """The name "auto" gives the GPU if both PyTorch and CuPy can use one, and otherwise the CPU."""
    if name == "cpu":
        return torch.device("cpu")
    try:
        if not torch.cuda.is_available():
            raise gpu.Unavailable("PyTorch finds no GPU: there is none or no driver, or this is its CPU build")
        gpu.current()
    except gpu.Unavailable as missing:
        if name != "auto":
            raise
        if torch.cuda.is_available():
            warnings.warn(f"using the CPU although there is a GPU: {missing}", stacklevel=2)
        return torch.device("cpu")
    return torch.device("cuda")


@dataclass
class Model:
    settings: Settings
    network: Network
    step: int = 0
    arrays: dict[str, torch.Tensor] = field(default_factory=dict)
    """On the host. A model of a file has `records` (their fingerprints, sorted), `triples` (for the baselines) and,
    if runs of unknown letters were cut out before the split, their least length `run`."""

    @classmethod
    def new(cls, settings: Settings, device: torch.device | str = "cpu") -> "Model":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            network = Network(len(ALPHABETS[settings.alphabet]), settings.width, settings.depth)
        return cls(settings, network.to(device))

    @property
    def letters(self) -> int:
        return self.network.out.out_features

    @property
    def device(self) -> torch.device:
        return self.network.out.weight.device

    def save(self, path: Path, **more: torch.Tensor) -> None:
        tensors = {f"network.{name}": value for name, value in self.network.state_dict().items()} | self.arrays | more
        about = {"format": FORMAT, "format_version": FORMAT_VERSION}
        about |= {"settings": self.settings.model_dump_json(), "step": str(self.step)}
        storage.write(path, save(tensors, about))

    @classmethod
    def load(cls, path: Path | str, device: torch.device | str = "cpu") -> "Model":
        """From a checkpoint, or from the folder of a finished run."""
        path = Path(path)
        if path.is_dir():
            if not (path / MODEL_FILE).exists() and (path / PROGRESS_FILE).exists():
                raise ValueError(f"training in {path} has not finished: resume it, or name {path / PROGRESS_FILE}")
            path /= MODEL_FILE
        if not path.is_file():
            raise ValueError(f"there is no trained model at {path}: `wfverify train` makes one")
        try:
            with safe_open(path, "pt") as file:
                about = file.metadata() or {}
                if about.get("format") != FORMAT:
                    raise ValueError(f"{path} is not a {FORMAT} file: its format is {about.get('format')!r}")
                if (version := about.get("format_version")) != FORMAT_VERSION:
                    raise ValueError(f"{path} has format version {version}, and this wfverify reads {FORMAT_VERSION}")
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            model = cls.new(Settings.model_validate_json(about["settings"]), device)
            model.network.load_state_dict({name: tensors.pop(f"network.{name}") for name in model.network.state_dict()})
            model.step, model.arrays = int(about["step"]), tensors
        except (SafetensorError, ValidationError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or is no checkpoint: {error!r:.200}") from None
        return model
