"""The command line: a file a command, and no numerics."""
