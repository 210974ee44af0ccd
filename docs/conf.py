"""Sphinx settings. The sources are the repository's own Markdown, and `tox -e docs` builds them."""

import shutil
from pathlib import Path

project = "wfverify"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "reports/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # The docstrings give types and shapes.

PAGES = "whole check subjects ci processes predictors samplers reports benchmarks gpu training suites scale"
METHODS = "speed peers limits mathematics reference api development"


def add_contents(_app, name, source):
    """The README has a table of the pages, so it needs no second list for the site."""
    if name == root_doc:
        pages = [f"docs/{page}" for page in (PAGES + " " + METHODS).split()] + ["reports/README", "CHANGELOG"]
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *pages, "```"])


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
