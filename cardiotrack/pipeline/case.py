"""One case through the stages, in the order in which ``Case.analyse`` calls them.

read -> classify -> segment -> choose a beat -> starting contour -> track -> measure -> write
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.echo.combination import Combination
from cardiotrack.io.dicom_sources import Origin, source_frames
from cardiotrack.io.source import Source
from cardiotrack.io.study import Study
from cardiotrack.measures.measure import measure
from cardiotrack.measures.volumes import body_surface
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.beats import (
    Heartbeats,
    Segment,
    heartbeats,
    picked_beat,
    survey,
    track_others,
)
from cardiotrack.pipeline.cache import StageCache, key_of
from cardiotrack.pipeline.files import RecordFiles, check_points
from cardiotrack.pipeline.images import READING_OPTIONS, Images, Input, classify, read, sequence_of
from cardiotrack.pipeline.record import (
    OPTIONS,
    map_files,
    parse_record,
)
from cardiotrack.pipeline.review import edits_in, last_new_ed, restarted, with_drags
from cardiotrack.pipeline.saved import (
    check_tracked_on,
    record_of,
    with_record,
)
from cardiotrack.pipeline.start import CONTOUR_OPTIONS, segment_views, starting_contour
from cardiotrack.pipeline.tracking import COMBINED_OPTIONS, Tracking
from cardiotrack.progress import Progress, silent
from cardiotrack.result.beats import with_beats
from cardiotrack.segment.chamber import check_chamber
from cardiotrack.segment.coverage import check_stack
from cardiotrack.segment.phases import REFERENCE, Segmentation

if TYPE_CHECKING:
    from cardiotrack.mr.analysis import MrAnalysis
    from cardiotrack.pipeline.exam import Exam


_FOR_ALL_BEATS = (
    *COMBINED_OPTIONS,
    "method",
    "network",
    "atlas",
    "valve_model",
    "septum",
    "standard_display",
    "towards_base",
    "slices",
)


class Case:
    """One input, and what each stage has made of it.

    Every method takes a whole record, and runs only the stages whose own options have changed: a
    new body surface re-measures, and a new weight re-blends. Threads may share a case.

    Parameters
    ----------
    images
        As for ``track``.
    name
        The case's name in the report, by default the file's.
    roots
        If any are given, no file outside these folders is read.
    """

    def __init__(
        self, images: Input | Images | Source, *, name: str = "", roots: Sequence[Path] = ()
    ) -> None:
        if not isinstance(images, xr.DataArray | Study | Images | Source):
            images = Path(images)
        self.name = name or (images.absolute().name if isinstance(images, Path) else "")
        self._source, self._cache = images, StageCache()
        self._files = RecordFiles(roots, self._cache)
        self.exam: Exam | None = None
        """Set once the input has proved to be an echo exam of several loops."""

    def __repr__(self) -> str:
        return f"<Case {self.name!r}>"

    def copy(self, *, roots: Sequence[Path] = ()) -> "Case":
        """A case that starts with this one's answers, and whose own do not displace them."""
        twin = Case(self._source, name=self.name)
        twin._cache = self._cache.copy()
        twin._files = RecordFiles(roots, twin._cache)
        return twin

    def analyse(self, given: Mapping[str, Any], progress: Progress = silent) -> Analysis:
        """Run all stages."""
        progress("Reading the images", 0.0)
        began = perf_counter()
        record = self.complete_or_exam(given)
        if not isinstance(record, dict):
            return record.analyse(given, progress)
        images = self.images(record)
        if record.get("dicom"):  # What cannot be referred to is refused before the wait.
            source_frames(images.sequence, self._origin().dicom_files())
        result, mr_steps = self.tracking(record, progress).result()
        result = self._with_other_beats(result, record, progress)
        result = with_drags(result, record, images.first_phase)
        result = with_record(result, record).assign_attrs(
            pixel_digest=images.digest, track_seconds=round(perf_counter() - began, 3)
        )
        return self.analysis_of(result, record, mr_steps)

    def _with_other_beats(
        self, result: xr.Dataset, record: Mapping[str, Any], progress: Progress
    ) -> xr.Dataset:
        found, images = self.beats(record)
        if not found.beats:
            return result
        start = self.contour(record) if {"contour", "clicks"} & set(record) else None
        shared = {name: record[name] for name in _FOR_ALL_BEATS if name in record}

        def track_one(beat: Images | xr.DataArray, given: Mapping[str, Any]) -> xr.Dataset:
            progress("Tracking the other beats", 0.9)
            return Case(beat).tracking(parse_record(given)).result()[0]

        key = images, start, key_of(shared, _FOR_ALL_BEATS)
        others = self._cache.get(
            "other beats", key, partial(track_others, found, start, shared, track_one)
        )
        uncorrected = {name: one for name, one in record.items() if name != "correction"}
        if self.beats(uncorrected)[1] is not images:  # The correction chose the beat.
            uncorrected["ed_phase"] = found.beats[found.shown].ed
        plain = self.tracking(uncorrected).result()[0] if "correction" in record else result
        return with_beats(result, [beat.frames for beat in found.beats], others, plain)

    def analysis_of(
        self, result: xr.Dataset, record: Mapping[str, Any], mr_steps: "MrAnalysis | None" = None
    ) -> Analysis:
        """Measure a result of these images, such as a saved one, without tracking again."""
        images = self.images(record)
        long_axis = images.views.long_axis if images.views else None
        parts = result, measure(result), images.sequence, long_axis, self.name, record, mr_steps
        return Analysis(*parts, inputs={"": self._origin()})

    def _origin(self) -> Origin:
        if isinstance(source := self._source, Path):
            return Origin(source, self._files.root_of(source))
        return Origin(source if isinstance(source, Source) else None)

    def complete_or_exam(self, given: Mapping[str, Any]) -> "dict[str, Any] | Exam":
        """``complete``, or else the echo exam that the input is."""
        try:
            return self.exam or self.complete(given)
        except InputError:
            if (exam := self.find_exam()) is None:
                raise
            return exam

    def find_exam(self) -> "Exam | None":
        """For an input that has failed to open. Asking earlier would read every header twice."""
        from cardiotrack.pipeline.exam import find_exam

        if isinstance(self._source, Path):
            self.exam = find_exam(self._source, self.name, self._files)
        return self.exam

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The record checked, with each file read, and with all that a saved result brings."""
        record = parse_record(given)
        if (saved := self._files.open_saved(record.get("contour"))) is not None:
            record = _inherit(record, record_of(saved))
        # Small files come first, so that a slip costs no wait.
        record = map_files(record, self._files.open_small)
        body_surface(record.get("height"), record.get("weight"))
        sequence = sequence_of(self.opened(record))
        self._files.open_contours(record, sequence)
        if "points" in record:
            check_points(record["points"], sequence)
        if saved is not None:
            images = self.images(record)
            check_tracked_on(saved, images.sequence, images.digest)
        if (place := last_new_ed(edits := edits_in(record))) is not None:
            before = self.analyse(record | {"edits": edits[:place] or None})
            record = restarted(before, edits[place].phase, self.images(before.record).first_phase)
            record |= parse_record({"edits": edits[place + 1 :] or None})
        return record

    def opened(self, record: Mapping[str, Any]) -> xr.DataArray | Images:
        """The input as read. This and the stages below take a record from ``complete``."""
        source = self._source
        root = self._files.root_of(source) if isinstance(source, Path) else None

        def read_beat() -> xr.DataArray | Images:
            opened = read(source, record, root=root)
            if "beat" not in record or "first_phase" in sequence_of(opened).attrs:
                return opened
            segment = partial(segment_views, network=record.get("network"))
            return picked_beat(opened, record["beat"], segment=segment)

        return self._cache.get("read", key_of(record, READING_OPTIONS), read_beat)

    def beats(self, record: Mapping[str, Any]) -> tuple[Heartbeats, Images]:
        """The input's whole beats, and the images of the one that the result shows."""
        opened, contour = self.opened(record), record.get("contour")
        key = key_of(record, READING_OPTIONS)
        recording = self._cache.get("classify", key, lambda: classify(opened, contour))
        surveyed = self._cache.get(
            "survey",
            (recording.sequence.shape, *_segmented_with(recording, record)),
            partial(survey, recording, _segmenter(record)),
        )

        def from_ed(ed_phase: int | None) -> tuple[Heartbeats, Images]:
            def choose() -> tuple[Heartbeats, Images]:
                found = heartbeats(recording, surveyed, record, ed_phase)
                return found, found.images(found.shown)

            placed = tuple(name in record for name in ("clicks", "points", "valve_points"))
            return self._cache.get("beat", (recording, surveyed, contour, ed_phase, placed), choose)

        found, images = from_ed(ed_phase := _stated_ed_phase(record))
        if ed_phase is None and contour is None:
            for number, beat in enumerate(found.beats):
                if number != found.shown and set(beat.frames) & set(record.get("correction", ())):
                    return from_ed(beat.ed)
        return found, images

    def images(self, record: Mapping[str, Any]) -> Images:
        images = self.beats(record)[1]
        # An option that has no effect is refused, lest the user think that it had one.
        foreign = "MR" if images.modality == "echo" else "Echo"
        for name in (name for name in record if OPTIONS[name].group == foreign):
            raise InputError(f"`{name}` does not apply to {images.modality} images.")
        if record.get("per_loop"):
            raise InputError("`per_loop` applies to an exam of several loops, and this is one.")
        return images

    def segmentations(
        self, record: Mapping[str, Any], progress: Progress = silent
    ) -> dict[str, Segmentation]:
        """The anatomy in every phase, by view."""
        images = self.images(record)

        def predict() -> dict[str, Segmentation]:
            progress("Segmenting the heart", 0.0)
            found = images.segmentations or _segmenter(record)(images)
            if images.views is not None and REFERENCE in found:
                check_stack(found[REFERENCE], images.sequence)
            return found

        key = images.digest, *_segmented_with(images, record)
        return self._cache.get("segment", key, predict)

    def contour(self, record: Mapping[str, Any], progress: Progress = silent) -> Contour:
        """Where tracking starts."""
        images, ed_phase = self.images(record), _stated_ed_phase(record)
        if self.beats(record)[0].beats:
            ed_phase = images.sequence.attrs.get("ed_phase")  # It counts from the beat's start.

        def settle() -> Contour:
            progress("Finding the ventricle", 0.0)
            segmentations = self.segmentations(record, progress)
            contour = starting_contour(images, record, ed_phase, segmentations)
            # A wall around the cavity shows that it is the left ventricle's.
            if "contour" in record and contour.epi is None and images.modality != "tagged":
                check_chamber(contour, segmentations.get(REFERENCE))
            return contour

        options = key_of(record, CONTOUR_OPTIONS), ed_phase, record.get("method") == "paper"
        return self._cache.get("contour", (_content(images, record), options), settle)

    def tracking(self, record: Mapping[str, Any], progress: Progress = silent) -> Tracking:
        """The shown beat, ready to track."""
        images, segmentations = self.images(record), self.segmentations(record, progress)
        contour = self.contour(record, progress)
        return Tracking(images, segmentations, contour, record, self._cache, progress)

    def combination(self, record: Mapping[str, Any], progress: Progress = silent) -> Combination:
        return self.tracking(record, progress).combination()


def _read_with(images: Images, record: Mapping[str, Any]) -> Hashable:
    """Echo's trackers need no times."""
    names = [name for name in READING_OPTIONS if name != "frame_ms" or images.modality != "echo"]
    return key_of(record, names)


def _content(images: Images, record: Mapping[str, Any]) -> Hashable:
    """All that tracking takes from the images."""
    return images.digest, _read_with(images, record)


def _segmenter(record: Mapping[str, Any]) -> Segment:
    network, clicks = record.get("network"), record.get("clicks")
    return partial(segment_views, network=network, clicks=clicks, has_contour="contour" in record)


def _segmented_with(images: Images, record: Mapping[str, Any]) -> tuple[Hashable, ...]:
    has_contour = "contour" in record and images.views is None  # Only a volume heeds it.
    return _read_with(images, record), key_of(record, ("network", "clicks")), has_contour


def _stated_ed_phase(record: Mapping[str, Any]) -> int | None:
    return record.get("ed_phase", record["contour"].phase if "contour" in record else None)


def _inherit(record: Mapping[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """What is said now goes before what was saved. Weights stay with the method that had them."""
    if "method" in record and record["method"] != saved.get("method"):
        if record["method"] == "joint":
            saved = {name: one for name, one in saved.items() if name not in COMBINED_OPTIONS}
    elif any(name in record for name in COMBINED_OPTIONS):
        saved.pop("method", None)
    return saved | {name: value for name, value in record.items() if name != "contour"}
