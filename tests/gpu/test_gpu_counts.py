"""The counts are exact, so each has a ceiling just above it. Lower a ceiling when its count falls."""

import pytest
from support.gpu_counts import measure

CEILINGS = {
    "noise/C4/float32": {"instructions": 500, "fp64": 20, "scattered_stores": 0, "waits": 1},
    "noise/C4/float64": {"instructions": 520, "scattered_stores": 0},
    "noise/C31/float32": {"instructions": 4900, "fp64": 20, "scattered_stores": 0},
    "noise/C31/float64": {"instructions": 5250, "scattered_stores": 0},
    "noise/C64/float32": {"instructions": 5600, "scattered_stores": 0, "shared_bytes": 140},
    "noise/C1000/float32": {"instructions": 90_000, "loads_and_stores": 1200, "scattered_stores": 0},
    "noise/C5000/float32": {"instructions": 470_000, "scattered_stores": 0, "shared_bytes": 82},
    "log_evidence": {"instructions": 115, "fp64": 6, "loads_and_stores": 17},
    "loss": {"instructions": 265, "waits": 2},
    "reverse_step": {"instructions": 1850, "waits": 1},
    "step/simplex": {"launches": 12, "waits": 0, "python_calls": 365},
    "step/masking": {"launches": 12, "waits": 0, "python_calls": 327},
    "step/gaussian": {"launches": 12, "waits": 0, "python_calls": 344},  # And three products by cuBLAS.
    "step/simplex/waiting": {"waits": 3},
    "step/masking/waiting": {"waits": 3},
    "step/gaussian/waiting": {"waits": 3},
    "text/loss/masked": {"loads_and_stores": 3.1},
    "text/loss/unmasked": {"loads_and_stores": 1.1},
    "text/loss/uniform": {"loads_and_stores": 4.2},
    "text/reverse_step/opening": {"loads_and_stores": 1.4},
    "text/reverse_step/unmasked": {"loads_and_stores": 0.1},
}


@pytest.mark.parametrize("name", CEILINGS)
def test_no_count_has_grown(hosted_gpu, name):
    counts = measure(name)
    assert {key: counts[key] for key, ceiling in CEILINGS[name].items() if counts[key] > ceiling} == {}
    if "C1000" in name:
        assert counts["threads"] >= 32
