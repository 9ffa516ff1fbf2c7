"""The pictures of an echo exam, and those that are no grey-scale loop by header or colour."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.io.dicom import DicomFile
from cardiotrack.io.frames import image_series, is_dicom, natural_key, read_image
from cardiotrack.io.protocol import number
from cardiotrack.io.source import PathLike, Source, is_collection, list_sources
from cardiotrack.io.ultrasound import is_screen_capture, is_ultrasound
from cardiotrack.messages import InputError

# Codes in the Sequence of Ultrasound Regions (PS3.3 C.8.5.5.1).
_MODES = {
    ("RegionSpatialFormat", 2): "M-mode",
    ("RegionSpatialFormat", 3): "spectral Doppler",
    ("RegionDataType", 2): "colour Doppler",
}
_CLEAR_HUE = 64
"""Red less blue, of 255. JPEG's errors in a grey picture stay well below it."""
_LEAST_FLOW = 0.001
"""Of the picture: a jet of 20 by 20 pixels in one of 800 by 600."""


@dataclass(frozen=True, eq=False)
class ExamFile:
    name: str
    """As much of its path's end as tells it from the others, in characters that need no quotes."""
    source: Source
    dicom: DicomFile | None = None
    damage: str = ""
    """Why its header cannot be read."""

    @property
    def frames(self) -> int | None:
        """As a DICOM header states."""
        return int(number(self.dicom.header, "NumberOfFrames") or 1) if self.dicom else None

    def mode(self) -> str:
        """Doppler or M-mode, by the header's regions or else by the colours. Empty for B-mode."""
        if self.dicom is None:
            return ""
        with self.dicom.parsing():
            regions = self.dicom.header.get("SequenceOfUltrasoundRegions") or []
            for (keyword, code), mode in _MODES.items():
                if any(region.get(keyword) == code for region in regions):
                    return mode
        return "colour Doppler" if _shows_flow(self.pictures(6)) else ""

    def pictures(self, count: int) -> Array:
        """Evenly spread frames as ``(frame, row, column)``, with a last axis if they are RGB."""
        if self.dicom is None:
            return read_image(self.source).frame(0)[:1]
        # Opened anew, since a zip's member stays in memory for as long as its reader does.
        file = DicomFile(self.source)
        with file.parsing():
            file.check_size()
            last = file.options["number_of_frames"] - 1
        return file.colours(np.unique(np.linspace(0, last, count).astype(int)).tolist())


def _shows_flow(pictures: Array) -> bool:
    """Red and blue both come and go. A tint has one hue, and a colour bar stands still."""
    if pictures.ndim < 4:
        return False
    hue = pictures[..., 0].astype(np.int32) - pictures[..., 2]
    clear = np.array([hue > _CLEAR_HUE, hue < -_CLEAR_HUE])
    return bool((clear.any(axis=1) & ~clear.all(axis=1)).mean(axis=(1, 2)).min() > _LEAST_FLOW)


def exam_files(path: PathLike, root: PathLike | None = None) -> list[ExamFile]:
    """A folder's or zip's ultrasound DICOM, with any damaged DICOM. Without DICOM, its images."""
    if not is_collection(Path(path)):
        return []
    sources = list_sources(path, root)
    headers, damaged = {}, {}
    for source in filter(is_dicom, sources):
        try:
            headers[source] = DicomFile(source)
        except InputError as error:
            damaged[source] = str(error)
    if files := [file for file in headers.values() if file.has_pixels]:
        echo = list(filter(is_ultrasound, files)) or files * is_screen_capture(files)
        listed = [*(file.source for file in echo), *damaged] if echo else []
    else:
        listed = [source for series in image_series(sources) for source in series]
    listed.sort(key=lambda source: natural_key(str(source.path)))
    return [
        ExamFile(name, source, headers.get(source), damaged.get(source, ""))
        for name, source in zip(_names(listed), listed, strict=True)
    ]


def _names(sources: list[Source]) -> list[str]:
    def ends(count: int) -> list[str]:
        return [re.sub(r"[^\w.-]", "_", "-".join(one.path.parts[-count:])) for one in sources]

    names = max(map(ends, (1, 2, 3)), key=lambda names: len(set(names)))
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}-{n}" for n, name in enumerate(names, 1)]
