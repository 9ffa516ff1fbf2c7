"""Step 3: undo the shifts between breath-holds."""
