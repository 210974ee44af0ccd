"""One list of timed cases, which `wfverify bench`, asv and pytest-benchmark all run."""
