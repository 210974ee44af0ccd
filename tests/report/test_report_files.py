import csv
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from wfverify import storage
from wfverify.cli import app
from wfverify.report import figures, paper, ranges, terminal
from wfverify.report.publish import publish
from wfverify.results import Results


def test_publishing_gives_three_files_and_the_status(tmp_path, varied, markup, capsys):
    assert publish(varied, tmp_path) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "junit.xml", "index.html"}
    printed = capsys.readouterr().out
    assert "3 of 4 checks failed" in printed
    assert "[/bold]" in printed
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert suite.findall("testcase/failure")[1].get("message") == markup


def test_only_a_run_with_checks_passes(tmp_path, results, finding):
    assert publish(results(finding()), tmp_path) == 0
    assert publish(results(), tmp_path) == 1


def test_an_inconclusive_check_is_no_pass(tmp_path, results, finding, capsys):
    assert publish(results(finding(), finding("blind", inconclusive=True)), tmp_path) == 1
    assert "1 of 2 checks is inconclusive" in capsys.readouterr().out
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("failures"), suite.find("testcase/failure").get("type")) == ("1", "inconclusive")


def test_the_terminal_has_a_line_for_a_claim_that_holds(tmp_path, results, finding, capsys):
    publish(results(*(finding(f"law/{i}", error=i * 1e-3, unit="CDF gap") for i in range(11))), tmp_path)
    first, verdict, _ = capsys.readouterr().out.splitlines()
    assert first.startswith("PASS  The law is right. (11 checks")
    assert "0.01" in first
    assert verdict == "All 11 checks hold."


def test_a_pass_is_a_short_table_by_process_and_method(capsys):
    run = storage.load(Path(__file__).parents[2] / "reports/baseline/results.json", Results)
    terminal.print_run(run, verbose=False)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 16
    assert max(map(len, lines)) <= 80
    assert {"WrightFisher", "Moran"} < set(lines[0].split())
    assert any(re.match(r"log_evidence +✓ 1\d \(\d\)", line) for line in lines)
    assert lines[-1] == f"All {len(run.findings)} checks hold."


def test_a_failure_says_each_thing_once(results, finding, probes, capsys):
    wrong = [finding(f"law/{i}", False, i + 1, cause="time scaled by 2", probes=probes("ffp")) for i in range(3)]
    other = finding("other", False, cause="time scaled by 2").model_copy(update={"claim": "Another claim."})
    terminal.print_run(results(finding("right"), other, *wrong, finding("odd", False, cause="NaN")), verbose=False)
    printed = capsys.readouterr().out
    assert [printed.count(words) for words in ("time scaled by 2", "NaN", "law/0", "law/1", "PASS")] == [1, 1, 1, 1, 0]


def test_ranges_take_the_worst_probe_and_tell_an_approximation_from_a_fault(results, finding, probes):
    run = results(
        finding("a", probes=probes("ppppp") + probes("ppff", variant="Griffiths")),
        finding("b", passed=False, probes=probes("ppfip")),
    )
    assert {track.label: track.ranges for track in ranges.tracks(run.findings)} == {
        "sample": "fails at τ = 0.1; holds at τ = 0.001 to 0.01 and 1 to 10",
        "sample, Griffiths": "not safe at τ = 0.1 to 1; holds at τ = 0.001 to 0.01",
    }


def test_exports_state_what_was_measured_and_how(tmp_path, results, finding, probes):
    measured = {"error": 0.033, "tolerance": 0.05, "noise": 0.004, "unit": "CDF gap", "tests": ["binomial tests"]}
    paper.export({"run": results(finding(**measured, probes=probes("pp")))}, {}, tmp_path)
    (row,) = csv.DictReader((tmp_path / "checks.csv").read_text("utf-8").splitlines())
    stated = [row[key] for key in ("error", "tolerance", "noise", "unit", "tests", "parameters")]
    assert stated == ["0.033", "0.05", "0.004", "CDF gap", "binomial tests", '{"psi": 4.0}']
    methods = (tmp_path / "methods.txt").read_text("utf-8")
    for fact in ("0.033", "tolerance of 0.05", "ψ = 4", "τ = 0.001 to 0.01", "binomial tests"):
        assert fact in methods
    assert (tmp_path / "where-it-holds.pdf").read_bytes().startswith(b"%PDF")


def test_exports_for_a_paper(tmp_path, varied, markup):
    storage.save(tmp_path / "results.json", varied)
    assert CliRunner().invoke(app, ["report", str(tmp_path), "--out", str(tmp_path)]).exit_code == 0
    folder = tmp_path / "paper"
    assert (folder / "values-figure-1.pdf").read_bytes().startswith(b"%PDF")
    with (folder / "values-table-1.csv").open(newline="") as file:
        assert list(csv.reader(file))[1] == [f"'{markup}", repr(1 / 3), "-7"]
    latex = (folder / "values-table-1.tex").read_text()
    assert latex.isascii()
    assert r"\input" not in latex
    assert r"$1 \times 10^{-9}$" in latex
    methods = (folder / "methods.txt").read_text()
    for fact in ("wfverify 0.1.0", "seed 17", "6,000 draws", "30 digits", "1e-06"):
        assert fact in methods


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path, varied):
    paper.export({"run": varied}, {}, tmp_path)
    body = r"\input{methods}\input{checks}\input{values-table-1}\begin{figure}\input{values-figure-1}\end{figure}"
    (tmp_path / "main.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    built = subprocess.run(["pdflatex", "-halt-on-error", "main"], cwd=tmp_path, capture_output=True, input=b"")
    assert built.returncode == 0, built.stdout.decode()


def test_names_become_distinct_safe_files():
    taken = set()
    assert [paper.file_stem(name, taken) for name in ("../a/b", "A b", "τ")] == ["a-b", "a-b-2", "unnamed"]


def test_a_figure_always_gives_the_same_bytes(varied):
    figure = varied.findings[0].outcome.figures[0]
    assert figures.draw(figure, "svg") == figures.draw(figure, "svg")
