"""Score the trackers against known contours, as the two papers did."""
