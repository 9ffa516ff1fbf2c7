"""Open a starting contour in any format."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.anatomy.geometry import voxelise_polygon
from cardiotrack.arrays import Array
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.frames import (
    infer_time_axis,
    is_image_file,
    is_named_as_mask,
    join_frames,
    numbered_series,
    read_image,
    without_extension,
)
from cardiotrack.io.masks import as_labels, contour_of_mask, phase_in_name
from cardiotrack.io.mesh import (
    MESH_SUFFIXES,
    POINT_SUFFIXES,
    Mesh,
    contour_of_shape,
    fit_shape,
    read_mesh,
    read_point_list,
)
from cardiotrack.io.recording import Recording
from cardiotrack.io.sequence import main_stack
from cardiotrack.io.source import (
    PathLike,
    Source,
    is_collection,
    list_sources,
    reading,
    several_sequences,
)
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError

ROLES = ("cavity", "myocardium")
Labels = Mapping[str, int] | str | None

# Sunnybrook's files do not say. The experts' contours lie on the images' edges when counted from 1.
FIRST_PIXEL_CENTRE = 1.0

_SUNNYBROOK_NAME = re.compile(r"(\d+)-([io])contour.*\.txt", re.IGNORECASE)


def open_contour(
    path: PathLike,
    sequence: xr.DataArray | Study,
    *,
    labels: Labels = None,
    phase: int | None = None,
    root: PathLike | None = None,
) -> Contour:
    """Fit the left ventricle's template to a mask, a mesh or points, in LPS mm.

    Parameters
    ----------
    path
        A label mask on any grid, a 3D Slicer segmentation, a mesh, a point list, or a folder or
        zip of Sunnybrook's text contours.
    sequence
        The images that it was drawn on. Of a study, the largest stack is used.
    labels
        A mask's values, as ``{"cavity": 3, "myocardium": 2}`` or ``"cavity=3,myocardium=2"``. By
        default the cavity is the only label, or the one that another surrounds.
    phase
        The phase that the contour belongs to, from 0. It also picks that one from a mask of all
        phases. By default it comes from the file where that tells.
    root
        A folder outside which nothing is read.

    Raises
    ------
    InputError
        If the file is damaged, shows no ventricle, or lies off the images.

    Examples
    --------
    >>> sequence = ct.open_sequence("echo.nii.gz")
    >>> contour = ct.open_contour("ed.nii.gz", sequence, labels="cavity=1,myocardium=2")
    """
    if isinstance(sequence, Study):
        sequence = main_stack(sequence)
    name, roles = Path(path).name, parse_labels(labels)
    sources = list_sources(path, root)
    with _prefix_errors(name):
        if phase is not None and not 0 <= phase < sequence.sizes["phase"]:
            last = sequence.sizes["phase"] - 1
            raise InputError(f"There is no phase {phase}: the images have phases 0 to {last}.")
        if any(_SUNNYBROOK_NAME.search(source.name) for source in sources):
            return contour_of_outlines(sources, sequence, phase)
        files = _contour_files(sources, Path(path))
        if len(files) == 1 and phase is None:
            phase = phase_in_name(without_extension(files[0].name), sequence)
        if is_image_file(files[0]):
            return contour_of_mask(_read_mask(files), sequence, roles, phase)
        if len(files) > 1:
            raise several_sequences(name, files)
        return contour_of_shape(_read_shape(files[0]), sequence, phase)


def open_contours(
    path: PathLike, sequence: xr.DataArray, *, labels: Labels = None, root: PathLike | None = None
) -> list[Contour]:
    """A contour for each phase in a file, folder or zip, with that phase if it is stated."""
    sources, roles = list_sources(path, root), parse_labels(labels)
    with _prefix_errors(Path(path).name):
        if any(_SUNNYBROOK_NAME.search(source.name) for source in sources):
            phases = outline_masks(sources, sequence)
            return [contour_of_outlines(sources, sequence, phase) for phase in phases]
        named = {phase_in_name(without_extension(one.name), sequence): one for one in sources}
        if len(named) < len(sources) or None in named:
            files = _contour_files(sources, Path(path))
            is_cycle = len(files) == len(sequence)
            named = dict(enumerate(files)) if is_cycle else {None: files[0]}
            if len(files) > len(named):
                raise several_sequences(Path(path).name, files)
        contours = []
        for phase, source in named.items():
            if not is_image_file(source):
                contours.append(contour_of_shape(_read_shape(source), sequence, phase))
                continue
            mask = read_image(source)
            if grid_of(sequence).is_plane and mask.phases == 1 and mask.shape[1] > 1:
                mask = infer_time_axis(mask)
            first = sequence.attrs.get("first_phase", 0) * (mask.phases > len(sequence))
            held = range(min(mask.phases, len(sequence)))
            drawn = [n for n in held if mask.frame(first + n).any()] if mask.phases > 1 else []
            phases_held: Sequence[int | None] = drawn or [phase]
            contours += [contour_of_mask(mask, sequence, roles, at) for at in phases_held]
        return contours


def open_contour_sequence(
    path: PathLike, *, labels: Labels = None, root: PathLike | None = None
) -> list[Contour]:
    """A contour for each phase, in LPS mm, as a reference or for training.

    Parameters
    ----------
    path
        A mask of all phases, or a folder or zip of numbered masks or meshes.
    labels, root
        As for ``open_contour``.
    """
    name, roles = Path(path).name, parse_labels(labels)
    files = _contour_files(list_sources(path, root), Path(path))
    with _prefix_errors(name):
        if not is_image_file(files[0]):
            return [fit_shape(_read_shape(source)) for source in files]
        mask = infer_time_axis(_read_mask(files))
        contours: list[Contour] = []
        for phase in range(mask.phases):
            # Every phase is fitted in the pose of the first, so that their vertices correspond.
            pose = _pose_of(contours[0]) if contours else roles
            contours.append(fit_mask(as_labels(mask.frame(phase)), mask.grid, **pose))
        return contours


def _pose_of(contour: Contour) -> dict[str, Any]:
    assert contour.labels is not None
    pose = {role: getattr(contour.labels, role) for role in ROLES}
    pose["geometry"] = contour.template.geometry
    if pose["geometry"] != "ring":
        frame = heart_frame(contour.endo, contour.septum)
        pose |= {"towards_base": -frame.towards_apex, "septum": contour.septum}
    return pose


def parse_labels(labels: Labels) -> dict[str, int]:
    """The labels by role, from a mapping or from text.

    >>> parse_labels("cavity=3, myocardium=2")
    {'cavity': 3, 'myocardium': 2}
    """
    try:
        if isinstance(labels, str):
            pairs = (part.split("=") for part in labels.replace(";", ",").split(","))
            roles = {role.strip().lower(): int(value) for role, value in pairs}
        else:
            roles = {role: int(value) for role, value in (labels or {}).items()}
        if set(roles) <= set(ROLES):
            return roles
    except ValueError:
        pass
    raise InputError(f"Labels are given as cavity=3,myocardium=2, not as {labels}.")


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Put the file's name before the errors of the fitting, which does not know it."""
    try:
        yield
    except InputError as error:
        if name in str(error):
            raise
        raise InputError(f"{name}: {error}") from error


def _contour_files(sources: list[Source], path: Path) -> list[Source]:
    """A folder's one numbered series of meshes or masks. Of two surfaces, the endocardium."""
    if not is_collection(path):
        return sources
    meshes = [source for source in sources if source.has_suffix(*MESH_SUFFIXES)]
    images = [source for source in sources if is_image_file(source)]
    endocardial = [source for source in meshes if "endo" in source.name.casefold()]
    series = numbered_series(
        list(filter(is_named_as_mask, images)) or endocardial or meshes or images
    )
    if not series:
        raise InputError(f"{path.name} holds no masks, meshes or contours.")
    if len(series) > 1:
        raise several_sequences(path.name, [files[0] for files in series])
    return series[0]


def _read_mask(files: list[Source]) -> Recording:
    return join_frames(files) if len(files) > 1 else read_image(files[0])


def _read_shape(source: Source) -> Mesh:
    if source.has_suffix(*MESH_SUFFIXES):
        return read_mesh(source)
    if source.has_suffix(*POINT_SUFFIXES):
        return read_point_list(source)
    raise InputError(
        f"{source} is in no form that cardiotrack reads. A contour is a mask in NIfTI, NRRD or "
        f"MetaImage, or ends in {', '.join(MESH_SUFFIXES + POINT_SUFFIXES)}."
    )


def contour_of_outlines(
    sources: list[Source], sequence: xr.DataArray, phase: int | None
) -> Contour:
    """The contour of Sunnybrook's outlines: a text file of x and y in pixels for each image."""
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
    positions = _positions_by_file_number(sequence)
    shape = grid_of(sequence).shape
    pixels = Grid((1, *shape[1:]), np.eye(4))
    masks: dict[int, Array] = defaultdict(lambda: np.zeros(shape, np.uint8))
    named = [
        (match, source) for source in sources if (match := _SUNNYBROOK_NAME.search(source.name))
    ]
    # The epicardium first, so that the cavity is drawn over it.
    for match, source in sorted(named, key=lambda pair: pair[0][2].lower() == "i"):
        if int(match[1]) not in positions:
            raise InputError(f"{source} belongs to DICOM file {match[1]}, which the images lack.")
        phase, z = positions[int(match[1])]
        with reading(source, "a list of x and y"):
            outline = np.loadtxt(StringIO(source.text()), usecols=(0, 1), ndmin=2)
        polygon = np.column_stack([outline - FIRST_PIXEL_CENTRE, np.zeros(len(outline))])
        label = CAVITY if match[2].lower() == "i" else MYOCARDIUM
        masks[phase][z][voxelise_polygon(polygon, pixels)[0]] = label
    return dict(masks)


def _positions_by_file_number(sequence: xr.DataArray) -> dict[int, tuple[int, int]]:
    """The phase and slice of each file, by the last number in its name."""
    files = sequence.attrs.get("files", ())
    slices = [files] if files and isinstance(files[0], str) else files
    return {
        int(numbers[-1]): (phase, z)
        for z, names in enumerate(slices)
        for phase, name in enumerate(names)
        if (numbers := re.findall(r"\d+", without_extension(name)))
    }
