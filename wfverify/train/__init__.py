"""A minimal trainer: one network for the discrete, Gaussian and simplex limits. Only this package needs PyTorch."""

from importlib.util import find_spec


class MissingExtra(ImportError, ValueError):
    """An ImportError that a command reports in one line, as it does bad input."""


for _package in ("torch", "safetensors"):
    if find_spec(_package) is None:
        raise MissingExtra(f"the trainer needs {_package}: install the extra with pip install 'wfverify[train]'")
