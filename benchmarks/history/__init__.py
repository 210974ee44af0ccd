"""asv's view of the cases."""
