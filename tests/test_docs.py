"""Every example in the manual runs: each page in an empty folder, its blocks in order."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("$ wfverify"):
            command = [Path(sys.executable).with_name("wfverify"), *shlex.split(line, comments=True)[2:]]
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "120"})
            assert done.returncode == line.endswith("# exits 1"), f"{line}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "example"}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "console":
            run_commands(block)
        else:
            exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
