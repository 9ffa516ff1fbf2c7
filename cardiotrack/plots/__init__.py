"""Figures that the app, the report and the notebooks share."""
