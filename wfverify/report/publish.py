"""The end of every command that runs checks."""

from pathlib import Path

from wfverify import storage
from wfverify.report.junit import junit_xml
from wfverify.report.page import results_page
from wfverify.report.terminal import print_verdicts
from wfverify.results import Finding, Results


def publish(results: Results, out: Path, shown: list[Finding] | None = None) -> int:
    """Write results.json, junit.xml and index.html into `out`, and return the exit status.

    The verdicts are printed: all of them, or those of `shown`.
    """
    # The measurements are saved before anything else can fail: the rest can be rebuilt from them.
    try:
        storage.save(out / "results.json", results)
        storage.write(out / "junit.xml", junit_xml(results))
    finally:
        print_verdicts(results, results.findings if shown is None else shown)
    storage.write(out / "index.html", results_page({results.title: results}))
    print(f"Report: {out / 'index.html'}")
    return 0 if results.passed else 1
