"""From suite files to results: loading, workers, and saved progress."""
