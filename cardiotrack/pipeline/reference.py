"""Someone else's contours of a case, at the phases that they hold, and how a result compares."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import cavity_size, dice, voxelise
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contours
from cardiotrack.io.frames import is_image_file, read_image
from cardiotrack.io.source import list_sources
from cardiotrack.io.store import open_result
from cardiotrack.measures.measure import Measures
from cardiotrack.messages import InputError
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.saved import check_tracked_on
from cardiotrack.pipeline.start import placed_contour
from cardiotrack.result.dataset import image_grid_of, shifts_of
from cardiotrack.segment.checks import border_fit, border_warnings


@dataclass(frozen=True, eq=False)
class Reference:
    positions: Points
    """The ``(phase, vertex, 3)`` endocardium, NaN at the phases that it lacks."""
    cavities: Mapping[int, Array] = field(default_factory=dict)
    """By phase, the masks that it was fitted to. These lie on the slices as acquired."""
    is_doubtful: bool = False
    """Whether it follows no border in the images."""

    @property
    def phases(self) -> Array:
        return np.flatnonzero(np.isfinite(self.positions[:, 0, 0]))

    @property
    def sizes(self) -> Floats:
        """Each phase's volume in mm3, or a ring's area in mm2."""
        sizes = np.full(len(self.positions), np.nan)
        sizes[self.phases] = cavity_size(self.positions[self.phases])
        return sizes

    def beside(self, result: xr.Dataset) -> Points:
        """The positions in the frame of a result's aligned slices."""
        positions = self.positions.copy()
        for phase in self.cavities:
            positions[phase] = shifts_of(result).acquired_to_aligned(positions[phase])
        return positions

    def dice_at(self, result: xr.Dataset, phase: int) -> float:
        grid, as_acquired = image_grid_of(result), shifts_of(result).aligned_to_acquired
        ours = voxelise(as_acquired(result["positions"].values[phase]), grid)
        if phase in self.cavities:
            return dice(ours, self.cavities[phase])
        return dice(ours, voxelise(as_acquired(self.positions[phase]), grid))

    def summary(self, result: xr.Dataset, measures: Measures) -> dict[str, float]:
        """Its own values of the measures' keys, and ``dice_PHASE`` at its extreme phases.

        Its largest and smallest contours stand for ED and ES only if they lie nearer to the
        result's ED and ES, in that order, than to the other.
        """
        sizes, ours = self.sizes, cavity_size(result["positions"].values)
        is_full = ours > (ours[measures["ed_phase"]] + ours[measures["es_phase"]]) / 2
        ed, es = int(np.nanargmax(sizes)), int(np.nanargmin(sizes))
        if np.isfinite(sizes[measures["ed_phase"]]):
            ed = measures["ed_phase"]
        found: dict[str, float] = {}
        if is_full[ed]:
            found |= {"edv_ml": sizes[ed] / 1000, "ed_area_mm2": sizes[ed]}
        if not is_full[es]:
            found |= {"esv_ml": sizes[es] / 1000, "es_area_mm2": sizes[es]}
        if is_full[ed] and not is_full[es]:
            found |= dict.fromkeys(("ef_percent", "fac_percent"), 100 * (1 - sizes[es] / sizes[ed]))
        is_ring = result.attrs["geometry"] == "ring"
        shared = {
            key: float(value)
            for key, value in found.items()
            if key in measures.summary and is_ring == ("area" in key or "fac" in key)
        }
        return shared | {
            f"dice_{phase}": self.dice_at(result, phase) for phase in dict.fromkeys((ed, es))
        }


def open_reference(path: Path, images: Images, *, labels: str | None, root: Path) -> Reference:
    """A saved result, or any contours.

    Those that follow no border are refused, unless they are masks of the images' own size: in poor
    images, an expert's contour follows none either.
    """
    sequence = images.sequence
    if path.suffix == ".nc":
        check_tracked_on(result := open_result(path, root=root), sequence, images.digest)
        return Reference(result["positions"].values)
    opened = open_contours(path, sequence, labels=labels, root=root)
    contours = {contour.phase or 0: contour for contour in _placed(opened, images)}
    misfits = (border_warnings(sequence, c.endo, at, images.modality) for at, c in contours.items())
    if (is_doubtful := all(misfits)) and not _has_size_of(sequence, path, root):
        raise InputError(
            f"The reference {path.name} follows no border in these images. "
            "It may be another patient's."
        )
    positions = np.full((len(sequence), *opened[0].endo.shape), np.nan)
    for phase, contour in contours.items():
        positions[phase] = contour.endo
    masks = {phase: contour.labels for phase, contour in contours.items() if contour.labels}
    return Reference(
        positions, {at: mask.values == mask.cavity for at, mask in masks.items()}, is_doubtful
    )


def _has_size_of(sequence: xr.DataArray, path: Path, root: Path) -> bool:
    masks = (read_image(one) for one in list_sources(path, root) if is_image_file(one))
    return any(mask.grid.shape[1:] == grid_of(sequence).shape[1:] for mask in masks)


def _placed(contours: list[Contour], images: Images) -> Iterator[Contour]:
    """A contour whose file names no phase goes to the one whose borders it follows best."""
    sequence = images.sequence
    for contour in contours:
        if contour.phase is None:
            fits = [border_fit(frame.values, grid_of(sequence), contour.endo) for frame in sequence]
            contour = replace(contour, phase=int(np.argmax(fits)))
        yield placed_contour(contour, images, contour.phase)
