"""Files that a release stored must open whole in every later one. Never regenerate `data/format-*`."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from wfverify import storage
from wfverify.bench.timings import Timings
from wfverify.report import comparison, wording
from wfverify.results import Results
from wfverify.train.model import Model

RELEASED = Path(__file__).parent / "data/format-1"
REPORTS = Path(__file__).parents[1] / "reports"


@pytest.mark.parametrize(
    "path",
    [*sorted(RELEASED.parent.glob("format-*/*.json")), *sorted(REPORTS.glob("*/*.json"))],
    ids=lambda path: "/".join(path.parts[-2:]),
)
def test_results_and_timings_open_whole(path):
    record = storage.load(path, Results, Timings)
    stored = json.loads(path.read_bytes()) | {"format_version": record.format_version}
    found = json.loads(record.model_dump_json(exclude_unset=True))
    for finding, original in zip(found.get("findings", []), stored.get("findings", []), strict=True):
        outcome = finding["outcome"]
        if "level_proven" not in original["outcome"]:
            finding.pop("sums_up", None)
            del outcome["level_proven"]
            for probe in outcome.get("probes", []):
                assert probe.pop("dtype", "") in probe["variant"]
    assert found == stored


def test_released_runs_claim_a_significance_level_only_where_they_had_one():
    run = storage.load(RELEASED.parent / "format-2/levels.json", Results)
    proven = {finding.name: finding.outcome.level_proven for finding in run.findings}
    assert [name for name in proven if proven[name]] == ["draws/two-steps", "bridges/rare-letter", "elbo/moran-1"]
    assert "fails any of 3 of the checks with probability at most 1e-06. No bound" in wording.methods(run)
    run.findings = [finding for finding in run.findings if not proven[finding.name]]
    assert "1e-06" not in wording.methods(run).partition("draws")[2]


@pytest.mark.parametrize("name", ["results.json", "timings.json"])
def test_format_1_compares_with_what_is_stored_today(tmp_path, name):
    old = storage.load(RELEASED / name, Results, Timings)
    storage.save(tmp_path / name, old)
    new = storage.load(tmp_path / name, Results, Timings)
    assert comparison.compare(old, new).status == "pass"
    if isinstance(new, Results):
        assert new.format_version == 3
        new.findings[1].outcome.error = 5e-12
        assert comparison.compare(old, new).verdict == "1 regression in 3 checks"


def test_a_model_opens_whole():
    model = Model.load(RELEASED / "model.safetensors")
    weights = {f"network.{name}": value for name, value in model.network.state_dict().items()}
    torch.testing.assert_close(weights, load_file(RELEASED / "model.safetensors"), rtol=0, atol=0)
    assert (model.step, model.settings.width) == (30, 2)
