"""Read NRRD, with 3D Slicer's sequences and segmentations."""

import re
from dataclasses import replace
from math import prod
from typing import Any

import nrrd
import numpy as np
from nrrd.reader import _determine_datatype

from cardiotrack.arrays import Floats
from cardiotrack.io.axes import affine_of, shape_of
from cardiotrack.io.block import Block, Compression
from cardiotrack.io.header import (
    MM_PER_UNIT,
    MS_PER_UNIT,
    with_sound_geometry,
    with_stated_axes,
    with_times,
    with_unitless_times,
)
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source, reading
from cardiotrack.messages import InputError

ENCODINGS: dict[str, Compression] = {
    "raw": None,
    "gzip": "gzip",
    "gz": "gzip",
    "bzip2": "bzip2",
    "bz2": "bzip2",
}
SPATIAL_KINDS = ("domain", "space", "???", "none")


def read_nrrd(source: Source) -> Recording:
    with reading(source, "NRRD"):
        with source.open() as stream:
            header = nrrd.read_header(stream)
            data_start = stream.tell()
        sizes = [int(size) for size in header["sizes"]]
        time_axis = _time_axis(header, source)
        block = _block(header, source, data_start, sizes, time_axis)
        affine, spacing_known = _affine(header, [n for n in range(len(sizes)) if n != time_axis])
        recording = with_sound_geometry(
            Recording(str(source), block, block.shape, block.dtype, affine, None, spacing_known)
        )
        if "space directions" in header:
            recording = with_stated_axes(recording)
        if segments := _segments(header):
            return replace(recording, facts={"segments": segments})
        return recording if time_axis is None else _timed(recording, header, time_axis)


def _time_axis(header: dict[str, Any], source: Source) -> int | None:
    """Told by ``kinds``, else by having no direction, else by being the fourth."""
    kinds = [kind.lower() for kind in header.get("kinds", [])]
    if any("color" in kind for kind in kinds):
        raise InputError(f"{source} holds colours. Save it with grey values.")
    others = [axis for axis, kind in enumerate(kinds) if kind not in SPATIAL_KINDS]
    others += [
        n for n, step in enumerate(header.get("space directions", [])) if np.isnan(step).all()
    ]
    return others[0] if others else 3 if header["dimension"] > 3 else None


def _block(
    header: dict[str, Any], source: Source, data_start: int, sizes: list[int], time_axis: int | None
) -> Block:
    encoding = header["encoding"].lower()
    if encoding not in ENCODINGS:
        raise InputError(f"{source} has the encoding {encoding}. Save it as raw or gzip.")
    shape, interleaved = shape_of(str(source), sizes, time_axis)
    dtype = _determine_datatype(header)
    if name := header.get("data file", header.get("datafile")):
        source, data_start = source.data_file(name), 0
    with source.open() as stream:
        stream.seek(data_start)
        lines = header.get("line skip", header.get("lineskip", 0))
        data_start += sum(len(line) for _, line in zip(range(lines), stream, strict=False))
    skip = header.get("byte skip", header.get("byteskip", 0))
    if skip < 0:  # The voxels are the end of the file.
        skip = max(source.size - data_start - prod(shape) * dtype.itemsize, 0) * (encoding == "raw")
    return Block(source, shape, dtype, ENCODINGS[encoding], data_start, skip, interleaved).checked()


def _affine(header: dict[str, Any], axes: list[int]) -> tuple[Floats, bool]:
    if "space directions" in header:
        steps, units = header["space directions"][axes], header.get("space units", [""])
    else:
        spacings = np.asarray(header.get("spacings", np.full(header["dimension"], np.nan)))[axes]
        if np.isnan(spacings[:2]).any():
            return np.eye(4), False
        steps, units = (
            np.diag(np.nan_to_num(spacings, nan=1)),
            header.get("units", [""] * 2)[axes[0] :],
        )
    affine = affine_of(steps, np.nan_to_num(header.get("space origin", np.zeros(3))))
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    signs = {"ras": (-1, -1, 1), "las": (1, -1, 1)}.get(initials[:3], (1, 1, 1))
    affine[:3] *= np.array(signs)[:, np.newaxis] * MM_PER_UNIT.get(units[0], 1.0)
    return affine, True


def _timed(recording: Recording, header: dict[str, Any], axis: int) -> Recording:
    label, unit = (
        (header.get(key) or [""] * (axis + 1))[axis].lower() for key in ("labels", "units")
    )
    if listed := header.get(f"axis {axis} index values"):
        if header.get(f"axis {axis} index type", "numeric") != "numeric":
            return recording
        values = np.array(listed.split(), float)
    elif "spacings" in header:
        values = np.arange(recording.phases) * header["spacings"][axis]
    elif header.get("space dimension") == 4:
        values = np.arange(recording.phases) * header["space directions"][axis][3]
    else:
        return recording
    if unit in MS_PER_UNIT:
        return with_times(recording, values * MS_PER_UNIT[unit])
    is_other_index = unit or (label and "time" not in label)
    return recording if is_other_index else with_unitless_times(recording, values)


def _segments(header: dict[str, Any]) -> tuple[tuple[str, int, int], ...]:
    """The name, layer and value of each segment. Old files have a layer a segment."""
    numbers = sorted({int(m[1]) for key in header if (m := re.match(r"Segment(\d+)_", key))})
    return tuple(
        (
            header.get(f"Segment{n}_Name", ""),
            int(header.get(f"Segment{n}_Layer", n * (header["dimension"] > 3))),
            int(header.get(f"Segment{n}_LabelValue", 1)),
        )
        for n in numbers
    )
