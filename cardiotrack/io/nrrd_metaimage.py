"""Read NRRD, with 3D Slicer's sequences and segmentations, and MetaImage."""

import re
from dataclasses import replace
from io import BytesIO
from itertools import islice
from math import prod
from typing import Any

import nrrd
import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.io.recording import (
    MM_PER_UNIT,
    MS_PER_UNIT,
    Recording,
    are_colours,
    repair_geometry,
    with_header_orientation,
    with_times,
    with_unitless_times,
)
from cardiotrack.io.source import Source, reading
from cardiotrack.io.voxels import Compression, RawVoxels
from cardiotrack.messages import InputError

Header = dict[str, Any]

ENCODINGS: dict[str, Compression] = {
    "raw": None,
    "gzip": "gzip",
    "gz": "gzip",
    "zlib": "zlib",
    "bzip2": "bzip2",
    "bz2": "bzip2",
}
SPATIAL_KINDS = ("domain", "space", "???", "none")

HEADER_BYTES = 2**18
METAIMAGE_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def read_nrrd(source: Source) -> Recording:
    """Read ``.nrrd``, or ``.nhdr`` with its data file. A segmentation's layers become phases."""
    with reading(source, "NRRD"):
        with source.open() as stream:
            header = nrrd.read_header(stream)
            data_start = stream.tell()
        return _read(source, header, _nrrd_dtype(header), data_start)


def _read(source: Source, header: Header, dtype: np.dtype[Any], data_start: int) -> Recording:
    sizes, kinds = [int(size) for size in header["sizes"]], header.get("kinds") or [""]
    colour_axes = []
    if re.search("(?i)rgba?-color|vector", kinds[0]) and are_colours(sizes[0], dtype):
        colour_axes, dtype = [0], np.dtype([("", dtype)] * sizes[0])
    elif any("color" in kind.lower() for kind in kinds):
        raise InputError(f"{source} holds colours. Save it with grey values.")
    time_axis = _time_axis(header, first=len(colour_axes))
    axes = [axis for axis in range(len(sizes)) if axis not in (time_axis, *colour_axes)]
    space = [sizes[axis] for axis in axes]
    if len(space) < 2 or prod(space[3:]) > 1 or time_axis not in (None, 0, len(sizes) - 1):
        raise InputError(f"{source} has the axes {sizes}, which are not those of space and time.")
    x, y, z = [*space, 1][:3]
    shape = 1 if time_axis is None else sizes[time_axis], z, y, x
    voxels = _voxels(header, RawVoxels(source, shape, dtype, None, data_start, 0, time_axis == 0))
    recording = repair_geometry(voxels.to_recording(source, *_affine(header, axes)))
    if "space directions" in header:
        recording = with_header_orientation(recording)
    if segments := _segments(header):
        return replace(recording, attrs={"segments": segments})
    if time_axis is None:
        return recording
    if len(space) == 2:
        recording = recording.annotated(file_axes="xyt")
    return _with_axis_times(recording, header, time_axis)


def _time_axis(header: Header, first: int) -> int | None:
    """From ``first`` on: the axis of a non-spatial kind or with no direction, else the fourth."""
    kinds, steps = header.get("kinds", []), header.get("space directions", [])
    others = [axis for axis, kind in enumerate(kinds) if kind.lower() not in SPATIAL_KINDS]
    others += [axis for axis, step in enumerate(steps) if np.isnan(step).all()]
    others += range(len(header["sizes"]))[first + 3 :]
    return next((axis for axis in others if axis >= first), None)


def _voxels(header: Header, attached: RawVoxels) -> RawVoxels:
    """Follow the header's encoding, data file and skips, starting from voxels right after it."""
    source, start, encoding = attached.source, attached.start, header["encoding"].lower()
    if encoding not in ENCODINGS:
        raise InputError(f"{source} has the encoding {encoding}. Save it as raw or gzip.")
    if name := header.get("data file", header.get("datafile")):
        source, start = source.data_file(name), 0
    with source.open() as stream:
        stream.seek(start)
        start += sum(map(len, islice(stream, header.get("line skip", header.get("lineskip", 0)))))
    skip = int(header.get("byte skip") or header.get("byteskip") or 0)
    if skip < 0:  # The voxels are the end of the file.
        voxel_bytes = prod(attached.shape) * attached.stored.itemsize
        skip = max(source.size - start - voxel_bytes, 0) * (encoding == "raw")
    if encoding == "zlib":  # MetaImage skips bytes of the file, and NRRD those of the stream.
        start, skip = start + skip, 0
    return replace(attached, source=source, compression=ENCODINGS[encoding], start=start, skip=skip)


def _nrrd_dtype(header: Header) -> np.dtype[Any]:
    """pynrrd knows NRRD's type names but gives a dtype only with data, so it reads one voxel."""
    one_voxel: dict[str, Any] = {key: header[key] for key in ("type", "endian") if key in header}
    one_voxel |= {"encoding": "raw", "dimension": 1, "sizes": np.array([1])}
    return nrrd.read_data(one_voxel, BytesIO(bytes(8))).dtype


def _affine(header: Header, axes: list[int]) -> tuple[Floats, bool]:
    """The affine to LPS mm, and whether the header states a spacing."""
    spacings = np.asarray(header.get("spacings", np.full(len(header["sizes"]), np.nan)))[axes]
    if "space directions" in header:
        steps, units = header["space directions"][axes][:3, :3], header.get("space units", [""])
    elif np.isnan(spacings[:2]).any():
        return np.eye(4), False
    else:
        steps = np.diag(np.nan_to_num(spacings[:3], nan=1))
        units = header.get("units", [""] * 2)[axes[0] :]
    affine, origin = np.eye(4), np.nan_to_num(header.get("space origin", []))[:3]
    affine[: steps.shape[1], : len(steps)], affine[: len(origin), 3] = steps.T, origin
    if len(steps) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    signs = {"ras": (-1, -1, 1), "las": (1, -1, 1)}.get(initials[:3], (1, 1, 1))
    affine[:3] *= np.array(signs)[:, np.newaxis] * MM_PER_UNIT.get(units[0], 1.0)
    return affine, True


def _with_axis_times(recording: Recording, header: Header, axis: int) -> Recording:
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


def _segments(header: Header) -> tuple[tuple[str, int, int], ...]:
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


def read_metaimage(source: Source) -> Recording:
    """Read ``.mha``, or ``.mhd`` with its data file, by restating its header in NRRD's terms."""
    fields, data_start = _metaimage_header(source)

    def numbers(*synonyms: str) -> Floats | None:
        return next((np.array(fields[k].split(), float) for k in synonyms if k in fields), None)

    def is_true(*synonyms: str) -> bool:
        return any(fields.get(key, "").lower() in ("true", "1") for key in synonyms)

    if (
        fields["ElementType"] not in METAIMAGE_TYPES
        or fields.get("BinaryData", "").lower() == "false"
    ):
        raise InputError(f"{source} does not hold binary numbers of a known type.")
    with reading(source, "MetaImage"):
        sizes, channels = fields["DimSize"].split(), int(fields.get("ElementNumberOfChannels", 1))
        header: Header = {
            "sizes": [channels] * (channels > 1) + sizes,
            "kinds": ["vector"] * (channels > 1),
            "encoding": "zlib" if is_true("CompressedData") else "raw",
            "byte skip": int(fields.get("HeaderSize", 0)),
            "data file": re.sub("(?i)^local$", "", fields["ElementDataFile"]),
        }
        if (origin := numbers("Offset", "Position", "Origin")) is not None:
            header["space origin"] = origin
        if (spacing := numbers("ElementSpacing", "ElementSize")) is not None:
            header["spacings"] = np.append([np.nan] * (channels > 1), spacing)
            if (matrix := numbers("TransformMatrix", "Rotation", "Orientation")) is not None:
                steps = matrix.reshape(len(sizes), -1) * spacing[:, np.newaxis]
                header["space directions"] = np.pad(steps, ((int(channels > 1), 0), (0, 0)))
        order = ">" if is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
        dtype = np.dtype(order + METAIMAGE_TYPES[fields["ElementType"]])
        return _read(source, header, dtype, data_start)


def _metaimage_header(source: Source) -> tuple[dict[str, str], int]:
    """The fields, and where they end. ITK's parser needs a path, so it cannot read in a zip."""
    header, length = {}, 0
    for line in source.head(HEADER_BYTES).split(b"\n"):
        length += len(line) + 1
        key, _, value = line.decode(errors="surrogateescape").partition("=")
        header[key.strip()] = value.strip()
        if "ElementDataFile" in header:
            break
    for key in ("DimSize", "ElementType", "ElementDataFile"):
        if key not in header:
            raise InputError(f"{source} is truncated or not a MetaImage: it has no {key}.")
    return header, length
