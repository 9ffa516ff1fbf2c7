"""The default tracker, which solves for the motion of the whole wall in all phases at once."""
