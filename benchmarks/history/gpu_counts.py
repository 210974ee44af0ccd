"""What a GPU would execute. The counts are exact and need no GPU, but CuPy, as in `asv.gpu.conf.json`, and gcc."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

TESTS = Path(__file__).parents[2] / "tests"
DRAWS = ["noise/C4/float32", "noise/C4/float64", "noise/C31/float32", "noise/C31/float64"]
DRAWS += ["noise/C64/float32", "noise/C1000/float32", "noise/C5000/float32"]
STEPS = [f"step/{process}{mode}" for process in ("simplex", "masking", "gaussian") for mode in ("", "/waiting")]
TEXT = ["loss/masked", "loss/unmasked", "loss/uniform", "reverse_step/opening", "reverse_step/unmasked"]


class GpuCounts:
    params = (
        [*DRAWS, "log_evidence", "loss", "reverse_step", *STEPS, *(f"text/{name}" for name in TEXT)],
        [
            "instructions",
            "fp64",
            "loads_and_stores",
            "scattered_stores",
            "shared_bytes",
            "launches",
            "waits",
            "python_calls",
        ],
    )
    param_names = ("call", "count")
    unit = "count"
    timeout = 900

    def setup_cache(self):
        """In a process of its own, since the emulation must be in place before CuPy loads."""
        if find_spec("cupy") is None:
            return {}
        command = [sys.executable, "-m", "support.gpu_counts"]
        return json.loads(subprocess.run(command, cwd=TESTS, stdout=subprocess.PIPE, check=True).stdout)

    def setup(self, counts, _call, _count):
        if not counts:
            raise NotImplementedError("CuPy is missing")  # asv's way to skip.

    def track_count(self, counts, call, count):
        return counts[call][count]
