"""Step 1: sort a study into views by geometry and content."""

from cardiotrack.mr.views.model import Tagged, Unused, Views
from cardiotrack.mr.views.sorting import ROLES, sort_study, views_of_sequence

__all__ = [
    "ROLES",
    "Tagged",
    "Unused",
    "Views",
    "sort_study",
    "views_of_sequence",
]
