"""The ventricle at one phase, from which tracking starts."""

from dataclasses import dataclass

from cardiotrack.anatomy.template import Template, template_of
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.messages import CaseWarning


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A ``(z, y, x)`` label mask, and which of its values are the left ventricle's."""

    values: Array
    grid: Grid
    cavity: int = 1
    myocardium: int | None = None


@dataclass(frozen=True, eq=False)
class Contour:
    """The endocardium, and the epicardium where known, as template vertices in LPS mm."""

    endo: Points
    epi: Points | None = None
    labels: LabelMap | None = None
    """The mask that the contour was fitted to, on the sequence's grid. Outputs carry its labels."""
    phase: int | None = None
    """The phase that the contour belongs to, where its source says."""
    septum: Floats | None = None
    """The unit direction from the long axis to the mid-septum, where known."""
    towards_base: Floats | None = None
    """For a ring, which cannot show it: the unit direction from apex to base, where known."""
    warnings: tuple[CaseWarning, ...] = ()
    """Why an automatic contour may be wrong. They mark the result as unreliable."""
    notes: tuple[str, ...] = ()

    @property
    def template(self) -> Template:
        return template_of(self.endo)
