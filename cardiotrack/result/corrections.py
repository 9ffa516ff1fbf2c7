"""What a person changes in a track: corrected contours at further phases, and drags.

Both displace the finished track. So the mask, the slices' alignment and the segmented borders stay
as they were, and a small edit makes a small, local change, which tracking again would not promise.
Only an echo track without segmented borders is computed anew, from its corrected contours.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import outward_normals
from cardiotrack.anatomy.vectors import dot, length
from cardiotrack.arrays import Floats, Points
from cardiotrack.messages import InputError
from cardiotrack.registration.bspline import Deformation, DeformationFitter
from cardiotrack.result.dataset import (
    LAYERS,
    contour_of,
    deformation_of,
    parameters_of,
    placement_of,
    stored_record,
)

Corrections = Mapping[int, Points]
"""Endocardial vertices at phases other than ED, which the track must pass through."""

VALVE, SEPTUM, NEW_ED = "valve", "septum", "ed"
UNEDITED = "unedited_"
"""Before the name of a layer's positions, as they were tracked."""

REACH = {"least": 0.045, "growth": 2.0, "most": 0.2}
"""The standard deviation of the Gaussian by which a wall follows a drag. It grows with the drag's
length, between two shares of the ventricle's size, so that a nudge stays local and a long pull
leaves no spike."""
THINNEST_WALL = 0.02
"""How near one layer comes before it pushes the other, as a share of the ventricle's size."""
_FITTED_STRIDE = 5
"""The deformation is fitted to every fifth vertex of a surface. Five does not divide a ring, so
they lie in no columns."""
_FIT_TOLERANCE = 0.03
"""Looser than a tracker's, since a coarse lattice would ring if it had to meet both layers."""


def check_corrections(corrections: Corrections, endo: Points, ed_phase: int, count: int) -> None:
    for phase, vertices in corrections.items():
        if phase == ed_phase or not 0 <= phase < count:
            raise InputError(
                f"A correction belongs to a phase from 0 to {count - 1} other than ED "
                f"({ed_phase}), not to {phase}."
            )
        if np.shape(vertices) != endo.shape or not np.isfinite(vertices).all():
            raise InputError(f"The correction at phase {phase} must move the contour's vertices.")


def interpolate_phases(at_anchors: Mapping[int, Floats], count: int, *, full_cycle: bool) -> Floats:
    """Interpolate values at the known phases linearly onto all phases, on a new first axis."""
    known = sorted(at_anchors)
    period = count if full_cycle else None
    shares = [np.interp(np.arange(count), known, one, period=period) for one in np.eye(len(known))]
    return np.tensordot(np.transpose(shares), [at_anchors[phase] for phase in known], 1)


def offsets_to(known: Mapping[int, Points], positions: Points, *, full_cycle: bool) -> Floats:
    """What to add to ``(phase, vertex, 3)`` positions so that they meet the ``known`` contours.

    ``known`` holds ED and the corrections. An offset fades linearly in time to the next of them.
    """
    misses = {phase: vertices - positions[phase] for phase, vertices in known.items()}
    return interpolate_phases(misses, len(positions), full_cycle=full_cycle)


def with_corrections(result: xr.Dataset, corrections: Corrections) -> xr.Dataset:
    """A finished track that meets each correction exactly. Both layers move alike."""
    if not corrections:
        return result
    endo, ed_phase = result["positions"].values, int(result.attrs["ed_phase"])
    check_corrections(corrections, endo[ed_phase], ed_phase, len(endo))
    known = {ed_phase: endo[ed_phase], **corrections}
    offsets = offsets_to(known, endo, full_cycle=bool(result.attrs["full_cycle"]))
    layers = {name: result[name].values + offsets for name in LAYERS.values() if name in result}
    parameters = parameters_of(result) | {"corrected_phases": sorted(map(int, corrections))}
    return with_layers(result, layers).assign_attrs(parameters=json.dumps(parameters))


def with_layers(result: xr.Dataset, layers: Mapping[str, Points]) -> xr.Dataset:
    """The result with new positions, and a deformation that has changed as they have."""
    deformation, ed_phase = deformation_of(result), int(result.attrs["ed_phase"])
    template = template_of(layers["positions"])
    some = np.flatnonzero(template.is_wall)[:: _FITTED_STRIDE if len(template.faces) else 1]
    before = np.concatenate([result[name].values[:, some] for name in layers], axis=1)
    after = np.concatenate([positions[:, some] for positions in layers.values()], axis=1)
    fitter = DeformationFitter(before[ed_phase], deformation.lattice, tolerance=_FIT_TOLERANCE)
    change = fitter.fit(before[ed_phase] + after - before).coefficients
    layers = {**layers, "deformation": (deformation.coefficients + change).astype(np.float32)}
    return result.assign({name: result[name].copy(data=data) for name, data in layers.items()})


class Edit(NamedTuple):
    """One entry of the option ``edits``.

    >>> str(Edit.parse("endo@7:10:-4.5:0:1.25:0:0")), Edit.parse("ed@3").words
    ('endo@7:10:-4.5:0:1.25:0:0', 'Tracked anew from the contour at phase 3.')
    """

    part: str
    """A layer, ``VALVE`` with a hinge's number, ``SEPTUM`` or ``NEW_ED``."""
    phase: int
    """In the input."""
    grip: tuple[float, ...] = ()
    """Where the drag began, in the result's LPS mm."""
    shift: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Edit":
        part, phase, *rest = text.replace("@", ":").split(":")
        numbers = tuple(map(float, rest))
        return cls(part, int(phase), numbers[:3], numbers[3:])

    def __str__(self) -> str:
        numbers = (f":{round(mm, 2) + 0.0:g}" for mm in (*self.grip, *self.shift))
        return f"{self.part}@{self.phase}{''.join(numbers)}"

    @property
    def hinge(self) -> int | None:
        return int(self.part.removeprefix(VALVE)) if self.part.startswith(VALVE) else None

    @property
    def words(self) -> str:
        if self.part == NEW_ED:
            return f"Tracked anew from the contour at phase {self.phase}."
        if self.part == SEPTUM:
            return "Turned the septum's mark."
        part = f"{self.part}cardium" if self.hinge is None else f"valve point {self.hinge + 1}"
        return f"Dragged the {part} by {np.linalg.norm(self.shift):.1f} mm at phase {self.phase}."


def dragged_phases(drags: Iterable[Edit]) -> set[int]:
    """The phases whose wall was set by hand. Turning the septum's mark sets none."""
    return {drag.phase for drag in drags if drag.part != SEPTUM}


def edits_of(result: xr.Dataset) -> list[str]:
    """A sentence for each thing that a person changed by hand, from the result's record."""
    return _edits_in_words(stored_record(result))


def _edits_in_words(record: Mapping[str, Any]) -> list[str]:
    listed = {name: ", ".join(map(str, record.get(name, ()))) for name in ("exclude", "correction")}
    pairs = {
        name: ", ".join(f"{key} {value}" for key, value in record.get(name, {}).items())
        for name in ("series", "slices")
    }
    sentences = {
        "clicks": "Started from three clicks.",
        "septum": "Set the septum's side.",
        "valve_points": "Placed valve points at ED.",
        "correction": f"Gave the contour at phase {listed['correction']}.",
        "series": f"Gave series their roles: {pairs['series']}.",
        "slices": f"Chose basal slices (slice@phase): {pairs['slices']}.",
        "exclude": f"Excluded segment {listed['exclude']}.",
    }
    drags = [Edit.parse(text).words for text in record.get("edits", ())]
    for loop, own in record.get("per_loop", {}).items():
        drags += [f"{loop}: {sentence}" for sentence in _edits_in_words(own)]
    return [sentence for name, sentence in sentences.items() if record.get(name)] + drags


def hinge_views(result: xr.Dataset) -> list[str]:
    views = result["valve_points"].attrs["views"].split() if "valve_points" in result else []
    return [view for view in views for _ in range(2)]


def aligned_hinges(result: xr.Dataset) -> Points:
    """The ``(phase, hinge, 3)`` valve points in the frame of the surfaces."""
    matrices = np.array([placement_of(result, view) for view in hinge_views(result)])
    turned = np.einsum("nij,pnj->pni", matrices[:, :3, :3], result["valve_points"].values)
    return turned + matrices[:, :3, 3]


def apply_drags(
    result: xr.Dataset, drags: Sequence[Edit], corrected: Iterable[int] = ()
) -> xr.Dataset:
    """The result after each drag in turn. Phases count in the result.

    A drag fades in time to nothing at ED and at each phase that was ``corrected`` or dragged
    before, so it never moves a contour that was set by hand at another phase.
    """
    if not drags:
        return result
    layers = [name for name in LAYERS.values() if name in result]
    result = result.assign({UNEDITED + n: result[n] for n in layers if UNEDITED + n not in result})
    settled = {int(result.attrs["ed_phase"]), *corrected}
    for drag in drags:
        result = _turned(result, drag) if drag.part == SEPTUM else _dragged(result, drag, settled)
        settled |= dragged_phases([drag])
    return result


def _turned(result: xr.Dataset, drag: Edit) -> xr.Dataset:
    contour = contour_of(result)
    direction = np.add(drag.grip, drag.shift) - heart_frame(contour.endo).base
    frame = heart_frame(contour.endo, direction, towards_base=contour.towards_base)
    return result.assign(septum=("xyz", frame.septum))


def _dragged(result: xr.Dataset, drag: Edit, settled: Collection[int]) -> xr.Dataset:
    layers = {part: result[name].values for part, name in LAYERS.items() if name in result}
    count, ed, hinge = result.sizes["phase"], int(result.attrs["ed_phase"]), drag.hinge
    has_part = drag.part in layers if hinge is None else hinge < len(hinge_views(result))
    if not (has_part and 0 <= drag.phase < count):
        raise InputError(f"In `edits`, this track has no {drag.part} at the phase of one drag.")
    at_phases = {phase: np.array(float(phase == drag.phase)) for phase in {*settled, drag.phase}}
    shares = interpolate_phases(at_phases, count, full_cycle=bool(result.attrs["full_cycle"]))
    shift, size = np.array(drag.shift), np.ptp(layers["endo"][ed], axis=0).max()
    reach = min(REACH["least"] * size + REACH["growth"] * length(shift), REACH["most"] * size)

    def pull(points: Points, centre: Points) -> Floats:
        return np.exp(-0.5 * (length(points - centre) / reach) ** 2)

    # A valve point takes the rim of both layers along.
    moving = list(layers) if hinge is not None else [drag.part]
    held = layers[moving[0]]
    vertex = length(held[drag.phase] - drag.grip).argmin()
    deformation, moved = deformation_of(result), dict(layers)
    for part in moving:
        before = layers[part][drag.phase]
        change = pull(before, held[drag.phase, vertex])[:, np.newaxis] * shift
        if drag.phase == ed:
            # The contour now lies on other tissue, and takes that tissue's motion.
            change = deformation.trajectories(before + change) - deformation.trajectories(before)
        moved[part] = layers[part] + shares[:, np.newaxis, np.newaxis] * change
    if len(moving) < len(layers):
        [other] = set(layers) - set(moving)
        moved[other] = pushed_clear(layers[other], moved[drag.part], held, outwards=other == "epi")
    changed = {LAYERS[part]: positions for part, positions in moved.items()}
    if drag.phase != ed:
        lattice, tissue = deformation.lattice, held[ed, vertex]
        bump = pull(lattice.centres(), tissue)[np.newaxis, ..., np.newaxis] * np.ones(3)
        bump = bump[0] * shift / Deformation(bump, lattice).displacement(tissue, 0)
        changed["deformation"] = deformation.coefficients + np.multiply.outer(shares, bump)
    if hinge is not None:
        as_acquired = shift @ placement_of(result, hinge_views(result)[hinge])[:3, :3]
        changed["valve_points"] = result["valve_points"].values.copy()
        changed["valve_points"][:, hinge] += np.outer(shares, as_acquired)
    return result.assign(
        {n: result[n].copy(data=values.astype(result[n].dtype)) for n, values in changed.items()}
    )


def pushed_clear(layer: Points, dragged: Points, before: Points, *, outwards: bool) -> Points:
    """``layer``, moved only where the other one would cross it when dragged from ``before``."""
    normals = outward_normals(before) * (1 if outwards else -1)
    size = np.ptp(before, axis=-2).max()
    thinnest = np.minimum(dot(layer - before, normals), THINNEST_WALL * size)
    return layer + np.maximum(thinnest - dot(layer - dragged, normals), 0)[..., None] * normals
