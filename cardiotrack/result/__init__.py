"""The result that echo and MR share, and what it can move."""
