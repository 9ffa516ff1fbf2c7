"""The explorer: open a study, check its contour, track, review, correct and export."""

from cardiotrack.ui.explorer.page import Explorer

__all__ = ["Explorer"]
