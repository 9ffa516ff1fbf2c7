"""One case through the stages, in the order in which ``Case.analyse`` calls them.

read -> classify -> segment -> choose a beat -> starting contour -> track -> measure -> write
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from json import dumps
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.echo.anatomy import with_borders, with_view
from cardiotrack.echo.combination import Combination, prepare_combination
from cardiotrack.echo.pipeline import METHODS as ECHO_METHODS
from cardiotrack.echo.pipeline import track_echo
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.source import file_source
from cardiotrack.io.staging import check_not_replaced, check_output
from cardiotrack.io.store import open_result
from cardiotrack.io.study import Study
from cardiotrack.io.tables import read_points
from cardiotrack.io.units import with_credible_units
from cardiotrack.measures.measure import measure
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.measures.volumes import body_surface
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import ALWAYS_WRITTEN, REPORT, Analysis
from cardiotrack.pipeline.beats import (
    Heartbeats,
    Segment,
    heartbeats,
    picked_beat,
    survey,
    track_others,
)
from cardiotrack.pipeline.chambers import with_chambers
from cardiotrack.pipeline.images import READING_OPTIONS, Images, Input, classify, read, sequence_of
from cardiotrack.pipeline.part_cycle import with_ends_judged
from cardiotrack.pipeline.record import (
    OPTIONS,
    FilePath,
    Options,
    Record,
    lists_options,
    map_files,
    parse_record,
)
from cardiotrack.pipeline.review import edits_in, last_new_ed, restarted, with_drags
from cardiotrack.pipeline.saved import (
    MODELS,
    check_tracked_on,
    model_format,
    record_of,
    with_record,
)
from cardiotrack.pipeline.start import CONTOUR_OPTIONS, segment_views, starting_contour
from cardiotrack.progress import Progress, silent
from cardiotrack.result.beats import with_beats
from cardiotrack.result.dataset import notes_of, withhold
from cardiotrack.result.intensities import with_image_evidence
from cardiotrack.segment.chamber import check_chamber
from cardiotrack.segment.coverage import check_stack, unseen_parts
from cardiotrack.segment.echo_view import shows_ventricle
from cardiotrack.segment.phases import REFERENCE, Segmentation

if TYPE_CHECKING:
    from cardiotrack.mr.analysis import MrAnalysis

Value = TypeVar("Value")

_WEIGHTS = ("balance", "exponent", "forward_only", "phase_weighting")
COMBINED_OPTIONS = (*_WEIGHTS, "model")
_FOR_ALL_BEATS = (*COMBINED_OPTIONS, "method", "network", "atlas", "valve_model")
_FOR_ALL_BEATS += ("septum", "towards_base", "slices")
_BALANCES = {"local": 1.0, "global": 0.0}
_REMEMBERED = {
    "read": 2,
    "classify": 2,
    "survey": 1,
    "beat": 2,
    "other beats": 2,
    "segment": 1,
    "file": 16,
    "contour": 4,
    "flow": 1,
    "track": 4,
}
"""How many answers each stage keeps, so that Undo and a change of method are quick."""


@lists_options
def track(
    images: Input,
    contour: FilePath | Contour | xr.Dataset | None = None,
    *,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Follow the left ventricle through the heartbeat.

    Positions and directions are in LPS mm, and phases count from 0. An option that names a file
    also takes what the file would hold, such as a ``Contour`` or an array of points.

    Parameters
    ----------
    images
        A file, folder or zip, or what ``open_sequence``, ``open_study`` or ``make_sequence`` gives.
    contour
        The ventricle at ED, as a file or from ``open_contour``. Without it the ventricle is found.
        An earlier result of the same images brings back all that it was tracked with.
    progress
        Called with each step's name and the share of the work that is done.

    Returns
    -------
    The result, for ``measure``, ``move_labels``, ``move_points`` and ``write_outputs``.

    Examples
    --------
    >>> import cardiotrack as ct
    >>> patient = ct.simulate_echo(size="plane", phases=12)
    >>> result = ct.track(patient.sequence, patient.contour, bsa=1.9, exclude=[3])
    >>> result["positions"].dims
    ('phase', 'vertex', 'xyz')
    """
    return Case(images).analyse({"contour": contour, **options}, progress).result


@lists_options
def run_case(
    path: Input,
    out: FilePath,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    **record: Unpack[Record],
) -> dict[str, Any]:
    """Do what ``cardiotrack track`` does: write the files into ``out``, and return the summary."""
    check_output(Path(out), overwrite=overwrite, names=(*ALWAYS_WRITTEN, REPORT))
    check_inputs_stay(record, Path(out))
    analysis = Case(path).analyse(record, progress)
    progress("Writing the outputs", 0.95)
    return analysis.write(out, overwrite=overwrite)


def check_inputs_stay(record: Mapping[str, Any], out: Path) -> None:
    """Refuse to replace an option's file. A result may go, since the next one keeps its record."""

    def check(_: str, file: Any) -> None:
        if isinstance(file, Path) and file.suffix != ".nc":
            check_not_replaced(out, file)

    map_files(parse_record(record), check)


def methods_for(modality: str) -> tuple[str, ...]:
    """The trackers' names, the most accurate first."""
    if modality == "echo":
        return ECHO_METHODS
    from cardiotrack.mr.analysis import METHODS

    return METHODS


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
        self, images: Input | Images, *, name: str = "", roots: Sequence[Path] = ()
    ) -> None:
        if not isinstance(images, xr.DataArray | Study | Images):
            images = Path(images)
        self.name = name or (images.absolute().name if isinstance(images, Path) else "")
        self._source, self._roots = images, roots
        self._answers: dict[str, dict[Hashable, Any]] = {stage: {} for stage in _REMEMBERED}
        self._locks = {stage: Lock() for stage in _REMEMBERED}

    def __repr__(self) -> str:
        return f"<Case {self.name!r}>"

    def copy(self, *, roots: Sequence[Path] = ()) -> "Case":
        """A case that starts with this one's answers, and whose own do not displace them."""
        twin = Case(self._source, name=self.name, roots=roots)
        for stage, lock in self._locks.items():
            with lock:
                twin._answers[stage].update(self._answers[stage])
        return twin

    def analyse(self, given: Mapping[str, Any], progress: Progress = silent) -> Analysis:
        """Run all stages."""
        progress("Reading the images", 0.0)
        began = perf_counter()
        record = self.complete(given)
        images = self.images(record)
        result, mr_steps = self._beat_result(record, progress)
        result = self._with_other_beats(result, record, progress)
        result = with_drags(result, record, images.first_phase)
        result = with_record(result, record).assign_attrs(
            pixel_digest=images.digest, track_seconds=round(perf_counter() - began, 3)
        )
        return self.analysis_of(result, record, mr_steps)

    def _beat_result(
        self, record: Mapping[str, Any], progress: Progress = silent
    ) -> tuple[xr.Dataset, "MrAnalysis | None"]:
        """One beat's track, with all that the images add to it."""
        images = self.images(record)
        segmentations = self.segmentations(record, progress)
        contour = self.contour(record, progress)
        result, mr_steps = self._track(record, images, contour, progress)
        result = with_credible_units(_with_times_and_notes(result, images, record), images.sequence)
        if "mirrored" in record:
            result = with_handedness(result, mirrored=record["mirrored"])
        result = with_image_evidence(result, images.sequence)
        result = result.assign_attrs(start="given" if "contour" in record else "found")
        own_labels = "contour" in record and record["contour"].labels is not None
        if images.views is not None:
            for need, reason in unseen_parts(segmentations, images.sequence, contour).items():
                result = withhold(result, need, reason)
        result = with_chambers(result, images, segmentations, own_labels=own_labels)
        if terms := {one.network.terms for one in segmentations.values()}:
            result = result.assign_attrs(model_terms=" ".join(sorted(terms)))
        return with_ends_judged(result, images), mr_steps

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
            return Case(beat)._beat_result(parse_record(given))[0]

        key = images, start, _values(shared, _FOR_ALL_BEATS)
        others = self._cached(
            "other beats", key, partial(track_others, found, start, shared, track_one)
        )
        uncorrected = {name: one for name, one in record.items() if name != "correction"}
        if self.beats(uncorrected)[1] is not images:  # The correction chose the beat.
            uncorrected["ed_phase"] = found.beats[found.shown].ed
        plain = self._beat_result(uncorrected)[0] if "correction" in record else result
        return with_beats(result, [beat.frames for beat in found.beats], others, plain)

    def analysis_of(
        self, result: xr.Dataset, record: Mapping[str, Any], mr_steps: "MrAnalysis | None" = None
    ) -> Analysis:
        """Measure a result of these images, such as a saved one, without tracking again."""
        images = self.images(record)
        long_axis = images.views.long_axis if images.views else None
        return Analysis(
            result, measure(result), images.sequence, long_axis, self.name, record, mr_steps
        )

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The record checked, with each file read, and with all that a saved result brings."""
        record, saved = parse_record(given), None
        start: Any = record.get("contour")
        if isinstance(start, Path) and start.suffix == ".nc":
            start = open_result(start, root=self._root(start))
        if isinstance(start, xr.Dataset):
            saved, record = start, _inherit(record, record_of(start))
        # Small files come first, so that a slip costs no wait.
        record = map_files(record, self._open_small_file)
        body_surface(record.get("height"), record.get("weight"))
        self._open_contours(record)
        if "points" in record:
            _check_on_image(record["points"], sequence_of(self.opened(record)))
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
        root = self._root(source) if isinstance(source, Path) else None

        def read_beat() -> xr.DataArray | Images:
            opened = read(source, record, root=root)
            if "beat" not in record or "first_phase" in sequence_of(opened).attrs:
                return opened
            segment = partial(segment_views, network=record.get("network"))
            return picked_beat(opened, record["beat"], segment=segment)

        return self._cached("read", _values(record, READING_OPTIONS), read_beat)

    def beats(self, record: Mapping[str, Any]) -> tuple[Heartbeats, Images]:
        """The input's whole beats, and the images of the one that the result shows."""
        opened, contour = self.opened(record), record.get("contour")
        key = _values(record, READING_OPTIONS)
        recording = self._cached("classify", key, lambda: classify(opened, contour))
        surveyed = self._cached(
            "survey",
            (recording.sequence.shape, *_segmented_with(recording, record)),
            partial(survey, recording, _segmenter(record)),
        )

        def from_ed(ed_phase: int | None) -> tuple[Heartbeats, Images]:
            def choose() -> tuple[Heartbeats, Images]:
                found = heartbeats(recording, surveyed, record, ed_phase)
                return found, found.images(found.shown)

            placed = tuple(name in record for name in ("clicks", "points", "valve_points"))
            return self._cached("beat", (recording, surveyed, contour, ed_phase, placed), choose)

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
        return self._cached("segment", key, predict)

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

        options = _values(record, CONTOUR_OPTIONS), ed_phase, record.get("method") == "paper"
        return self._cached("contour", (_content(images, record), options), settle)

    def combination(self, record: Mapping[str, Any], progress: Progress = silent) -> Combination:
        """The local and global flow of the echo paper's trackers, ready for any weights."""
        images, contour = self.images(record), self.contour(record, progress)

        def prepare() -> Combination:
            progress("Computing the local and global flow", 0.3)
            return prepare_combination(
                _without_notes(images.sequence),
                contour,
                ed_phase=contour.phase or 0,
                models=record.get("model", ()),
                corrections=_corrections(record, images),
            )

        return self._cached("flow", (contour, _values(record, ("model", "correction"))), prepare)

    def _track_echo(
        self, record: Mapping[str, Any], images: Images, contour: Contour, progress: Progress
    ) -> xr.Dataset:
        method, segmentations = _method_of(record, "echo"), self.segmentations(record, progress)
        view = segmentations.get(REFERENCE)
        if method == "joint":
            # A volume's planes are not joined: its track is closer to the wall than they are.
            seen = [view] if view and shows_ventricle(view) else []
            corrections = _corrections(record, images)
            run = partial(
                track_echo,
                _without_notes(images.sequence),
                contour,
                ed_phase=contour.phase or 0,
                corrections=None if seen else corrections,
                progress=progress,
            )
            key = contour, None if seen else _values(record, ("correction",))
            result = self._cached("track", key, run)
            result = with_borders(result, seen, corrections) if seen else result
        else:
            weights = weights_of(record)
            if method in _BALANCES:
                weights["balance"] = _BALANCES[method]
            result = self.combination(record, progress).result(**weights)
        return with_view(result, images.sequence, view) if view else result

    def _track(
        self, record: Mapping[str, Any], images: Images, contour: Contour, progress: Progress
    ) -> tuple[xr.Dataset, "MrAnalysis | None"]:
        if images.views is None:
            return self._track_echo(record, images, contour, progress), None
        method, views = _method_of(record, images.modality), images.views

        def run() -> tuple[xr.Dataset, "MrAnalysis | None"]:
            shared: dict[str, Any] = {"ed_phase": contour.phase or 0, "progress": progress}
            shared["corrections"] = _corrections(record, images)
            from cardiotrack.mr.analysis import analyse_mr

            steps = analyse_mr(
                views,
                contour,
                method=method,
                valve_points=record.get("valve_points"),
                slices=record.get("slices"),
                segmentations=self.segmentations(record, progress),
                detector=record.get("valve_model"),
                **shared,
            )
            return steps.result, steps

        options = _values(record, ("correction", "valve_points", "valve_model"))
        return self._cached("track", (contour, method, options), run)

    def _open_small_file(self, option: str, value: Any) -> Any:
        if option in ("contour", "correction"):
            return value
        if not isinstance(value, Path):
            return value if option in MODELS else np.asarray(value, float)
        file_source(value, self._root(value))  # Refuses a file outside the roots.
        load = model_format(option)[0] if option in MODELS else read_points
        return self._cached("file", (option, value), partial(load, value))

    def _open_contours(self, record: dict[str, Any]) -> None:
        sequence, labels = sequence_of(self.opened(record)), record.get("labels")
        if labels is not None and not {"contour", "correction"} & set(record):
            raise InputError("`labels` names the values of a mask, so it needs `contour`.")

        def opened(path: Any, phase: int | None) -> Any:
            if not isinstance(path, Path):
                return path
            key = path, phase, _values(record, ("labels", "spacing", "beat", "view", "series"))
            root = self._root(path)
            load = partial(open_contour, path, sequence, labels=labels, phase=phase, root=root)
            return self._cached("file", key, load)

        if "contour" in record:
            record["contour"] = opened(record["contour"], record.get("ed_phase"))
            if not isinstance(record["contour"], Contour):
                raise TypeError("A contour is a file, a result, or what open_contour returns.")
        if "correction" in record:
            drawn = {phase: opened(one, phase) for phase, one in record["correction"].items()}
            record["correction"] = {
                phase: np.asarray(getattr(one, "endo", one), float) for phase, one in drawn.items()
            }

    def _root(self, path: Path) -> Path | None:
        """The root that holds the path, or else any root, with which the reader refuses it."""
        holding = [root for root in self._roots if path.is_relative_to(root)]
        return next(iter([*holding, *self._roots]), None)

    def _cached(self, stage: str, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._locks[stage]:
            answers = self._answers[stage]
            answers[key] = answer = answers.pop(key) if key in answers else compute()
            if len(answers) > _REMEMBERED[stage]:
                del answers[next(iter(answers))]
            return answer


def _values(record: Mapping[str, Any], names: Iterable[str]) -> Hashable:
    """Some options' values as a key. Contours and models count by identity."""

    def frozen(value: Any) -> Hashable:
        if isinstance(value, Mapping):
            return tuple((key, frozen(one)) for key, one in value.items())
        if isinstance(value, tuple):
            return tuple(map(frozen, value))
        return value.tobytes() if isinstance(value, np.ndarray) else value

    return tuple(frozen(record.get(name)) for name in names)


def _read_with(images: Images, record: Mapping[str, Any]) -> Hashable:
    """Echo's trackers need no times."""
    names = [name for name in READING_OPTIONS if name != "frame_ms" or images.modality != "echo"]
    return _values(record, names)


def _content(images: Images, record: Mapping[str, Any]) -> Hashable:
    """All that tracking takes from the images."""
    return images.digest, _read_with(images, record)


def _segmenter(record: Mapping[str, Any]) -> Segment:
    given = {name: record.get(name) for name in ("network", "clicks")}
    return partial(segment_views, **given, has_contour="contour" in record)


def _segmented_with(images: Images, record: Mapping[str, Any]) -> tuple[Hashable, ...]:
    has_contour = "contour" in record and images.views is None  # Only a volume heeds it.
    return _read_with(images, record), _values(record, ("network", "clicks")), has_contour


def weights_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record's weights, as a ``Combination`` takes them."""
    weights = {name: record[name] for name in _WEIGHTS if name in record}
    weights["backward"] = not weights.pop("forward_only", False)
    return weights


def _inherit(record: Mapping[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """What is said now goes before what was saved. Weights stay with the method that had them."""
    if "method" in record and record["method"] != saved.get("method"):
        if record["method"] == "joint":
            saved = {name: one for name, one in saved.items() if name not in COMBINED_OPTIONS}
    elif any(name in record for name in COMBINED_OPTIONS):
        saved.pop("method", None)
    return saved | {name: value for name, value in record.items() if name != "contour"}


def _stated_ed_phase(record: Mapping[str, Any]) -> int | None:
    return record.get("ed_phase", record["contour"].phase if "contour" in record else None)


def _method_of(record: Mapping[str, Any], modality: str) -> str:
    """A motion model or a weight, given without a method, chooses the combined tracker."""
    methods = methods_for(modality)
    is_weighted = any(record.get(name, False) is not False for name in COMBINED_OPTIONS)
    method = record.get("method", "combined" if is_weighted else methods[0])
    if method not in methods:
        raise InputError(
            f"There is no method {method!r} for {modality}. Choose from {', '.join(methods)}."
        )
    if method == "joint" and is_weighted:
        raise InputError(
            "The joint tracker takes no motion model or weights. Use the method 'combined'."
        )
    return method


def _corrections(record: Mapping[str, Any], images: Images) -> dict[int, Points]:
    corrections = record.get("correction", {})
    return {phase - images.first_phase: vertices for phase, vertices in corrections.items()}


def _without_notes(sequence: xr.DataArray) -> xr.DataArray:
    return sequence.assign_attrs(notes=())


def _with_times_and_notes(
    result: xr.Dataset, images: Images, record: Mapping[str, Any]
) -> xr.Dataset:
    """These come from the images as now read, since the track may be from an earlier reading."""
    sequence, ed_phase = images.sequence, result.attrs["ed_phase"]
    notes = [*sequence.attrs.get("notes", ()), *notes_of(result)]
    if "points" in record and "ed_phase" not in record and ed_phase:
        notes.append(
            f"The points were taken to lie at ED, phase {ed_phase}. `ed_phase` overrides this."
        )
    if "first_phase" in sequence.attrs:
        result = result.assign_attrs(first_phase=sequence.attrs["first_phase"])
    return result.assign_coords(time_ms=("phase", sequence["time_ms"].values)).assign_attrs(
        cycle_ms=float(sequence.attrs.get("cycle_ms", np.nan)),
        notes=dumps(list(dict.fromkeys(notes))),
    )


def _check_on_image(points: Points, sequence: xr.DataArray) -> None:
    """Points in RAS or in voxels would get tracks that look real."""
    grid = grid_of(sequence)
    # Tissue may lie a slice or two beyond a stack.
    reach = 0.55 * grid.size + [0, 0, 2]
    off = np.flatnonzero((np.abs(grid.to_index(points) - (grid.size - 1) / 2) > reach).any(axis=1))
    if len(off):
        raise InputError(f"In `points`, point {off[0]} lies off the image. Give them in LPS mm.")
