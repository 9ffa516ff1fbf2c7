"""The explorer: open a study, check its contour, track, review, correct and export."""

from cardiotrack.ui.explorer.layout import Explorer, build

__all__ = ["Explorer", "build"]
