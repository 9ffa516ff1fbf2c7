"""What each column of a cohort's tables means, for readers who have only the tables."""

from cardiotrack.measures.glossary import QUANTITIES, Quantity

ABSENT = "_absent"
"""Ends the name of the column that says why a measure's cell is empty."""

RECORDS = {
    "case": "The case's name, as in the case list.",
    "status": "ok, failed, or rejected by a reviewer. A rejected case keeps its numbers.",
    "reason": "Why the case failed.",
    "folder": "The folder of the case's own files.",
    "modality": "echo, mr or tagged.",
    "method": "The tracker.",
    "long_axis_motion": "seen in the images, or assumed, as with short-axis slices alone.",
    "walls_known": "all; septum, if anterior is not told from inferior; none, if only the level.",
    "warnings": "Why some measures may be wrong.",
    "warning_codes": "The warnings' codes, between spaces.",
    "notes": "All that was assumed or repaired, with the warnings.",
    "track_seconds": "The time that reading and tracking took, in seconds.",
    "cardiotrack_version": "The version that tracked the case.",
    "model_terms": "The terms of the trained models that the case used.",
    "review": "The last verdict: accepted, corrected, rejected or recheck.",
    "reviewer": "Who gave the last verdict.",
    "reviewed_at": "When, in UTC.",
    "review_reason": "The reviewer's reason.",
    "corrected_by": "Who corrected the case.",
    "review_changes": "Each correction, in words.",
}
"""The columns that are no measures."""


def quantity_of(column: str) -> Quantity | None:
    """The measure that a column holds, also as it was before a correction."""
    return QUANTITIES.get(column.removeprefix("automatic_"))


def is_users(column: str) -> bool:
    """Whether a column of the cohort's table came from the case list, or was added by hand."""
    return column not in RECORDS and quantity_of(column.removesuffix(ABSENT)) is None


def define(column: str) -> tuple[str, str, str]:
    """A column's name for people, its unit and its definition.

    >>> define("sv_ml")
    ('Stroke volume', 'mL', 'EDV less ESV.')
    """
    if (quantity := quantity_of(column)) is None:
        if explained := QUANTITIES.get(column.removesuffix(ABSENT)):
            return f"{explained.label}: why absent", "", "Why the data do not give it."
        own = "Yours, from the case list or added to cohort.csv."
        return column.replace("_", " ").capitalize(), "", RECORDS.get(column, own)
    if column not in QUANTITIES:
        return f"{quantity.label}, automatic", quantity.unit, "Before the reviewer's correction."
    is_indexed = quantity.unit.endswith("/m²")
    definition = "Over the body surface area." if is_indexed else quantity.definition
    return quantity.label, quantity.unit, definition or f"{quantity.label}."
