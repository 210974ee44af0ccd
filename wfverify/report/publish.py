"""The end of every command that runs checks."""

from pathlib import Path

from wfverify import storage
from wfverify.report.junit import junit_xml
from wfverify.report.page import results_page
from wfverify.report.terminal import print_verdicts
from wfverify.results import Results


def publish(results: Results, out: Path | None) -> int:
    """Print the verdicts, write results.json, junit.xml and index.html into `out`, and return the exit status."""
    print_verdicts(results)
    if out is not None:
        # The measurements go first: the other two can be rebuilt from them.
        storage.save(out / "results.json", results)
        storage.write(out / "junit.xml", junit_xml(results))
        storage.write(out / "index.html", results_page({results.title: results}))
        print(f"Report: {out / 'index.html'}")
    return 0 if results.passed else 1
