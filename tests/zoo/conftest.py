# These hold no tests, and need both PyTorch and JAX to be imported.
collect_ignore = ["blind.py", "measure_blind.py"]
