import math

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from wfverify import storage
from wfverify.cli import app


@pytest.fixture
def compare(tmp_path):
    def run(old, new, *options):
        for path, stored in ((tmp_path / "old.json", old), (tmp_path / "new" / "results.json", new)):
            version = 1 if stored.title == "format 1" else stored.format_version
            storage.write(path, stored.model_dump_json().replace(':3,"title"', f':{version},"title"'))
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


def draws(gap, count=10**6, tolerance=0.0, **more):
    noise = 3 / count**0.5
    return {
        "passed": gap <= tolerance + noise,
        "error": gap,
        "tolerance": tolerance,
        "noise": noise,
        "smallest_fault": tolerance + 2 * noise,
        "unit": "CDF gap",
        "draws": count,
        "deterministic": False,
    } | more


def released_draws(gap, count=10**6):
    """As format 1 stored them."""
    ratio = gap * count**0.5 / 3
    summary = f"P(x[0] ≤ 0.2) is 0.3: {ratio:.2f} times the limit; CDFs differ by {gap:.2g}"
    return draws(gap, count, error=ratio, noise=None, smallest_fault=None, unit="", summary=summary) | {"tolerance": 1}


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        (draws(0.04), draws(0.98), 1, "grew from 0.04 ± 0.003 CDF error to 0.98"),
        (draws(0.04), draws(0.05), 1, "WORSE  law"),
        (draws(0.04), draws(0.045), 0, "still fails"),
        (draws(0.04), draws(0.98, 100), 1, "WORSE  law"),
        (draws(0.04), draws(0.04, 1000), 1, "LESS POWER  law"),
        (draws(0.004), draws(0.004, 500_000), 1, "LESS POWER  law"),
        (draws(0.04), draws(0.04, tolerance=0.05), 1, "LESS POWER  law"),
        (draws(0.04), draws(0.001), 0, "fixed"),
        (draws(0.001), draws(0.001, 500_000), 0, "No regression"),
        (draws(0.001), draws(0.01, 10_000), 1, "Inconclusive: a regression could be hidden in 1 of 1 check"),
        (draws(0.001, tolerance=0.1), draws(0.01, 10_000, 0.1), 1, "LESS POWER  law"),
        (draws(0.01, 10_000), draws(0.001), 0, "No regression"),
        (draws(0.04), draws(0.5, unit="share of NaN", summary="NaN"), 1, "fails in another way"),
        (draws(0.04), draws(0.04, error=math.nan), 1, "WORSE  law"),
        (draws(0, inconclusive=True), draws(0, inconclusive=True), 1, "INCONCLUSIVE  law"),
        (draws(0, inconclusive=True), draws(0.5), 1, "NEWLY FAILS  law"),
        (released_draws(0.04), released_draws(0.98), 1, "WORSE  law"),
        (released_draws(0.04), draws(0.98), 1, "WORSE  law"),
        (released_draws(0.04), draws(0.041), 0, "still fails"),
        (released_draws(0.04), draws(0.04, 1000), 1, "1,000 draws, against 1,000,000"),
        ({"passed": False, "error": 1e-6}, {"passed": False, "error": 1.2e-6, "unit": "nats"}, 0, "still fails"),
        ({"passed": False, "error": 1e-6}, {"passed": False, "error": 1e-5, "unit": "nats"}, 1, "WORSE  law"),
        ({"passed": False, "error": 1e-6}, {"error": 1e-6, "tolerance": 1e-3}, 1, "LESS POWER  law"),
    ],
)
def test_growth_and_power(compare, results, finding, old, new, status, words):
    outcome = compare(
        *(results(finding(**run), title="today" if run.get("unit") else "format 1") for run in (old, new))
    )
    assert outcome.exit_code == status
    assert words in outcome.stdout


@pytest.mark.parametrize(
    ("statuses", "errors", "status", "words"),
    [
        ("ffp", [0.5, 0.1, 0], 0, "still fails"),
        ("fff", [0.5, 0.1, 0.1], 1, "now fails for sample at τ = 0.1"),
        ("ffp", [0.5, 0.4, 0], 1, "grew from 0.1 to 0.4"),
        ("ff", [0.5, 0.1], 1, "no longer covers sample at τ = 0.1"),
    ],
)
def test_a_failure_may_not_spread(compare, results, finding, probes, statuses, errors, status, words):
    old, new = draws(0.5, probes=probes("ffp", [0.5, 0.1, 0])), draws(0.5, probes=probes(statuses, errors))
    outcome = compare(results(finding(**old)), results(finding(**new)))
    assert outcome.exit_code == status
    assert words in outcome.stdout


def test_a_safe_range_may_not_shrink(compare, results, finding, probes):
    wide, narrow = (results(finding(probes=probes(statuses, variant="bfloat16"))) for statuses in ("fpp", "ffp"))
    assert "now fails for sample bfloat16 at τ = 0.01" in compare(wide, narrow).stdout
    assert compare(narrow, wide).exit_code == 0


def test_a_sweep_is_compared_unless_it_only_sums_up_its_cases(compare, results, finding):
    def sweep(seconds, **outcome):
        claim = "The sampler is right at every start and time tried."
        return finding("sweep", **outcome).model_copy(update={"claim": claim, "seconds": seconds})

    released = results(sweep(0, passed=False, error=None), finding(), title="format 1")
    assert compare(released, results(sweep(1, **draws(0.04)), finding())).exit_code == 0
    assert compare(released, results(finding())).exit_code == 0
    assert compare(results(sweep(0, error=None), title="format 1"), results(sweep(1, **draws(0.04)))).exit_code == 1
    assert compare(results(sweep(1, **draws(0.04))), results(sweep(1, **draws(0.9)))).exit_code == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({"parameters": {"psi": 2, "pi": [0.5, 0.5]}}, {"parameters": {"psi": 8, "pi": [0.5, 0.5]}}, "ψ = 2 before"),
        ({"parameters": {}}, {"parameters": {"selection": [1, 0]}}, "selection = unset before"),
        ({"command": "wfverify check a:f --dtype float32"}, {"command": "wfverify check a:f"}, "--dtype = float32"),
        ({"parameters": {"subject": "a:f", "draws": 5}}, {"parameters": {"subject": "b:f", "plot": True}}, ""),
        ({"command": "wfverify check a:f --psi 2 --out a"}, {"command": "wfverify check b:f --psi 2 --seed 1"}, ""),
    ],
)
@pytest.mark.parametrize("passed", [True, False])
def test_runs_of_other_settings_are_not_compared(compare, results, finding, old, new, words, passed):
    outcome = compare(results(finding(passed=passed).model_copy(update=old)), results(finding().model_copy(update=new)))
    assert outcome.exit_code == bool(words)
    assert (words or "No regression") in outcome.stdout


def test_runs_on_other_devices_are_not_compared(compare, results, finding):
    assert compare(results(finding()), results(finding()).model_copy(update={"device": "gpu"})).exit_code == 1


def test_runs_that_show_nothing_do_not_pass(compare, results, finding):
    broken = results(finding().model_copy(update={"outcome": None, "problem": "it raised"}))
    assert "WORSE" in compare(results(finding(passed=False)), broken).stdout
    assert compare(broken, broken).exit_code == 1
    assert compare(results(), results()).exit_code == 1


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
