"""The command line: flags and printing, and no numerics."""
