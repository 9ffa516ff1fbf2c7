"""Read and write NIfTI."""

import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from io import BytesIO
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import xarray as xr
from isal import igzip
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header

from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.recording import (
    MM_PER_UNIT,
    MS_PER_UNIT,
    RAS_TO_LPS,
    Recording,
    are_colours,
    repair_geometry,
    with_header_orientation,
    with_times,
    with_unitless_times,
)
from cardiotrack.io.source import PathLike, Source, reading
from cardiotrack.io.staging import atomic_file
from cardiotrack.io.voxels import RawVoxels
from cardiotrack.messages import InputError

GZIP_MAGIC = b"\x1f\x8b"
SAME_SPACING = 0.002  # Well above rounding, and under 1 % in volume.
HEADER_BYTES = 2**18  # Room for the extension that `write_sequence` adds.
EXTENSION_PREFIX = b"cardiotrack "
PHASES_AT_ONCE = 4
WIDELY_READ_TYPES = {"bool": "uint8", "int64": "int32", "float16": "float32"}
STORED_ATTRS = ("modality", "view", "ed_phase", "cycle_ms", "full_cycle")


def read_nifti(source: Source) -> Recording:
    """Read NIfTI-1 or -2. nibabel's own checks are off, since the header is repaired here."""
    zipped = source.head(2) == GZIP_MAGIC
    with reading(source, "NIfTI"):
        with source.open() as stream:
            start = (igzip.open(stream) if zipped else stream).read(HEADER_BYTES)
        header = _parse_header(start, source)
        x, y, z, *further = (*map(int, header.get_data_shape()), 1, 1)
        dtype, skip = (
            header.get_data_dtype(),
            max(header.get_data_offset(), header.single_vox_offset),
        )
        notes = []
        if len(further) > 3 and are_colours(further[1], dtype):
            # Each channel is a whole image of its own, and green carries most of the brightness.
            skip, further[1] = skip + x * y * z * further[0] * dtype.itemsize, 1
            notes.append("The file holds colours, of which green was used.")
        if sum(count != 1 for count in further) > 1:
            raise InputError(f"{source} has more axes than space and time: {header['dim'][1:]}.")
        slope, intercept = header.get_slope_inter()
        shape, scale = (int(np.prod(further)), z, y, x), (slope or 1.0, intercept or 0.0)
        voxels = RawVoxels(source, shape, dtype, "gzip" if zipped else None, skip=skip, scale=scale)
        recording = _with_geometry(voxels.to_recording(source, np.eye(4), False), header)
        return _with_stored_attrs(_with_time_step(recording, header), header).annotated(*notes)


def _parse_header(start: bytes, source: Source) -> Any:
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            # Others' extensions are of no use here, and may be of any size.
            is_own = header["descrip"].item() == EXTENSION_PREFIX.strip()
            if is_own and header.get_data_offset() <= len(start):
                return kind.from_fileobj(BytesIO(start), check=False)
            return header
    cut = len(start) < Nifti1Header.sizeof_hdr
    raise InputError(
        f"{source} is {'truncated or ' * cut}not a NIfTI file: it has no NIfTI header."
    )


def _with_geometry(recording: Recording, header: Any) -> Recording:
    unit = header.get_xyzt_units()[0]
    pixdim = np.abs(header["pixdim"][1:4]).astype(float)
    pixdim[~np.isfinite(pixdim) | (pixdim == 0)] = np.nan
    # nibabel refuses to build a qform from a sign or sizes that the standard does not allow.
    header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *np.nan_to_num(pixdim, nan=1))
    affine, has_axes, notes = _best_affine(header, pixdim)
    affine[:3] *= MM_PER_UNIT.get(unit, 1.0)
    is_default = unit == "unknown" and np.allclose(np.linalg.norm(affine[:3, :3], axis=0), 1)
    has_sizes = not np.isnan(pixdim[:2]).any() and (has_axes or not is_default)
    known = bool(header["sform_code"] or has_sizes)
    placed = repair_geometry(replace(recording, affine=affine, spacing_known=known, notes=notes))
    return with_header_orientation(placed) if has_axes else placed


def _best_affine(header: Any, pixdim: Floats) -> tuple[Floats, bool, tuple[str, ...]]:
    """The affine to LPS, whether its axes mean anything, and a note of any repair."""
    if not (header["sform_code"] or header["qform_code"]):
        return np.diag([*np.nan_to_num(pixdim, nan=1), 1.0]), False, ()
    affine = RAS_TO_LPS @ header.get_best_affine()
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    sizes = np.where(np.isnan(pixdim), spacing, pixdim)
    if np.allclose(sizes, spacing, rtol=SAME_SPACING) or np.all(sizes == 1) or not spacing.all():
        return affine, True, ()
    note = (
        f"The header's sform gives the spacing {_sizes(spacing)}, and its pixdim {_sizes(sizes)}. "
        "The pixdim was used."
    )
    is_placeholder = np.allclose(spacing, 1)
    if is_placeholder and header["qform_code"]:
        return RAS_TO_LPS @ header.get_qform(), True, (note,)
    return affine @ np.diag([*sizes / spacing, 1]), not is_placeholder, (note,)


def _sizes(spacing: Floats) -> str:
    return " x ".join(f"{size:.4g}" for size in spacing)


def _with_time_step(recording: Recording, header: Any) -> Recording:
    step, unit = float(header["pixdim"][4]), header.get_xyzt_units()[1]
    times = np.arange(recording.phases) * step
    if step == 1 or unit not in (*MS_PER_UNIT, "unknown"):
        return recording
    if unit == "unknown":
        return with_unitless_times(recording, times)
    return with_times(recording, times * MS_PER_UNIT[unit])


def _with_stored_attrs(recording: Recording, header: Any) -> Recording:
    """Restore what ``write_sequence`` stored because NIfTI has no field for it."""
    own = [one.content for one in header.extensions if one.content.startswith(EXTENSION_PREFIX)]
    attrs = json.loads(own[0].removeprefix(EXTENSION_PREFIX)) if own else {}
    if len(attrs.get("time_ms", ())) != recording.phases:  # Other tools reuse headers.
        return recording
    return replace(
        recording,
        time_ms=_stored_times(recording, np.array(attrs["time_ms"])),
        orientation=attrs["orientation"],
        spacing_known=attrs["spacing_known"] or not np.allclose(recording.grid.spacing, 1),
    ).annotated(
        **{name: attrs[name] for name in STORED_ATTRS if name in attrs},
        spacing_supplied=np.allclose(attrs.get("supplied", 0), recording.grid.spacing) or None,
    )


def _stored_times(recording: Recording, stored: Floats) -> Floats | None:
    """The stored times, unless the header's step has been changed since."""
    stated = recording.time_ms
    return stored if stated is not None and np.isclose(np.ptp(stored), np.ptp(stated)) else stated


def write_nifti(
    path: PathLike,
    values: Any,
    grid: Grid,
    *,
    time_ms: Floats | None = None,
    attrs: Mapping[str, Any] | None = None,
    axes: str = "xyzt",
) -> None:
    """Write ``(z, y, x)`` or ``(phase, z, y, x)`` values, or ``(phase, z, y, x, 3)`` LPS vectors.

    A name that ends in ``.gz`` is compressed. nibabel makes the header only, since it would compute
    a lazy array whole. Here a few phases are computed at a time. A single plane may have other
    ``axes``, which put its z elsewhere or leave it out, as ``"xyt"`` does.
    """
    stack = values.data if isinstance(values, xr.DataArray) else values
    stack = stack[np.newaxis] if stack.ndim == 3 else stack
    dtype = np.dtype(WIDELY_READ_TYPES.get(stack.dtype.name, stack.dtype.name))
    header = _header_for(stack.shape, dtype, grid, time_ms, attrs, axes)
    batches = (
        np.asarray(stack[first : first + PHASES_AT_ONCE], dtype)
        for first in range(0, len(stack), PHASES_AT_ONCE)
    )
    with atomic_file(path) as temporary, ExitStack() as files:
        stream: Any = files.enter_context(temporary.open("wb"))
        if temporary.suffix.lower() == ".gz":
            stream = files.enter_context(igzip.IGzipFile("", "wb", 1, stream, mtime=0))
        stream.write(header)
        # A vector's components lie furthest apart in the file, so the later two have to wait.
        waiting = [files.enter_context(TemporaryFile()) for _ in range(2 * (stack.ndim == 5))]
        for batch in batches:
            components = np.moveaxis(batch, -1, 0) if waiting else [batch]
            for component, destination in zip(components, [stream, *waiting], strict=True):
                destination.write(component.tobytes())
        for component_file in waiting:
            component_file.seek(0)
            shutil.copyfileobj(component_file, stream)


def write_sequence(path: PathLike, sequence: xr.DataArray) -> None:
    """Write a sequence as NIfTI, with time as the fourth axis.

    A header extension keeps the frame times, modality, view and cycle for ``open_sequence``.

    Parameters
    ----------
    path
        A name that ends in ``.nii``, or in ``.nii.gz`` to compress. An existing file is replaced.
    sequence
        A ``(phase, z, y, x)`` sequence. A lazy one is computed a few phases at a time.
    """
    names = ("orientation", "spacing_known", *STORED_ATTRS)
    attrs = {
        name: np.asarray(sequence.attrs[name]).item() for name in names if name in sequence.attrs
    }
    spacing = grid_of(sequence).spacing
    is_true_unit = attrs["spacing_known"] and np.allclose(spacing, 1)
    if sequence.attrs.get("spacing_supplied") or is_true_unit:
        attrs["supplied"] = spacing.tolist()  # It is believed until the header is changed.
    attrs["time_ms"] = sequence.time_ms.values.tolist()  # The header holds even steps only.
    write_nifti(path, sequence, grid_of(sequence), time_ms=times_of(sequence), attrs=attrs)


def _header_for(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    grid: Grid,
    time_ms: Floats | None,
    attrs: Mapping[str, Any] | None,
    axes: str,
) -> bytes:
    phases, components = shape[0], shape[4:]
    axes = "xyzt" if components else axes if phases > 1 else "xyz"  # Vectors are the fifth axis.
    affine = RAS_TO_LPS @ grid.affine[:, [*map("xyz".index, axes[:3].replace("t", "z")), 3]]
    header = Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_data_shape((*(shape["tzyx".index(axis)] for axis in axes), *components))
    if components:
        header.set_intent("vector")
    square = np.allclose(grid.directions.T @ grid.directions, np.eye(3), atol=1e-4)
    header.set_qform(affine, code="scanner" if square else "unknown")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")
    if time_ms is not None and phases > 1:
        header.set_xyzt_units("mm", "msec")
        header["pixdim"][4] = np.diff(time_ms).mean()
    if attrs:
        header["descrip"] = EXTENSION_PREFIX.strip()
        header.extensions.append(
            Nifti1Extension("comment", EXTENSION_PREFIX + json.dumps(attrs).encode())
        )
    written = BytesIO()
    header.write_to(written)
    return written.getvalue()
