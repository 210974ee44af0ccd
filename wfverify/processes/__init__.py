"""What users call: one file a process, one protocol, and input validated once."""
