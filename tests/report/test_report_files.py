import csv
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from wfverify import storage
from wfverify.cli import app
from wfverify.report import figures, paper
from wfverify.report.publish import publish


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
    paper.export(varied, tmp_path)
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
