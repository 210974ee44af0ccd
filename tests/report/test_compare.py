import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from wfverify import storage
from wfverify.cli import app


@pytest.fixture
def compare(tmp_path):
    def run(old, new, *options):
        storage.save(tmp_path / "old.json", old)
        storage.save(tmp_path / "new" / "results.json", new)
        return CliRunner().invoke(app, ["compare", str(tmp_path / "old.json"), str(tmp_path / "new"), *options])

    return run


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ({}, {}, 0, "No regression"),
        ({}, {"passed": False}, 1, "NEWLY FAILS  law"),
        ({}, {"name": "other"}, 1, "DISAPPEARED  law"),
        ({"passed": False}, {"passed": False}, 0, "still fails  law"),
        ({"passed": False}, {}, 0, "fixed  law"),
        ({"error": 2e-13}, {"error": 2e-12}, 1, "LOST DIGITS  law"),
        ({"error": 2e-13}, {"error": 1.9e-12}, 0, "No regression"),
        ({"error": 0.0}, {"error": 9e-14}, 0, "No regression"),
        ({"error": 1e-16}, {"error": 5e-12}, 1, "LOST DIGITS  law"),
        ({"error": 1e-16}, {"error": 1e-9, "tolerance": 1e-3}, 1, "LOST DIGITS  law"),
        ({"error": 0.0, "tolerance": 0.0}, {"error": 0.0, "tolerance": 0.0}, 0, "No regression"),
        ({"error": 5e-12}, {"error": 1e-15}, 0, "gained digits  law"),
        ({"deterministic": False}, {"error": 9e-12, "deterministic": False}, 0, "No regression"),
    ],
)
def test_gate(compare, results, finding, old, new, status, words):
    outcome = compare(results(finding(**old)), results(finding(**new), seed=5, cpu="Another"))
    assert outcome.exit_code == status
    assert words in outcome.stdout


@pytest.mark.parametrize(("passed", "status"), [(True, 0), (False, 1)])
def test_an_added_check_counts_only_if_it_fails(compare, results, finding, passed, status):
    assert compare(results(finding()), results(finding(), finding("added", passed))).exit_code == status


def test_markdown_keeps_text_as_text(compare, results, varied):
    outcome = compare(results(), varied, "--markdown")
    html = MarkdownIt().enable("table").render(outcome.stdout)
    assert outcome.exit_code == 1
    assert "3 regressions in 4 checks" in html
    assert "<script>" not in html
    assert "a_b &amp; c|d</td>" in html


def test_a_missing_file_is_one_line_and_status_2(tmp_path):
    outcome = CliRunner().invoke(app, ["compare", str(tmp_path), str(tmp_path)])
    assert outcome.exit_code == 2
    assert outcome.stderr == f"wfverify: cannot read {tmp_path}: the folder holds no results.json or timings.json\n"


def test_a_log_that_cannot_spell_greek_keeps_the_status(tmp_path, results, finding):
    storage.save(tmp_path / "results.json", results(finding("τ", passed=False)))
    outcome = CliRunner(charset="cp1252").invoke(app, ["compare", str(tmp_path), str(tmp_path)])
    assert outcome.exit_code == 0
    assert "still fails" in outcome.stdout
