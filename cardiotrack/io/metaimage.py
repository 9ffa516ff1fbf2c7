"""Read MetaImage: ``.mha``, or ``.mhd`` with its data file."""

from math import prod

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.io.axes import affine_of, shape_of
from cardiotrack.io.block import Block
from cardiotrack.io.header import with_sound_geometry, with_stated_axes, with_unitless_times
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source, reading
from cardiotrack.messages import InputError

HEADER_BYTES = 2**18
TYPES = {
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


def read_metaimage(source: Source) -> Recording:
    with reading(source, "MetaImage"):
        header, data_start = _read_header(source)
        block = _block(header, source, data_start)
        count = len(header["DimSize"].split())
        spacing = _numbers(header, "ElementSpacing", "ElementSize")
        matrix = _numbers(header, "TransformMatrix", "Rotation", "Orientation")
        origin = _numbers(header, "Offset", "Position", "Origin")
        steps = np.eye(count) if matrix is None else matrix.reshape(count, count)
        if spacing is not None:
            steps = steps * spacing[:, np.newaxis]
        affine = affine_of(steps, np.zeros(3) if origin is None else origin)
    recording = with_sound_geometry(
        Recording(str(source), block, block.shape, block.dtype, affine, None, spacing is not None)
    )
    if spacing is not None and count > 3:
        recording = with_unitless_times(recording, np.arange(recording.phases) * spacing[3])
    return recording if matrix is None else with_stated_axes(recording)


def _read_header(source: Source) -> tuple[dict[str, str], int]:
    """The fields, and where they end. Not left to ITK, which is neither lazy nor confined."""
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


def _block(header: dict[str, str], source: Source, data_start: int) -> Block:
    sizes = [int(size) for size in header["DimSize"].split()]
    channels = int(header.get("ElementNumberOfChannels", 1))
    if channels > 1:
        shape, interleaved = shape_of(str(source), [channels, *sizes], 0)
    else:
        shape, interleaved = shape_of(str(source), sizes, 3 if len(sizes) > 3 else None)
    if header["ElementType"] not in TYPES or header.get("BinaryData", "").lower() == "false":
        raise InputError(f"{source} does not hold binary numbers of a known type.")
    order = ">" if _is_true(header, "BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + TYPES[header["ElementType"]])
    if header["ElementDataFile"].upper() != "LOCAL":
        source, data_start = source.data_file(header["ElementDataFile"]), 0
    packed = _is_true(header, "CompressedData")
    skip = int(header.get("HeaderSize", 0))
    if skip < 0:  # The voxels are the end of the file.
        skip = 0 if packed else max(source.size - data_start - prod(shape) * dtype.itemsize, 0)
    return Block(
        source, shape, dtype, "zlib" if packed else None, data_start + skip, 0, interleaved
    ).checked()
