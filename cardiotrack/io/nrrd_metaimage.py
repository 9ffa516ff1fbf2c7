"""Read NRRD, with 3D Slicer's sequences and segmentations, and MetaImage."""

import re
from dataclasses import replace
from io import BytesIO
from math import prod
from typing import Any

import nrrd
import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.io.recording import (
    MM_PER_UNIT,
    MS_PER_UNIT,
    Recording,
    Shape,
    repair_geometry,
    with_header_orientation,
    with_times,
    with_unitless_times,
)
from cardiotrack.io.source import Source, reading
from cardiotrack.io.voxels import Compression, RawVoxels
from cardiotrack.messages import InputError

ENCODINGS: dict[str, Compression] = {
    "raw": None,
    "gzip": "gzip",
    "gz": "gzip",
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
        sizes = [int(size) for size in header["sizes"]]
        time_axis = _nrrd_time_axis(header, source)
        voxels = _nrrd_voxels(header, source, data_start, sizes, time_axis)
        affine, spacing_known = _nrrd_affine(
            header, [n for n in range(len(sizes)) if n != time_axis]
        )
        recording = repair_geometry(voxels.to_recording(source, affine, spacing_known))
        if "space directions" in header:
            recording = with_header_orientation(recording)
        if segments := _segments(header):
            return replace(recording, attrs={"segments": segments})
        return recording if time_axis is None else _with_nrrd_times(recording, header, time_axis)


def _nrrd_time_axis(header: dict[str, Any], source: Source) -> int | None:
    """The axis of a non-spatial ``kind``, else that without a direction, else the fourth."""
    kinds = [kind.lower() for kind in header.get("kinds", [])]
    if any("color" in kind for kind in kinds):
        raise InputError(f"{source} holds colours. Save it with grey values.")
    others = [axis for axis, kind in enumerate(kinds) if kind not in SPATIAL_KINDS]
    others += [
        n for n, step in enumerate(header.get("space directions", [])) if np.isnan(step).all()
    ]
    return others[0] if others else 3 if header["dimension"] > 3 else None


def _nrrd_voxels(
    header: dict[str, Any], source: Source, data_start: int, sizes: list[int], time_axis: int | None
) -> RawVoxels:
    encoding = header["encoding"].lower()
    if encoding not in ENCODINGS:
        raise InputError(f"{source} has the encoding {encoding}. Save it as raw or gzip.")
    shape, interleaved = _shape_of(str(source), sizes, time_axis)
    dtype = _nrrd_dtype(header)
    if name := header.get("data file", header.get("datafile")):
        source, data_start = source.data_file(name), 0
    with source.open() as stream:
        stream.seek(data_start)
        lines = header.get("line skip", header.get("lineskip", 0))
        data_start += sum(len(line) for _, line in zip(range(lines), stream, strict=False))
    skip = header.get("byte skip", header.get("byteskip", 0))
    if skip < 0:  # The voxels are the end of the file.
        skip = max(source.size - data_start - prod(shape) * dtype.itemsize, 0) * (encoding == "raw")
    return RawVoxels(source, shape, dtype, ENCODINGS[encoding], data_start, skip, interleaved)


def _nrrd_dtype(header: dict[str, Any]) -> np.dtype[Any]:
    """pynrrd knows NRRD's type names but gives a dtype only with data, so it reads one voxel."""
    one_voxel = {key: header[key] for key in ("type", "endian") if key in header}
    one_voxel |= {"encoding": "raw", "dimension": 1, "sizes": np.array([1])}
    return nrrd.read_data(one_voxel, BytesIO(bytes(8))).dtype


def _nrrd_affine(header: dict[str, Any], axes: list[int]) -> tuple[Floats, bool]:
    """The affine to LPS mm, and whether the header states a spacing."""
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
    affine = _affine_of(steps, np.nan_to_num(header.get("space origin", np.zeros(3))))
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    signs = {"ras": (-1, -1, 1), "las": (1, -1, 1)}.get(initials[:3], (1, 1, 1))
    affine[:3] *= np.array(signs)[:, np.newaxis] * MM_PER_UNIT.get(units[0], 1.0)
    return affine, True


def _with_nrrd_times(recording: Recording, header: dict[str, Any], axis: int) -> Recording:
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


def read_metaimage(source: Source) -> Recording:
    """Read ``.mha``, or ``.mhd`` with its data file. Several channels become phases."""
    with reading(source, "MetaImage"):
        header, data_start = _metaimage_header(source)
        voxels = _metaimage_voxels(header, source, data_start)
        count = len(header["DimSize"].split())
        spacing = _numbers(header, "ElementSpacing", "ElementSize")
        matrix = _numbers(header, "TransformMatrix", "Rotation", "Orientation")
        origin = _numbers(header, "Offset", "Position", "Origin")
        steps = np.eye(count) if matrix is None else matrix.reshape(count, count)
        if spacing is not None:
            steps = steps * spacing[:, np.newaxis]
        affine = _affine_of(steps, np.zeros(3) if origin is None else origin)
    recording = repair_geometry(voxels.to_recording(source, affine, spacing is not None))
    if spacing is not None and count > 3:
        recording = with_unitless_times(recording, np.arange(recording.phases) * spacing[3])
    return recording if matrix is None else with_header_orientation(recording)


def _metaimage_header(source: Source) -> tuple[dict[str, str], int]:
    """The fields, and where they end. ITK's parser needs a path, so it cannot read in a zip."""
    header, length = {}, 0
    for line in source.head(HEADER_BYTES).split(b"\n"):
        length += len(line) + 1
        key, _, value = line.decode(errors="surrogateescape").partition("=")
        header[key.strip()] = value.strip()
        if "ElementDataFile" in header:
            break
    if missing := [
        key for key in ("DimSize", "ElementType", "ElementDataFile") if key not in header
    ]:
        raise InputError(f"{source} is truncated or not a MetaImage: it has no {missing[0]}.")
    return header, length


def _numbers(header: dict[str, str], *synonyms: str) -> Floats | None:
    return next((np.array(header[key].split(), float) for key in synonyms if key in header), None)


def _is_true(header: dict[str, str], *synonyms: str) -> bool:
    return any(header.get(key, "").lower() in ("true", "1") for key in synonyms)


def _metaimage_voxels(header: dict[str, str], source: Source, data_start: int) -> RawVoxels:
    sizes = [int(size) for size in header["DimSize"].split()]
    channels = int(header.get("ElementNumberOfChannels", 1))
    if channels > 1:
        shape, interleaved = _shape_of(str(source), [channels, *sizes], 0)
    else:
        shape, interleaved = _shape_of(str(source), sizes, 3 if len(sizes) > 3 else None)
    if (
        header["ElementType"] not in METAIMAGE_TYPES
        or header.get("BinaryData", "").lower() == "false"
    ):
        raise InputError(f"{source} does not hold binary numbers of a known type.")
    order = ">" if _is_true(header, "BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + METAIMAGE_TYPES[header["ElementType"]])
    if header["ElementDataFile"].upper() != "LOCAL":
        source, data_start = source.data_file(header["ElementDataFile"]), 0
    packed = _is_true(header, "CompressedData")
    skip = int(header.get("HeaderSize", 0))
    if skip < 0:  # The voxels are the end of the file.
        skip = 0 if packed else max(source.size - data_start - prod(shape) * dtype.itemsize, 0)
    return RawVoxels(
        source, shape, dtype, "zlib" if packed else None, data_start + skip, 0, interleaved
    )


def _shape_of(name: str, sizes: list[int], time_axis: int | None) -> tuple[Shape, bool]:
    """The ``(phase, z, y, x)`` shape of sizes listed fastest first, and whether time is fastest."""
    space = [size for axis, size in enumerate(sizes) if axis != time_axis]
    if len(space) < 2 or prod(space[3:]) > 1 or time_axis not in (None, 0, len(sizes) - 1):
        raise InputError(f"{name} has the axes {sizes}, which are not those of space and time.")
    x, y, z = [*space, 1][:3]
    return (1 if time_axis is None else sizes[time_axis], z, y, x), time_axis == 0


def _affine_of(steps: Floats, origin: Floats) -> Floats:
    """From two or three step vectors, as rows, in a space of two or more dimensions."""
    affine = np.eye(4)
    steps, origin = steps[:3, :3], origin[:3]
    affine[: steps.shape[1], : len(steps)] = steps.T
    affine[: len(origin), 3] = origin
    if len(steps) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    return affine
