"""The end of every command that runs checks."""

from pathlib import Path

from wfverify import storage
from wfverify.report.junit import junit_xml
from wfverify.report.page import results_page
from wfverify.report.terminal import print_verdicts
from wfverify.results import Results


def publish(results: Results, out: Path) -> int:
    """Print the verdicts, write results.json, junit.xml and index.html into `out`, and return the exit status."""
    # The measurements are saved before anything else can fail: the rest can be rebuilt from them.
    try:
        storage.save(out / "results.json", results)
        storage.write(out / "junit.xml", junit_xml(results))
    finally:
        print_verdicts(results)
    storage.write(out / "index.html", results_page({results.title: results}))
    print(f"Report: {out / 'index.html'}")
    return 0 if results.passed else 1
