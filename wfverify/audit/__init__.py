"""Checks of code and draws that are not ours: what `wfverify check` and `wfverify.testing` run."""
