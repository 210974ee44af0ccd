"""What a GPU would execute for our calls, with a τ for each row and the input check included.

`python -m support.gpu_counts`, in `tests/`, prints it as JSON.
"""

import cProfile
import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

import wfverify
from support import cuda_on_host
from wfverify import Discrete, Gaussian, WrightFisher, no_wait, rates

TEXT = 50_257
EXECUTED = ("instructions", "fp64", "loads_and_stores", "scattered_stores")


def batch(letters, psi, shape=(8, 512)):
    import cupy

    tokens = cupy.asarray(np.random.default_rng(0).integers(letters, size=shape))
    return WrightFisher(psi, np.full(letters, 1 / letters)), tokens, np.geomspace(1e-3, 10, shape[0])[:, None]


def noise(letters, psi, dtype, shape=(8, 512)):
    wf, tokens, tau = batch(letters, psi, shape)
    return lambda: wf.noise(tokens, tau, rng=0, dtype=dtype), tokens.size


def on_a_state(call):
    wf, tokens, tau = batch(4, 4)
    state = wf.noise(tokens, tau, rng=0, dtype=np.float32)
    logits = 0 * state
    seen = wf.observe(state, tau)
    calls = {
        "log_evidence": lambda: wf.log_evidence(state, tau),
        "loss": lambda: wf.observe(state, tau).loss_rate(logits, tokens),
        "reverse_step": lambda: seen.reverse_step(logits, tau / 2, rng=0),
    }
    return calls[call], state.size


def step(process, waits=False, shape=(8, 32)):
    """The documented step with a mask: times, noise, features, and the loss with its slope."""
    import cupy

    rng = np.random.default_rng(0)
    tokens = cupy.asarray(rng.integers(process.letters, size=shape))
    mask, logits = tokens >= 0, cupy.asarray(rng.standard_normal((*shape, process.letters), np.float32))

    def call():
        with nullcontext() if waits else no_wait():
            tau, _ = process.draw_times(len(tokens), rng=0, like=tokens)
            state = process.noise(tokens, tau, rng=1, dtype=np.float32, mask=mask)
            seen = process._observe_now(state, tau, np.float32, mask)
            return seen.features(None), seen.loss_rate(logits, tokens, sloped=True)

    return call, logits.size


def on_text(matrix, state, reverse=False):
    """Two rows of 50,257 logits, both in this state."""
    import cupy

    process, tokens = Discrete(matrix(TEXT)), cupy.asarray([7, 7])
    logits = cupy.asarray(np.random.default_rng(0).standard_normal((2, TEXT), np.float32))
    seen = process._observe_now(cupy.asarray([state, state]), 0.5, np.float32, None)
    call = (
        partial(seen.reverse_step, logits, 0.0, None, 0) if reverse else partial(seen.loss_rate, logits, tokens, True)
    )
    return call, logits.size


# Each gives a call, and its number of points (noise) or cells (the others).
CASES = {
    "noise/C4/float32": lambda: noise(4, 4, np.float32),
    "noise/C4/float64": lambda: noise(4, 4, np.float64),
    "noise/C31/float32": lambda: noise(31, 4, np.float32),
    "noise/C31/float64": lambda: noise(31, 4, np.float64),
    "noise/C64/float32": lambda: noise(64, 64, np.float32, (2, 128)),
    "noise/C1000/float32": lambda: noise(1000, 1000, np.float32, (2, 32)),
    "noise/C5000/float32": lambda: noise(5000, 5000, np.float32, (2, 4)),
    "log_evidence": lambda: on_a_state("log_evidence"),
    "loss": lambda: on_a_state("loss"),
    "reverse_step": lambda: on_a_state("reverse_step"),
    "step/simplex": lambda: step(WrightFisher(4, [0.25] * 4)),
    "step/masking": lambda: step(Discrete(rates.absorbing(4))),
    "step/gaussian": lambda: step(Gaussian.limit_of(rates.uniform(4))),
    "step/simplex/waiting": lambda: step(WrightFisher(4, [0.25] * 4), waits=True),
    "step/masking/waiting": lambda: step(Discrete(rates.absorbing(4)), waits=True),
    "step/gaussian/waiting": lambda: step(Gaussian.limit_of(rates.uniform(4)), waits=True),
    "text/loss/masked": lambda: on_text(rates.absorbing, TEXT),
    "text/loss/unmasked": lambda: on_text(rates.absorbing, 7),
    "text/loss/uniform": lambda: on_text(rates.uniform, 9),
    "text/reverse_step/opening": lambda: on_text(rates.absorbing, TEXT, reverse=True),
    "text/reverse_step/unmasked": lambda: on_text(rates.absorbing, 7, reverse=True),
}


def python_calls(profile):
    """Of our own functions. It stands for the host's time, which is spread evenly over them.

    The adapters are left out, since their calls depend on which libraries happen to be loaded.
    """
    package = Path(wfverify.__file__).parent
    calls = [(Path(getattr(entry.code, "co_filename", "")), entry.callcount) for entry in profile.getstats()]
    return sum(count for file, count in calls if file.is_relative_to(package) and file.parent.name != "libraries")


def measure(name):
    """`waits`, `launches` and `python_calls` are those of the call; the others are for each point or cell.

    But `shared_bytes` is the most for a thread, which limits occupancy: a multiprocessor has 100 to 228 KiB.
    """
    call, items = CASES[name]()
    call()
    with cuda_on_host.counting() as counts, cProfile.Profile() as profile:
        call()
    return {key: getattr(counts, key) / items for key in EXECUTED} | {
        "threads": max(launch.threads for launch in counts.launches) / items,
        "shared_bytes": max(launch.shared_bytes / launch.block_threads for launch in counts.launches),
        "launches": len(counts.launches),
        "waits": counts.waits,
        "python_calls": python_calls(profile),
    }


if __name__ == "__main__":
    cuda_on_host.install()
    with cuda_on_host.plugged_in():
        print(json.dumps({name: measure(name) for name in CASES}, indent=1))
