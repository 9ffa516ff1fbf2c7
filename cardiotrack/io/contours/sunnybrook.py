"""Read Sunnybrook's text contours: a file for each DICOM image, with x and y in pixels."""

import re
from collections import defaultdict
from dataclasses import replace
from io import StringIO

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.voxelise import voxelise_polygon
from cardiotrack.arrays import Array
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.numbering import without_extension
from cardiotrack.io.source import Source, reading
from cardiotrack.messages import InputError

CAVITY, MYOCARDIUM = 1, 2
# The files do not say. The experts' contours lie on the images' edges when counted from 1.
FIRST_PIXEL_CENTRE = 1.0

_NAME = re.compile(r"(\d+)-([io])contour.*\.txt", re.IGNORECASE)


def is_sunnybrook(source: Source) -> bool:
    return bool(_NAME.search(source.name))


def contour_of_outlines(
    sources: list[Source], sequence: xr.DataArray, phase: int | None
) -> Contour:
    masks = outline_masks(sources, sequence)
    if phase is None:
        phase = max(masks, key=lambda n: np.count_nonzero(masks[n] == CAVITY))
    if phase not in masks:
        raise InputError(
            f"There are contours for the phases {sorted(masks)}, and none for {phase}."
        )
    mask = masks[phase]
    has_cavity, has_wall = ((mask == label).any(axis=(1, 2)) for label in (CAVITY, MYOCARDIUM))
    notes = []
    if has_wall.any() and not has_wall[has_cavity].all():
        mask, has_wall = mask * (mask == CAVITY), has_wall & False
        notes.append("Some slices lack an epicardial contour, so the epicardium was left out.")
    wall = MYOCARDIUM if has_wall.any() else None
    contour = fit_mask(mask, grid_of(sequence), cavity=CAVITY, myocardium=wall)
    return replace(contour, phase=phase, notes=(*contour.notes, *notes))


def outline_masks(sources: list[Source], sequence: xr.DataArray) -> dict[int, Array]:
    """A label mask on the sequence's grid for each phase that has contours."""
    places = _places_by_number(sequence)
    shape = grid_of(sequence).shape
    pixels = Grid((1, *shape[1:]), np.eye(4))
    masks: dict[int, Array] = defaultdict(lambda: np.zeros(shape, np.uint8))
    named = [(match, source) for source in sources if (match := _NAME.search(source.name))]
    # The epicardium first, so that the cavity is drawn over it.
    for match, source in sorted(named, key=lambda pair: pair[0][2].lower() == "i"):
        if int(match[1]) not in places:
            raise InputError(f"{source} belongs to DICOM file {match[1]}, which the images lack.")
        phase, z = places[int(match[1])]
        with reading(source, "a list of x and y"):
            outline = np.loadtxt(StringIO(source.text()), usecols=(0, 1), ndmin=2)
        polygon = np.column_stack([outline - FIRST_PIXEL_CENTRE, np.zeros(len(outline))])
        label = CAVITY if match[2].lower() == "i" else MYOCARDIUM
        masks[phase][z][voxelise_polygon(polygon, pixels)[0]] = label
    return dict(masks)


def _places_by_number(sequence: xr.DataArray) -> dict[int, tuple[int, int]]:
    """The phase and slice of each file, by the last number in its name."""
    files = sequence.attrs.get("files", ())
    slices = [files] if files and isinstance(files[0], str) else files
    return {
        int(numbers[-1]): (phase, z)
        for z, names in enumerate(slices)
        for phase, name in enumerate(names)
        if (numbers := re.findall(r"\d+", without_extension(name)))
    }
