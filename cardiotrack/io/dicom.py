"""One DICOM file: its header at once, its pixels on demand, and where each MR image lies."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from cardiotrack.arrays import Array
from cardiotrack.image.parallel import map_tasks
from cardiotrack.io.protocol import Protocol, number
from cardiotrack.io.recording import grey
from cardiotrack.io.source import UNPACKED_BYTES, Source, check_limit, check_shape, reading
from cardiotrack.messages import InputError

PIXEL_DATA_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")  # Little and big endian.


class DicomFile:
    """A file's header, and the position of its pixel data for decoding single frames."""

    def __init__(self, source: Source) -> None:
        self.source = source
        with self.parsing(), source.open() as stream:
            self.header = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
            meta = self.header.file_meta
            self.syntax = UID(meta.get("TransferSyntaxUID") or ImplicitVRLittleEndian)
            self.sop_class = UID(
                self.header.get("SOPClassUID") or meta.get("MediaStorageSOPClassUID") or ""
            )
            self.pixels_start = stream.tell() + (8 if self.syntax.is_implicit_VR else 12)
            self.has_pixels = stream.read(4) in PIXEL_DATA_TAGS
            self._pixel_vr = "OB" if stream.read(2) == b"OB" else "OW"
            if self.syntax == DeflatedExplicitVRLittleEndian:
                self.has_pixels = "Rows" in self.header
        if not self.has_pixels and ("Image Storage" in self.sop_class.name or not self.sop_class):
            raise InputError(f"{source} is truncated or not a DICOM image: it has no pixel data.")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the header anew, so the patient's identity is never sent."""
        return DicomFile, (self.source,)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Name this file in errors, and silence warnings on malformed values that are not used."""
        with reading(self.source, "DICOM"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield

    @cached_property
    def options(self) -> dict[str, Any]:
        """How the pixels are laid out, in the terms of pydicom's decoders."""
        options = as_pixel_options(self.header, pixel_keyword="PixelData", pixel_vr=self._pixel_vr)
        # A JPEG stream fixes its own layout, whatever the header says (PS3.5 8.2.1).
        return options | ({"planar_configuration": 0} if "JPEG" in self.syntax.name else {})

    @property
    def plane_shape(self) -> tuple[int, int]:
        return self.options["rows"], self.options["columns"]

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.options["photometric_interpretation"] == "PALETTE COLOR":
            return np.dtype(np.uint8)
        kind = "i" if self.options.get("pixel_representation") else "u"
        return np.dtype(f"{kind}{max(self.options['bits_allocated'] // 8, 1)}")

    def check_size(self) -> None:
        """Refuse frames that are past the limits, or that the file is too short to hold."""
        options, name = self.options, str(self.source)
        check_shape(name, (1, 1, *self.plane_shape), self.dtype.itemsize)
        needed = options["number_of_frames"] * prod(self.plane_shape) * self.dtype.itemsize
        check_limit(name, needed, UNPACKED_BYTES, "bytes of voxels")
        is_plain = not (self.syntax.is_compressed or self.syntax.is_deflated)
        if is_plain and self.pixels_start + needed > self.source.size:
            raise InputError(f"{name} is truncated: it ends before its pixel data does.")

    def frames(self, indices: Sequence[int]) -> Array:
        """The brightness of the frames with these numbers, shaped ``(frame, row, column)``."""
        with reading(self.source, "DICOM pixel data"):
            frames = self._decode(indices)
            interpretation = self.options["photometric_interpretation"]
            if interpretation == "PALETTE COLOR":
                return self._palette[frames]
            if interpretation == "MONOCHROME1":
                is_signed = frames.dtype.kind == "i"
                return (-1 if is_signed else 2 ** self.options["bits_stored"] - 1) - frames
            return grey(frames) if frames.ndim == 4 else frames

    def colours(self, indices: Sequence[int]) -> Array:
        """As ``frames``, with a last axis of red, green and blue if the file has colours."""
        with reading(self.source, "DICOM pixel data"):
            frames = self._decode(indices)
            has_palette = self.options["photometric_interpretation"] == "PALETTE COLOR"
            return self._colour_table[frames] if has_palette else frames

    @cached_property
    def _palette(self) -> Array:
        """The brightness of each stored value."""
        return grey(self._colour_table)

    @cached_property
    def _colour_table(self) -> Array:
        values = np.arange(2 ** self.options["bits_allocated"])
        colours = pydicom.pixels.apply_color_lut(values, self.header)
        if not self.syntax.is_little_endian and "RedPaletteColorLookupTableData" in self.header:
            colours = colours.byteswap()  # pydicom heeds the byte order of segmented tables only.
        # Entries of 8 bits may be padded to 16 (PS3.3 C.7.6.3.1.5).
        return (colours >> 8 * int(colours[..., :3].max() > 255)).astype(np.uint8)

    def _decode(self, indices: Sequence[int]) -> Array:
        decoder = get_decoder(self.syntax)
        if not decoder.is_available or self.syntax == pydicom.uid.JPEGExtended12Bit:
            return self._decoded_by_itk[list(indices)]
        with self._open_pixels() as stream:
            decoded = decoder.iter_array(stream, indices=indices, **self.options)
            return np.stack([frame for frame, _ in decoded])

    def _open_pixels(self) -> Any:
        if self.syntax.is_deflated:
            return BytesIO(pydicom.dcmread(BytesIO(self.source.head(-1))).PixelData)
        packed = self.source.archive and self.options["number_of_frames"] > 1
        stream = BytesIO(self._content) if packed else self.source.open()
        stream.seek(self.pixels_start)
        return stream

    @cached_property
    def _content(self) -> bytes:
        """Kept for a zip's member, where each seek would unpack it again from its start."""
        return self.source.head(-1)

    @cached_property
    def _decoded_by_itk(self) -> Array:
        """Lossless and 12-bit JPEG and JPEG-LS, which neither pydicom nor Pillow decodes."""
        import SimpleITK as sitk

        dataset = pydicom.dcmread(BytesIO(self.source.head(-1)))
        bare = dataset.group_dataset(0x0028)  # Nothing that would make ITK rescale or invert.
        for keyword in ("RescaleSlope", "RescaleIntercept"):
            bare.pop(keyword, None)
        if bare.SamplesPerPixel == 1:
            bare.PhotometricInterpretation = "MONOCHROME2"
        else:
            bare.PlanarConfiguration = 0
        bare.add(dataset["PixelData"])
        bare.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
        bare.SOPInstanceUID = pydicom.uid.generate_uid()
        bare.file_meta = dataset.file_meta
        with TemporaryDirectory() as folder:
            path = Path(folder, "frames.dcm")
            bare.save_as(path, enforce_file_format=True)
            return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))


def dicom_files(sources: Sequence[Source]) -> list[DicomFile]:
    """Parsing a header is Python, but a zip's members can be unpacked side by side before that."""
    map_tasks(lambda source: source.open().close(), [one for one in sources if one.is_kept])
    return [DicomFile(source) for source in sources]


def frame_headers(header: Any) -> Iterator[pydicom.Dataset]:
    """For each frame of an enhanced image, the elements of its functional groups in one dataset."""
    shared = header.get("SharedFunctionalGroupsSequence") or []
    for own in header.PerFrameFunctionalGroupsSequence:
        flat = pydicom.Dataset()
        for group in (element for groups in (*shared, own) for element in groups):
            if group.VR == "SQ" and group.value and not group.is_private:
                flat.update(group.value[0])
        yield flat


class DicomImage:
    """One 2-D MR image: a classic file, or the frame of an enhanced file that has ``elements``."""

    def __init__(self, file: DicomFile, frame: int, elements: Any) -> None:
        header, spacing = file.header, elements.get("PixelSpacing")
        self.file, self.frame = file, frame
        self.position = np.array(elements.ImagePositionPatient, float)
        # The directions of rising column and row number, as the columns of a 3 by 2 matrix.
        self.directions = np.array(elements.ImageOrientationPatient, float).reshape(2, 3).T
        # DICOM gives the distance between rows first.
        self.spacing = np.array(spacing, float)[::-1] if spacing and min(spacing) > 0 else None
        self.thickness = number(elements, "SliceThickness")
        self.scale = (
            number(elements, "RescaleSlope") or 1,
            number(elements, "RescaleIntercept") or 0,
        )
        uid, stack = str(header.get("SeriesInstanceUID", "")), str(elements.get("StackID", ""))
        self.series = uid, number(header, "SeriesNumber"), stack
        self.instance = number(header, "InstanceNumber")
        self.description = str(header.get("SeriesDescription") or "")
        self.protocol = Protocol(header, elements)
        self.trigger_ms = number(elements, "TriggerTime", "NominalCardiacTriggerDelayTime")
        rate = number(header, "HeartRate")
        self.cycle_ms = (
            number(elements, "NominalInterval", "RRIntervalTimeNominal")
            or number(header, "CardiacRRIntervalSpecified")
            or (60_000 / rate if rate else None)
        )
        # Fields that may give the order in time, the most reliable first.
        index = number(elements, "TemporalPositionIndex", "TemporalPositionIdentifier")
        self.time_keys = index, self.trigger_ms, self.instance, number(header, "AcquisitionTime")

    def pixels(self) -> Array:
        values = self.file.frames([self.frame])
        slope, intercept = self.scale
        return values if self.scale == (1, 0) else values * np.float32(slope) + intercept


def images_of(file: DicomFile) -> list[DicomImage]:
    """The file's images that have a position and orientation in the patient."""
    if not file.has_pixels:
        return []
    header = file.header
    with file.parsing():
        # Files that were split from an enhanced one may keep the remains of its groups.
        classic = "ImagePositionPatient" in header and number(header, "NumberOfFrames") in (None, 1)
        enhanced = "PerFrameFunctionalGroupsSequence" in header and not classic
        frames = list(frame_headers(header)) if enhanced else [header]
        images = [
            DicomImage(file, n, frame)
            for n, frame in enumerate(frames)
            if frame.get("ImagePositionPatient") and frame.get("ImageOrientationPatient")
        ]
        if images:
            file.check_size()
            if len(frames) != file.options["number_of_frames"]:
                raise InputError(f"{file.source} does not say where each of its frames lies.")
    return images
