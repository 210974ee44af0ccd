import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from wfverify import WrightFisher, machine
from wfverify.cli import app
from wfverify.commands.options import read_numbers

FOUR = "--x0 1,0,0,0 --tau 0.099 --psi 4 --pi 0.25,0.25,0.25,0.25"
WF = WrightFisher(4.0, [0.25] * 4)
PEER = Path(__file__).parents[3] / "shared" / "draws" / "ewf_two_alleles.txt"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def check(arguments):
    return CliRunner().invoke(app, ["check", *shlex.split(arguments)], catch_exceptions=False)


@pytest.mark.parametrize(("method", "status"), [("exact", 0), ("griffiths", 1)])
def test_half_a_million_draws_tell_griffiths_from_exact(method, status):
    np.save("draws.npy", WF.sample([1, 0, 0, 0], 0.099, 500_000, rng=1, method=method, dtype=np.float32))
    outcome = check(f"draws.npy {FOUR} --out out")
    assert outcome.exit_code == status
    assert ("Likely cause: Griffiths" in outcome.stdout) == bool(status)
    assert {path.name for path in Path("out").iterdir()} == {"results.json", "junit.xml", "index.html"}


@pytest.mark.parametrize("spelling", ["%.6g", "%.6f", "%.3f", "%.8e", "%.18e"])
@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize(("x0", "tau"), [(0.5, 1), (0, 0.001)])
@pytest.mark.usefixtures("blank_figures")
def test_right_draws_pass_however_they_were_printed(spelling, columns, x0, tau):
    draws = WrightFisher(0.2, [0.5, 0.5]).sample([x0, 1 - x0], tau, 20_000, rng=2, dtype=np.float32)
    np.savetxt("draws.csv", draws[:, :columns], fmt=spelling, delimiter=",")
    assert check(f"draws.csv --x0 {x0} --tau {tau} --psi 0.2 --pi 1/2,1/2").exit_code == 0


@pytest.mark.parametrize("spelling", ["%.4g", "%.5f"])
def test_rounding_is_found_however_few_draws_leave_the_boundary(spelling):
    draws = WrightFisher(0, [0.5, 0.5]).sample([2e-5, 1 - 2e-5], 0.5, 200_000, rng=0)
    draws[:70_000] = 0, 1  # That takes about five draws away, which no test can tell from chance.
    assert ((draws > 0) & (draws < 1)).any()
    np.savetxt("draws.csv", draws, fmt=spelling, delimiter=",")
    assert check("draws.csv --x0 0.00002 --tau 0.5 --psi 0").exit_code == 0


@pytest.mark.skipif(not PEER.exists(), reason="needs the shared draws")
def test_a_real_file():
    assert check(f"{PEER} --x0 0.5,0.5 --tau 0.5 --psi 1.75 --pi 4/7,3/7").exit_code == 0
    assert "time scaled by 2" in check(f"{PEER} --x0 0.5,0.5 --tau 0.25 --psi 1.75 --pi 4/7,3/7").stdout


def test_bad_rows_fail_with_their_numbers():
    draws = WF.sample([1, 0, 0, 0], 0.099, 50_000, rng=3)
    draws[6, 0], draws[40_000] = np.nan, 0.5
    np.savetxt("draws.txt", draws, header="A C G T", comments="")
    outcome = check(f"draws.txt {FOUR}")
    assert outcome.exit_code == 1
    assert "rows 7, 40001" in outcome.stdout


@pytest.mark.parametrize("form", ["counts", "frequencies", "both counts"])
@pytest.mark.usefixtures("blank_figures")
def test_a_finite_population(form):
    rng, counts = np.random.default_rng(4), np.full(20_000, 6)
    for _ in range(9):
        counts = rng.binomial(30, counts / 30)
    table = {"counts": counts, "frequencies": counts / 30, "both counts": np.stack([counts, 30 - counts], 1)}[form]
    np.savetxt("drift.csv", table, fmt="%.4g", delimiter=",")
    outcome = check("drift.csv --x0 6 --copies 30 --generations 9")
    assert outcome.exit_code == 0
    assert "τ = 0.3 and ψ = 0" in outcome.stdout
    assert check("drift.csv --x0 0.2 --copies 30 --generations 11").exit_code == 1
    assert "--copies" in check("drift.csv --x0 0.2 --tau 0.3 --psi 0").output


def test_a_function_in_the_current_folder_and_the_command_that_repeats_a_case():
    Path("own_noise.py").write_text(
        "from wfverify import WrightFisher\n"
        "def draw(x0, tau, size, seed):\n"
        "    return WrightFisher(2, [0.5, 0.5]).sample(x0, max(tau, 0.05), size, rng=seed)\n"
    )
    outcome = check("own_noise:draw --psi 2 --pi 0.5,0.5 --starts letters --tau 0.01,1 --draws 5e3 --seed 3 --out a")
    assert outcome.exit_code == 1
    assert "fails at τ = 0.01, and passes at τ = 1" in outcome.stdout
    case = json.loads(Path("a/results.json").read_text())["findings"][3]
    assert check(case["command"].removeprefix("wfverify check")).exit_code == 1
    (again,) = json.loads(Path("a/repeat/results.json").read_text())["findings"]
    assert again["name"] == case["name"] == "from letter 1 at τ = 0.01"
    assert again["outcome"]["summary"].split(":")[0] == case["outcome"]["summary"].split(":")[0]


def test_a_sweep_that_passes_says_what_it_left_open():
    Path("right_noise.py").write_text(
        "from wfverify import WrightFisher\n"
        "def draw(x0, tau, size, seed): return WrightFisher(2, [0.5, 0.5]).sample(x0, tau, size, rng=seed)\n"
    )
    outcome = check("right_noise:draw --psi 2 --pi 0.5,0.5 --starts letters --tau 0.1,1 --draws 2e3 --out a")
    assert outcome.exit_code == 0
    for words in ("τ other than 0.1, 1", "starts between the letters"):
        assert words in outcome.stdout
    assert len(json.loads(Path("a/results.json").read_text())["findings"]) == 5


def test_a_folder_of_timings_keeps_its_page():
    Path("timings.json").write_text("{}")
    outcome = check(f"a.npy {FOUR} --out .")
    assert outcome.exit_code == 2
    assert "holds timings" in outcome.stderr


def test_a_file_with_fewer_draws_than_were_asked_for():
    np.save("draws.npy", WF.sample([1, 0, 0, 0], 0.099, 100, rng=1))
    outcome = check(f"draws.npy {FOUR} --draws 101")
    assert outcome.exit_code == 2
    assert "holds 100 draws" in outcome.stderr


def test_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"wfverify {machine.release()}\n"


@given(st.lists(st.sampled_from([*"01,/.e-[] ", "nan", "inf", "9" * 400])).map("".join))
def test_any_list_of_numbers_is_read_or_refused(text):
    try:
        values = read_numbers("generations", text)
    except ValueError as error:
        assert "--generations takes numbers" in str(error)
    else:
        assert len(values) == text.count(",") + 1


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_a_printed_list_of_numbers_reads_back(values):
    assert read_numbers("tau", str(values)) == values


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"absent.npy {FOUR}", "no such file"),
        (f"absent:draw {FOUR}", "No module named 'absent'"),
        ("mine.py --psi 4 --pi 0.5,0.5", "as in mine.py:draw"),
        (f"math:pi {FOUR}", "not a function"),
        (f"a.npy {FOUR} --tau -1", "tau must"),
        (f"a.npy {FOUR} --tau 0.2,0.1", "must rise"),
        (f"a.npy {FOUR} --x0 1,0,0", "x0 must have 4 letters"),
        (f"a.npy {FOUR} --pi 0.5,0.6", "pi must sum to 1"),
        (f"a.npy {FOUR} --pi a,b", "--pi takes numbers"),
        (f"a.npy {FOUR} --draws 0", "draws must"),
        (f"a.npy {FOUR} --tolerance nan", "tolerance"),
        (f"a.npy {FOUR} --copies 10", "--psi does not apply"),
        ("a.npy --psi 4 --pi 0.5,0.5", "needs --x0 and --tau"),
        ("a.npy --x0 0.5 --copies 1000001 --generations 5", "1,000,000"),
        ("a.npy --x0 1 --copies 10 --generations 5", "one copy or all"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, cause):
    outcome = check(arguments)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr
    assert outcome.stderr.count("\n") == 1
