"""One file a command: arguments in, exit status out. Heavy modules load inside the command that needs them."""
