"""What a run was made on."""

import hashlib
import platform
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

from numba import config

from wfverify.results import Machine

PACKAGES = ("wfverify", "numpy", "numba", "scipy", "mpmath", "python-flint")


def describe(device: str = "cpu") -> Machine:
    """With `device` "gpu", raises a ValueError that names what is missing if there is no usable GPU."""
    versions = {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}
    gpu = {}
    if device == "gpu":
        from wfverify.backends.gpu import describe as describe_gpu

        gpu = describe_gpu()
        versions |= gpu.pop("versions")
    return Machine(
        cpu=_cpu_name(), cores=config.NUMBA_DEFAULT_NUM_THREADS, system=platform.platform(), versions=versions, **gpu
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def release() -> str:
    """The version and a digest of the source, since two commits may share a version and differ in their draws."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_text(encoding="utf-8").encode())
    return f"{version('wfverify')} ({digest.hexdigest()[:8]})"
