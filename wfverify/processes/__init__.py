"""What users call: one file a process, one protocol, input checked once at the door."""
