"""A recording's heartbeats: find them, choose the one to show, and track the others."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import CAVITY, RIGHT_VENTRICLE, Contour
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.beats import (
    FEWEST_PHASES,
    Beat,
    beats_of_r_waves,
    beats_of_sizes,
    cut_to_beat,
    from_anchor,
    recurring_beats,
)
from cardiotrack.image.cycle import duration_ms, known_ed_phase
from cardiotrack.image.sequence import grid_of, make_sequence, name_of, times_of, with_notes
from cardiotrack.messages import InputError
from cardiotrack.pipeline.images import (
    Images,
    classify,
    held,
    images_of,
    sequence_of,
    with_modality,
)
from cardiotrack.pipeline.start import segment_views
from cardiotrack.result.dataset import shifts_of
from cardiotrack.segment.echo_view import shows_ventricle
from cardiotrack.segment.long_axis import LongAxis
from cardiotrack.segment.phases import REFERENCE, Segmentation
from cardiotrack.segment.volume import PlaneSegmentation
from cardiotrack.segment.wall_profiles import filling_curve, frames_around, wall_contrast

MOST_BEATS = {True: 12, False: 5}
"""How many are tracked, in a plane and in a volume. Guidelines ask for 5 in atrial fibrillation."""
_MOST_FRAMES = {True: 600, False: 64}
"""Likewise, how many frames' segmentations are held at once."""
_LONGEST_GATED_MS = 1200.0  # A longer cycle in a header may be the length of a real-time run.
_MOST_TAGGED = 40
_CLEAR_SLICE = 0.3  # Of the largest slice's cavity.
_IN_STEP = 0.1  # Of a beat.
_BETTER_FIT = 0.05

Segment = Callable[..., dict[str, Segmentation]]
"""``segment_views``, with the record's options."""
Track = Callable[[Images | xr.DataArray, Mapping[str, Any]], xr.Dataset]


@dataclass(frozen=True, eq=False)
class Survey:
    """What the network saw in a whole recording."""

    areas: Floats | None = None
    """The ventricles' blood, by ``(phase, slice)``. None where none was seen, or looked for."""
    segmentations: dict[str, Segmentation] | None = None
    """None if they would take too much memory. Each tracked beat is then segmented again."""


def survey(recording: Images, segment: Segment) -> Survey:
    """Segment a recording that may hold several beats. A long one is taken in parts."""
    sequence = recording.sequence
    if _is_one_beat(recording):
        return Survey()
    most = _MOST_FRAMES[grid_of(sequence).is_plane]
    # What is wrong with the images is said by the stage that needs their segmentation.
    with suppress(InputError):
        if len(sequence) <= most or (recording.views and recording.views.long_axis):
            segmentations = segment(recording)
            return Survey(_areas(segmentations), segmentations)
        areas = []
        for part in np.array_split(np.arange(len(sequence)), -(-2 * len(sequence) // most)):
            segmentations = segment(images_of(sequence.isel(phase=part)))
            if (seen := _areas(segmentations)) is None:
                return Survey()
            areas.append(seen)
            if isinstance(plane := next(iter(segmentations.values())), PlaneSegmentation):
                segment = partial(segment, clicks=_clicks_on(plane.axes[0]))
        return Survey(np.concatenate(areas))
    return Survey()


def _clicks_on(axis: LongAxis) -> Points:
    """They spare a volume's later parts the search, and keep their planes the same."""
    radius = 0.2 * axis.length * axis.sideways(np.zeros(1))[0]
    return np.array([axis.apex, axis.base + radius, axis.base - radius])


def _is_one_beat(recording: Images) -> bool:
    sequence = recording.sequence
    times, cycle_ms = times_of(sequence), sequence.attrs.get("cycle_ms", np.inf)
    is_gated = times is not None and duration_ms(times) / 1.2 <= cycle_ms <= _LONGEST_GATED_MS
    views = recording.views
    # Tags are laid down anew in each beat, so only a file of many frames can hold several.
    has_tags = bool(views and views.tagged and (views.short_axis or len(sequence) <= _MOST_TAGGED))
    is_cut = "first_phase" in sequence.attrs
    return is_gated or has_tags or is_cut or len(sequence) < 2 * FEWEST_PHASES


def _areas(segmentations: Mapping[str, Segmentation]) -> Floats | None:
    """Those of the reference's slices, or else the sum over a volume's planes."""
    views = [segmentations[REFERENCE]] if REFERENCE in segmentations else segmentations.values()
    seen = [view.areas(CAVITY, RIGHT_VENTRICLE) for view in views if shows_ventricle(view)]
    return np.sum(seen, axis=0) if seen else None


@dataclass(frozen=True, eq=False)
class Heartbeats:
    """A recording and its whole beats. It has none if it holds no more than one cycle."""

    recording: Images
    surveyed: Survey
    beats: list[Beat] = field(default_factory=list)
    by_slice: list[list[Beat]] | None = None
    """Each slice's own beats, where real-time MR has recorded one slice after another."""
    shown: int = 0
    """The beat that the result, its masks and its curves belong to."""

    def tracked(self) -> range:
        """The numbers of the beats to track: a run around the one that is shown."""
        most = MOST_BEATS[grid_of(self.recording.sequence).is_plane]
        first = max(min(self.shown - most // 2, len(self.beats) - most), 0)
        return range(first, min(first + most, len(self.beats)))

    def cut(self, sequence: xr.DataArray, number: int) -> xr.DataArray:
        """One beat of the recording's own sequence, with a note that says which."""
        beat = self.beats[number]
        note = (
            f"Of {len(self.beats)} whole beat{'s' * (len(self.beats) > 1)}, the result's phases "
            f"are those of beat {number}, in frames {beat.frames.start} to {beat.frames.stop - 1}, "
            "and count from its start. "
            "`beat` picks one alone."
        )
        notes = [note, *["Each slice was cut at its own beats."] * (self.by_slice is not None)]
        return with_notes(cut_to_beat(sequence, beat, self._frames(number)), *notes)

    def images(self, number: int) -> Images:
        """One beat, with its part of the segmentations."""
        recording, seen = self.recording, self.surveyed.segmentations
        if not self.beats:
            return replace(recording, segmentations=seen or recording.segmentations)
        beat, sequence = self.beats[number], held(self.cut(recording.sequence, number))
        frames = self._frames(number)
        cut = {
            name: _at_frames(one, beat.frames if frames is None else frames)
            for name, one in (seen or {}).items()
            if recording.views is None or name == REFERENCE
        }
        images = images_of(sequence.assign_attrs(modality=recording.modality))
        if seen and recording.views and images.views:
            # A study's other cines have beats of their own, unless they are gated.
            long_axis = dict(images.views.long_axis)
            for name in sorted(seen.keys() - {REFERENCE}):
                long_axis[name], cut[name] = recording.views.long_axis[name], seen[name]
                if own := beats_of_sizes(seen[name].areas(CAVITY)[:, 0]):
                    long_axis[name] = cut_to_beat(long_axis[name], own[number % len(own)])
                    cut[name] = _at_frames(seen[name], own[number % len(own)].frames)
            views = replace(images.views, long_axis=long_axis, notes=recording.views.notes)
            images = replace(images, views=views)
        return replace(images, first_phase=beat.frames.start, segmentations=cut)

    def _frames(self, number: int) -> Array | None:
        """By ``(phase, z)``, the frames at the same share of each slice's own beat."""
        if self.by_slice is None:
            return None
        shares = np.linspace(0, 1, len(self.beats[number].frames), endpoint=False)
        own = [beats[number].frames for beats in self.by_slice]
        return np.array([np.array(one)[(shares * len(one) + 0.499).astype(int)] for one in own]).T


def _at_frames(segmentation: Segmentation, chosen: range | Array) -> Segmentation:
    """For the same frames of all slices, or for those of each by ``(phase, z)``."""
    frames, slices = np.reshape(chosen, (len(chosen), -1)), np.arange(segmentation.grid.shape[0])
    return replace(
        segmentation,
        logits=np.ascontiguousarray(segmentation.logits[frames, :, slices].swapaxes(1, 2)),
        view_probabilities=segmentation.view_probabilities[frames, slices],
    )


def heartbeats(
    recording: Images, surveyed: Survey, record: Mapping[str, Any], ed_phase: int | None = None
) -> Heartbeats:
    """The beats, by the first of these that shows them: R waves, the segmented cavity, the motion
    across the user's contour, and the frames' recurrence."""
    sequence, areas = recording.sequence, surveyed.areas
    anchor = known_ed_phase(sequence, ed_phase)
    if _is_one_beat(recording):
        return Heartbeats(recording, surveyed)
    sizes = None if areas is None else areas.sum(axis=1)
    if areas is not None and (by_slice := _beats_by_slice(areas)):
        whole = [own for own in by_slice if len(set(own)) == len(own)]
        beats = sorted(whole, key=lambda own: sum(beat.length for beat in own))[len(whole) // 2]
        return Heartbeats(recording, surveyed, beats, by_slice)
    found = beats_of_r_waves(sequence)
    if found is None and sizes is None and "contour" in record and recording.modality != "tagged":
        endo = record["contour"].endo
        with suppress(InputError):
            sizes = filling_curve(*frames_around(sequence, endo), endo)
    if found is None and sizes is not None:
        found = beats_of_sizes(sizes)
    beats = recurring_beats(sequence, anchor or 0) if found is None else found
    if not beats:
        return Heartbeats(recording, surveyed)
    if anchor is not None:
        beats = from_anchor(beats, anchor, len(sequence))
        shown = [beat.ed for beat in beats].index(anchor)
    else:
        shown = _beat_to_show(recording, beats, sizes, record)
    return Heartbeats(recording, surveyed, beats, shown=shown)


def _beats_by_slice(areas: Floats) -> list[list[Beat]] | None:
    """Each slice's beats, if most hold some and they are out of step.

    A slice that shows little cavity takes those of the nearest one that shows more. One with fewer
    beats than usual repeats them.
    """
    clear = np.flatnonzero(areas.mean(axis=0) > _CLEAR_SLICE * areas.mean(axis=0).max())
    own = {z: beats for z in clear if (beats := beats_of_sizes(areas[:, z]))}
    if len(own) < max(2, 0.7 * len(clear)):
        return None
    usual = sorted(own.values(), key=len)[len(own) // 2]
    bounds = np.array([*(beat.ed for beat in usual), usual[-1].frames.stop])
    slack = _IN_STEP * usual[0].length + 1
    in_step = [any(np.abs(bounds - beat.ed).min() <= slack for beat in one) for one in own.values()]
    if np.mean(in_step) > 0.8:
        return None
    nearest = [own[min(own, key=lambda other: abs(other - z))] for z in range(areas.shape[1])]
    return [[beats[n % len(beats)] for n in range(len(usual))] for beats in nearest]


def _beat_to_show(
    recording: Images, beats: list[Beat], sizes: Floats | None, record: Mapping[str, Any]
) -> int:
    """The first beat that the user's contour fits, the first for points, else the most typical."""
    if "contour" in record and beats[0].ed is not None:
        sequence, sign = recording.sequence, 1 if recording.modality == "echo" else -1
        frames = (sequence[beat.ed].values for beat in beats)
        fits = [
            sign * wall_contrast(one, grid_of(sequence), record["contour"].endo) for one in frames
        ]
        return int(np.argmax(np.array(fits) >= max(fits) - _BETTER_FIT))
    if sizes is None or {"clicks", "points", "valve_points"} & set(record):
        return 0
    traits = np.array(
        [(beat.length, sizes[beat.frames].max(), sizes[beat.frames].min()) for beat in beats]
    )
    oddness = np.abs(traits / np.median(traits, axis=0) - 1).sum(axis=1)
    return int(np.argmin(oddness.round(2) + [not beat.closes for beat in beats]))


def track_others(
    found: Heartbeats, start: Contour | None, record: Mapping[str, Any], track: Track
) -> dict[int, xr.Dataset]:
    """By number, the results of the beats around the one that is shown, as far as they succeed.

    The user's contour ``start`` is tracked from each ED to the next, so that it keeps its border
    convention. Without one, each beat finds its own.
    """
    numbers, results = found.tracked(), {}
    sides = range(found.shown + 1, numbers.stop), range(found.shown - 1, numbers.start - 1, -1)
    for side in sides:
        contour, before = start, found.shown
        for number in side:
            with suppress(InputError):
                if contour is not None:
                    contour, before = (
                        _carried(found, contour, (before, number), record, track),
                        number,
                    )
                given = {} if contour is None else {"contour": contour}
                results[number] = track(found.images(number), {**record, **given})
    return results


def _carried(
    found: Heartbeats,
    contour: Contour,
    pair: Iterable[int],
    record: Mapping[str, Any],
    track: Track,
) -> Contour:
    """The contour at one beat's ED, tracked to another's."""
    beats = [found.cut(found.recording.sequence, number) for number in pair]
    frames = np.stack([beat[beat.attrs.get("ed_phase", 0)].values for beat in beats])
    names = ("modality", "view", "orientation", "spacing_known")
    facts = {name: beats[0].attrs[name] for name in names if name in beats[0].attrs}
    given = {"network": record.get("network"), "contour": replace(contour, labels=None, phase=0)}
    result = track(make_sequence(frames, grid_of(beats[0]).affine, **facts), given)
    to_acquired = shifts_of(result).aligned_to_acquired
    endo = to_acquired(result["positions"].values[1])
    epi = to_acquired(result["epi_positions"].values[1]) if "epi_positions" in result else None
    return replace(contour, endo=endo, epi=epi, labels=None, phase=None)


def picked_beat(
    opened: xr.DataArray | Images,
    number: int,
    anchor: int | None = None,
    segment: Segment = segment_views,
) -> xr.DataArray | Images:
    """An input as read, cut to one beat."""
    found = _heartbeats_of(opened, anchor, segment)
    if not 0 <= number < (count := len(found.beats) or 1):
        name = name_of(sequence_of(opened))
        raise InputError(f"{name} has no beat {number}: it holds {count}, counted from 0.")
    if not found.beats:
        return opened
    if isinstance(opened, Images) or found.by_slice:
        return replace(found.images(number), first_phase=0)
    return found.cut(opened, number)


def _heartbeats_of(
    opened: xr.DataArray | Images, anchor: int | None, segment: Segment
) -> Heartbeats:
    sequence = with_modality(sequence_of(opened))
    if isinstance(opened, Images) or sequence.attrs.get("modality") != "tagged":
        with suppress(InputError):
            recording = opened if isinstance(opened, Images) else classify(sequence, hold=False)
            return heartbeats(recording, survey(recording, segment), {}, anchor)
    # No network follows tags, or applies to images of unknown modality.
    return heartbeats(Images("", sequence), Survey(), {}, anchor)


def find_beats(sequence: xr.DataArray, *, anchor: int | None = None) -> list[range]:
    """Split a recording into heartbeats, by its R waves or by the cavity's size in each frame.

    Where no ventricle is recognised, they are found from how the frames recur.

    Parameters
    ----------
    sequence
        The recording, as ``open_sequence`` gives it.
    anchor
        A phase. Each beat starts where the heart is as it is there. By default that is ED.

    Returns
    -------
    list of range
        The phases of each whole beat. A recording that does not repeat itself is one beat.
    """
    beats = _heartbeats_of(sequence, anchor, segment_views).beats
    return [beat.frames for beat in beats] or [range(len(sequence))]


def select_beat(sequence: xr.DataArray, beat: int, *, anchor: int | None = None) -> xr.DataArray:
    """Cut a recording to one of its heartbeats.

    Parameters
    ----------
    sequence, anchor
        As for ``find_beats``.
    beat
        Which of its beats to keep, counted from 0.

    Returns
    -------
    xarray.DataArray
        The beat, with phases and times that count from its start. Its attribute ``first_phase``
        says where that was in the recording.
    """
    return sequence_of(picked_beat(sequence, beat, anchor))
