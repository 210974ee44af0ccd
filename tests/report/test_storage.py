import json
import math

import pytest

from wfverify import storage
from wfverify.results import Results


def test_results_come_back_with_their_infinities(tmp_path, varied):
    path = tmp_path / "results.json"
    storage.save(path, varied)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = storage.load(path, Results)
    assert loaded.findings[2].outcome.error == math.inf
    assert loaded.model_dump_json() == varied.model_dump_json()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_saved_again_by_an_editor(tmp_path, results, finding, encoding):
    run = results(finding(name="τ"))
    path = tmp_path / "results.json"
    path.write_text(run.model_dump_json(indent=2), encoding=encoding, newline="\r\n")
    assert storage.load(path, Results) == run


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "results.json"
    storage.write(path, "old")
    with pytest.raises(KeyboardInterrupt), storage.replacing(path) as temporary:
        temporary.write_text("half of the n")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:50], "cut short"),
        (lambda text: "[]", "not a wfverify-results file"),
        (lambda text: text.replace('"format_version":3', '"format_version":4'), "format version 4"),
        (lambda text: text.replace('"passed":true', '"passed":"maybe"'), "findings.0.outcome.passed"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, results, finding, change, cause):
    path = tmp_path / "results.json"
    path.write_text(change(results(finding()).model_dump_json()))
    with pytest.raises(ValueError, match=cause):
        storage.load(path, Results)


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(ValueError, match="cannot write to the folder"):
        storage.prepare_folder(tmp_path / "out")
