from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from wfverify.backends import gpu

settings.register_profile(
    "wfverify", derandomize=True, deadline=None, max_examples=50, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("wfverify")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            gpu.card()
        except gpu.Unavailable as missing:
            # Someone who asked for these tests by name must not be told that all is well.
            (pytest.fail if item.config.option.markexpr == "gpu" else pytest.skip)(str(missing))


@pytest.fixture
def hosted_gpu(monkeypatch):
    """A card with no hardware: arrays stay on the host, and the generated CUDA C++ runs there, thread by thread."""
    from cupyx.jit import _interface
    from support import hosted_arrays, hosted_kernels

    from wfverify.backends import gpu_launch

    monkeypatch.setattr(gpu, "load_cupy", lambda: hosted_arrays.hosted_cupy)
    monkeypatch.setattr(gpu, "_resident", {})
    monkeypatch.setattr(gpu_launch, "_kernels", hosted_kernels.kernels)
    monkeypatch.setattr(_interface, "cupy", hosted_arrays.hosted_cupy)
    monkeypatch.setattr(_interface, "core", SimpleNamespace(compile_with_cache=hosted_kernels.Module))
    hosted_arrays.state.to_host = 0
    yield gpu.card()
    hosted_kernels.launches.clear()


@pytest.fixture(params=["hosted", pytest.param("real", marks=pytest.mark.gpu)])
def card(request):
    """The hosted card and, where there is one, a real card."""
    return request.getfixturevalue("hosted_gpu") if request.param == "hosted" else gpu.card()
