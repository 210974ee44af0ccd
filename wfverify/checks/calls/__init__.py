"""The measurements of each kind of method that a subject may have. Each module's `judge_…` takes a `Setting`."""
