"""Step 1: sort a study into views by geometry and content."""

from cardiotrack.mr.views.model import LONG_AXIS_DEGREES, Tagged, Unused, Views
from cardiotrack.mr.views.sorting import ROLES, sort_study, views_of_sequence

__all__ = [
    "LONG_AXIS_DEGREES",
    "ROLES",
    "Tagged",
    "Unused",
    "Views",
    "sort_study",
    "views_of_sequence",
]
