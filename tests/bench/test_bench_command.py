import importlib
import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from wfverify.backends import gpu
from wfverify.bench import functions, runner
from wfverify.bench.baselines import CuPyDirichlet, Write
from wfverify.cli import app
from wfverify.truth.laws import Diffusion

ROOT = Path(__file__).parents[2]
SAMPLERS = """
import numpy as np
from wfverify import WrightFisher

def right(x0, tau, size, seed):
    return WrightFisher(2, [0.3, 0.7]).sample(x0, tau, size, rng=seed)

def one_rounded_column(x0, tau, size, seed):
    return right(x0, tau, size, seed)[:, 0].round(4)

def late(x0, tau, size, seed):
    return right(x0, 1.3 * tau, size, seed)

def cached(x0, tau, size, seed):
    return right(x0, tau, size, 0)

def short(x0, tau, size, seed):
    return right(x0, tau, 10, seed)

def broken(x0, tau, size, seed):
    raise KeyError("planted")
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(runner, "PASSES", 1)
    (tmp_path / "timed_samplers.py").write_text(SAMPLERS)
    return lambda *words: CliRunner().invoke(app, ["bench", *words])


def stored():
    return json.loads(Path("out/bench/timings.json").read_bytes())


def test_a_run_stores_its_label_machine_and_rounds(bench):
    outcome = bench("--only", "exact/C4/float64/tau=0.1", "--label", "[red]desk")
    assert outcome.exit_code == 0
    assert "≥ 4× floor" in outcome.stdout
    assert "[red]desk" in outcome.stdout
    run = stored()
    assert (run["format"], run["format_version"], run["label"]) == ("wfverify-timings", 1, "[red]desk")
    assert "numba" in run["machine"]["versions"]
    (case,) = run["cases"].values()
    assert len(case["times"]["seconds"]) == len(case["baselines"]["floor"]["seconds"]) >= 2
    assert case["output_bytes"] == 128 * 500 * 4 * 8 <= case["peak_bytes"]
    assert case["accuracy"]["draws"] > 10**6
    assert "≥ 4× floor" in Path("out/bench/index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "options", "status", "words"),
    [
        ("right", [], 0, "2 cases timed"),
        ("one_rounded_column", [], 0, "2 cases timed"),
        ("late", [], 1, "WRONG"),
        ("late", ["--tolerance", "0.3"], 0, "2 cases timed"),
        ("cached", [], 1, "repeated"),
        ("short", [], 1, "returned shape (10, 2)"),
        ("broken", [], 1, "planted"),
    ],
)
def test_a_users_sampler(bench, name, options, status, words):
    outcome = bench(f"timed_samplers:{name}", "--psi", "2", "--pi", "0.3", "--tau", "0.2", "--size", "2e3", *options)
    assert outcome.exit_code == status
    assert words in outcome.stdout
    cases = stored()["cases"]
    assert cases["wfverify/tau=0.2"]["accuracy"]["passed"]
    assert status or list(cases["yours/tau=0.2"]["baselines"]) == ["floor", "wfverify"]


def test_a_slow_sampler_gets_small_calls(monkeypatch):
    spent = [0.0]
    monkeypatch.setattr(functions, "perf_counter", lambda: spent[0])

    def draw(x0, tau, size, seed):
        spent[0] += 1e-4 * size + 10 * (not spent[0])

    theirs, ours = functions.function_cases(draw, Diffusion(2, [0.5, 0.5], [1, 0], 0.1), None, 0, "cpu")
    assert (theirs.work.points, ours.work.points) == (640, 64_000)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "exakt"], "matches no case"),
        (["exact"], "use --only"),
        (["--tau", "0.1"], "--tau is for your own sampler"),
        (["nowhere:draw"], "cannot load nowhere:draw"),
        (["timed_samplers:right", "--size", "0"], "--size must be"),
        (["timed_samplers:right", "--tolerance", "2"], "tolerance is a distance"),
        (["timed_samplers:right", "--tau", "-1"], "tau"),
        (["--out", "timed_samplers.py"], "cannot write"),
    ],
)
def test_bad_input(bench, words, message):
    outcome = bench(*words)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


def test_an_accuracy_report_is_not_overwritten(bench):
    Path("results.json").touch()
    outcome = bench("--out", ".")
    assert outcome.exit_code == 2
    assert "holds an accuracy report" in outcome.stderr


def test_no_card_is_no_run(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    outcome = bench("--device", "gpu")
    assert outcome.exit_code == 2
    assert "CuPy is missing" in outcome.stderr
    assert not Path("out/bench/timings.json").exists()


def test_the_command_on_a_card(bench, card, monkeypatch):
    monkeypatch.setattr("wfverify.bench.samplers.CHECKED_NUMBERS", 4000)
    monkeypatch.setattr(CuPyDirichlet, "prepare", Write.prepare)  # The emulated GPU has no cuRAND.
    outcome = bench("--device", "gpu", "--only", "size/exact/1e2")
    assert outcome.exit_code == 0, outcome.output
    run = stored()
    assert run["label"] == run["machine"]["card"] == gpu.describe()["card"]
    assert list(run["cases"]["size/exact/1e2"]["baselines"]) == ["CuPy", "write"]
    assert run["bandwidth"] > 1e10


@pytest.fixture
def asv_benchmarks(tmp_path, monkeypatch):
    from asv_runner.discovery import disc_benchmarks

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return {benchmark.name: benchmark for benchmark in disc_benchmarks(str(ROOT / "benchmarks" / "history"))}


def test_asv_finds_time_memory_and_error(asv_benchmarks):
    found = {}
    for kind in ("time_call", "track_peak_memory", "track_error"):
        benchmark = asv_benchmarks[f"cases.cpu_methods_tau_1_griffiths.{kind}"]
        benchmark.do_setup()
        found[kind] = benchmark.func()
        benchmark.do_teardown()
    assert found["track_peak_memory"] > 32 * 500 * 4 * 8
    assert 0.03 < found["track_error"] < 0.06


def test_asv_skips_gpu_cases_without_a_card(asv_benchmarks, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert asv_benchmarks["cases.gpu_exact_C4_float64_row.time_call"].do_setup() is True


def test_asv_keeps_two_like_cards_apart(hosted_gpu, monkeypatch):
    from asv.machine import Machine

    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for name in ("hardcoded_machine_name", "get_defaults"):
        monkeypatch.setattr(Machine, name, vars(Machine)[name])
    names = set()
    for index in (0, 1):
        with hosted_gpu.xp.cuda.Device(index):
            importlib.import_module("asv_cards").setup()
        assert Machine.get_defaults()["machine"] == Machine.get_unique_machine_name()
        names.add(Machine.get_unique_machine_name())
    assert len(names) == 2
