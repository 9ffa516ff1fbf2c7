"""Open a starting contour in any form."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.io.contours.masks import as_labels, contour_of_mask, phase_in_name
from cardiotrack.io.contours.placing import contour_of_shape, fit_shape
from cardiotrack.io.contours.points import POINT_SUFFIXES, read_point_list
from cardiotrack.io.contours.sunnybrook import contour_of_outlines, is_sunnybrook
from cardiotrack.io.forms import MESH_SUFFIXES, form_of, read_image
from cardiotrack.io.frames import is_named_as_mask, join_frames, with_time_found
from cardiotrack.io.mesh import Mesh, read_mesh
from cardiotrack.io.numbering import numbered_series, without_extension
from cardiotrack.io.recording import Recording
from cardiotrack.io.sequence import main_stack
from cardiotrack.io.source import PathLike, Source, is_collection, list_sources, several_sequences
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError

ROLES = ("cavity", "myocardium")
Labels = Mapping[str, int] | str | None


def open_contour(
    path: PathLike,
    sequence: xr.DataArray | Study,
    *,
    labels: Labels = None,
    phase: int | None = None,
    root: PathLike | None = None,
) -> Contour:
    """Fit the ventricle's template to a mask, a mesh or points, and place it on ``sequence``.

    ``labels`` names a mask's values, as ``{"cavity": 3, "myocardium": 2}`` or
    ``"cavity=3,myocardium=2"``. ``phase`` says which phase the contour belongs to, and picks that
    one from a mask of all phases. With ``root``, nothing outside that folder is read.
    On a study, the contour is placed on its largest stack.
    """
    if isinstance(sequence, Study):
        sequence = main_stack(sequence)
    name, roles = Path(path).name, parse_labels(labels)
    sources = list_sources(path, root)
    with _naming(name):
        if phase is not None and not 0 <= phase < sequence.sizes["phase"]:
            last = sequence.sizes["phase"] - 1
            raise InputError(f"There is no phase {phase}: the images have phases 0 to {last}.")
        if any(map(is_sunnybrook, sources)):
            return contour_of_outlines(sources, sequence, phase)
        files = _contour_files(sources, name) if is_collection(Path(path)) else sources
        if len(files) == 1 and phase is None:
            phase = phase_in_name(without_extension(files[0].name), sequence)
        if form_of(files[0]):
            return contour_of_mask(_read_mask(files), sequence, roles, phase)
        if len(files) > 1:
            raise several_sequences(name, files)
        return contour_of_shape(_read_shape(files[0]), sequence, phase)


def open_contour_sequence(
    path: PathLike, *, labels: Labels = None, root: PathLike | None = None
) -> list[Contour]:
    """A contour for each phase of a mask, or for each numbered mask or mesh in a folder or zip."""
    name, roles = Path(path).name, parse_labels(labels)
    sources = list_sources(path, root)
    with _naming(name):
        files = _contour_files(sources, name) if is_collection(Path(path)) else sources
        if not form_of(files[0]):
            return [fit_shape(_read_shape(source)) for source in files]
        mask = with_time_found(_read_mask(files))
        contours: list[Contour] = []
        for phase in range(mask.phases):
            # Every phase is fitted in the pose of the first, so that their vertices correspond.
            pose = _pose_of(contours[0]) if contours else roles
            contours.append(fit_mask(as_labels(mask.frame(phase)), mask.grid, **pose))
        return contours


def _pose_of(contour: Contour) -> dict[str, Any]:
    assert contour.labels is not None
    pose = {role: getattr(contour.labels, role) for role in ROLES}
    if contour.template.geometry == "ring":
        return {**pose, "geometry": "ring"}
    frame = heart_frame(contour.endo, contour.septum)
    return {
        **pose,
        "geometry": contour.template.geometry,
        "towards_base": -frame.towards_apex,
        "septum": contour.septum,
    }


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
def _naming(name: str) -> Iterator[None]:
    """The fitting knows no file names, so its messages get one here."""
    try:
        yield
    except InputError as error:
        if name in str(error):
            raise
        raise InputError(f"{name}: {error}") from error


def _contour_files(sources: list[Source], name: str) -> list[Source]:
    """A folder's one numbered series of meshes or masks. Of two surfaces, the endocardium."""
    meshes = [source for source in sources if source.has_suffix(*MESH_SUFFIXES)]
    images = [source for source in sources if form_of(source)]
    endocardial = [source for source in meshes if "endo" in source.name.casefold()]
    series = numbered_series(
        list(filter(is_named_as_mask, images)) or endocardial or meshes or images
    )
    if not series:
        raise InputError(f"{name} holds no masks, meshes or contours.")
    if len(series) > 1:
        raise several_sequences(name, [files[0] for files in series])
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
