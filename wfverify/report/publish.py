"""The end of every command that checks or times something."""

from pathlib import Path

from wfverify import storage
from wfverify.report import terminal
from wfverify.report.junit import junit_xml
from wfverify.report.page import page
from wfverify.report.stored import StoredRun
from wfverify.results import Results


def publish(run: StoredRun, out: Path, verbose: bool = True) -> int:
    """Store the run in `out` with its page, print its verdicts, and return the exit status."""
    accuracy = {run.title: run} if isinstance(run, Results) else {}
    timings = {} if isinstance(run, Results) else {run.label: run}
    # The measurements are saved before anything else can fail: the rest can be rebuilt from them.
    try:
        storage.save(out / ("results.json" if accuracy else "timings.json"), run)
        if isinstance(run, Results):
            storage.write(out / "junit.xml", junit_xml(run))
    finally:
        terminal.print_run(run, verbose)
    storage.write(out / "index.html", page(accuracy, timings))
    print(f"Report: {out / 'index.html'}")
    return 0 if run.passed else 1
