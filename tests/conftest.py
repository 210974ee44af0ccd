import ctypes
import itertools
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings
from support import cuda_on_host

from wfverify.backends import gpu

settings.register_profile(
    "wfverify", derandomize=True, deadline=None, max_examples=50, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("wfverify")


def gpu_is_there():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


EMULATED = not gpu_is_there()
HAS_CUPY = find_spec("cupy") is not None
if EMULATED and HAS_CUPY:
    cuda_on_host.install()


def pytest_report_header():
    return "GPU tests: " + ("emulated on the host, since there is no GPU" if EMULATED else "on the GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "card" in item.fixturenames:
            item.add_marker("gpu")


@pytest.fixture(autouse=True)
def _gpu_for_marked_tests(request):
    if EMULATED and request.node.get_closest_marker("gpu"):
        with cuda_on_host.plugged_in():
            yield
    else:
        yield


@pytest.fixture
def card():
    """The GPU, as a device: a real one where there is one, and else the emulated one."""
    return gpu.current()


@pytest.fixture
def hosted_gpu(card):
    """`card`, for a test that needs the emulation's counts or its second GPU."""
    if not EMULATED:
        pytest.skip("needs the emulated GPU")
    return card


@pytest.fixture
def real_gpu(card):
    if EMULATED:
        pytest.skip("needs a real GPU")
    return card


@pytest.fixture
def blank_figures(monkeypatch):
    """For a test of a command's verdict, which takes less time than drawing its page's figures."""
    monkeypatch.setattr("wfverify.report.figures.draw", lambda *_: b"")


@pytest.fixture
def one_form_of_call(monkeypatch):
    """Each verdict on a method tries the next of the contract's forms of call, at the level that all would share."""
    from wfverify.checks import subject

    every_form, turns = subject.forms, itertools.count()

    def forms(*arguments):
        found = list(every_form(*arguments))
        return [found[next(turns) % len(found)]]

    monkeypatch.setattr(subject, "forms", forms)
