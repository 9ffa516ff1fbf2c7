"""What a person has settled about a study. Each change gives a new value, so undo is a list."""

from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot
from cardiotrack.arrays import Points
from cardiotrack.result.corrections import Corrections
from cardiotrack.result.dataset import contour_of

THINNEST_WALL = 0.02
"""How near one layer comes before it pushes the other, as a share of the ventricle's size."""
DRAGGED = "The starting contour was edited by hand."


@dataclass(frozen=True, eq=False)
class Edits:
    start: Contour
    """The contour as it was found or read. Views stay aligned with it while a person drags."""
    contour: Contour
    corrections: Corrections = field(default_factory=dict)
    valve_points: Points | None = None

    @classmethod
    def starting_from(cls, contour: Contour) -> "Edits":
        return cls(contour, contour)

    @property
    def ed_phase(self) -> int:
        return self.contour.phase or 0

    def with_layers(self, endo: Points, epi: Points | None) -> "Edits":
        """A new ED contour. The mask that the old one came from no longer describes it."""
        notes = tuple(dict.fromkeys([*self.contour.notes, DRAGGED]))
        contour = replace(self.contour, endo=endo, epi=epi, labels=None, notes=notes)
        return replace(self, contour=contour)

    def with_correction(self, phase: int, endo: Points) -> "Edits":
        return replace(self, corrections={**self.corrections, phase: endo})

    def with_septum_towards(self, point: Points) -> "Edits":
        contour = self.contour
        direction = point - heart_frame(contour.endo).base
        septum = heart_frame(contour.endo, direction, towards_base=contour.towards_base).septum
        return replace(self, contour=replace(contour, septum=septum))

    def with_ed_phase(self, phase: int, endo: Points, epi: Points | None) -> "Edits":
        """Start from these layers at another phase. Valve points belonged to the old one."""
        contour = replace(self.contour, endo=endo, epi=epi, labels=None, phase=phase)
        corrections = {at: vertices for at, vertices in self.corrections.items() if at != phase}
        return Edits(self.start, contour, corrections)


def pushed_clear(layer: Points, dragged: Points, before: Points, *, outwards: bool) -> Points:
    """``layer``, moved only where the other one would cross it when dragged from ``before``."""
    normals = outward_normals(before) * (1 if outwards else -1)
    thinnest = np.minimum(
        dot(layer - before, normals), THINNEST_WALL * np.ptp(before, axis=0).max()
    )
    return layer + np.maximum(thinnest - dot(layer - dragged, normals), 0)[:, None] * normals


def with_edits(result: xr.Dataset, edits: Edits) -> xr.Dataset:
    """The result with the edits that its ED contour does not already hold."""
    if edits.corrections:
        phases, vertices = zip(*edits.corrections.items(), strict=True)
        result = result.assign(
            corrected_phases=("correction", np.array(phases)),
            corrections=(("correction", "vertex", "xyz"), np.array(vertices)),
        )
    if edits.valve_points is not None:
        result = result.assign(edited_valve_points=(("edited_hinge", "xyz"), edits.valve_points))
    return result


def edits_of(result: xr.Dataset) -> Edits:
    edits = Edits.starting_from(contour_of(result))
    if "corrections" in result:
        phases = result["corrected_phases"].values.tolist()
        edits = replace(
            edits, corrections=dict(zip(phases, result["corrections"].values, strict=True))
        )
    if "edited_valve_points" in result:
        edits = replace(edits, valve_points=result["edited_valve_points"].values)
    return edits
