"""Motion tracking in cine and tagged MR, a file a step."""
