"""One study as a person reviews it: edits, tracking that can be re-weighted, and exports."""
