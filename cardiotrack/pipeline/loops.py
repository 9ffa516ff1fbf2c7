"""Survey an echo exam's loops, and choose one for each view."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import CAVITY
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.exam import ExamFile
from cardiotrack.io.sequence import open_source
from cardiotrack.io.study import check_one_examination, states_examination
from cardiotrack.messages import InputError
from cardiotrack.result.views import EXAM_VIEWS, Table
from cardiotrack.segment.echo_view import (
    contour_in_view,
    hides_a_wall,
    segment_view,
    shows_ventricle,
    view_of,
)
from cardiotrack.segment.network import load_network

UNUSED, VOLUME = "unused", "3d"
ROLES = (*EXAM_VIEWS, UNUSED)
NOT_ONE_STUDY = "the headers do not show that the loops are of one patient and study"

_SURVEYED_FRAMES = 8
_USUAL_FRAME_MS, _USUAL_RATE_BPM = 20.0, 60.0
"""Where the header is silent. They only rank loops, and enter no measure."""
_CRITERIA = (
    ("beat", 0.85, "another holds more of a heartbeat"),
    ("is_plausible", 1.0, "its contour is doubtful"),
    ("has_spacing", 1.0, "another states its spacing"),
    ("length_mm", 0.95, "its long axis is shorter than another's, so it may be foreshortened"),
    ("clarity", 1.0, "another shows the view and the wall more clearly"),
)
"""In order, each with the share of the best loop's value that keeps a loop in the running."""


@dataclass(frozen=True, eq=False)
class Loop:
    """What a file's header and a few of its frames show."""

    file: ExamFile
    view: str = ""
    reason: str = ""
    """Why it is no candidate for a view."""
    frames: int | None = None
    frame_ms: float | None = None
    spacing_mm: float | None = None
    is_readable: bool = False
    frames_a_beat: float = np.inf
    is_plausible: bool = False
    length_mm: float = np.nan
    clarity: float = 0.0
    """The view's probability times the segmentation's certainty."""

    @property
    def beat(self) -> float:
        """How much of a heartbeat it lasts, up to 1."""
        return min((self.frames or 0) / self.frames_a_beat, 1)

    @property
    def has_spacing(self) -> bool:
        return self.spacing_mm is not None

    def row(self, role: str, reason: str) -> dict[str, Any]:
        """A row of the table that ``inspect`` prints."""
        facts = {name: getattr(self, name) for name in ("frames", "frame_ms", "spacing_mm", "view")}
        return {"series": self.file.name, **facts, "role": role, "reason": reason}


def survey(file: ExamFile) -> Loop:
    loop = Loop(file, frames=file.frames)
    try:
        if file.damage:
            raise InputError(file.damage)
        mode = file.mode()
        if file.frames == 1:
            return replace(loop, reason=f"a still picture{f' of {mode}' * bool(mode)}")
        sequence = open_source(file.source)
        loop = _with_header(loop, sequence)
        if not grid_of(sequence).is_plane:
            return replace(loop, view=VOLUME, reason=mode, clarity=len(sequence))
        return replace(loop, reason=mode) if mode else _with_anatomy(loop, sequence)
    except InputError as error:
        # The folders of a zip are often named after the patient.
        reason = str(error).replace(str(file.source), "It")
        return replace(loop, reason=reason, is_readable=False)


def _with_header(loop: Loop, sequence: xr.DataArray) -> Loop:
    times, attrs = times_of(sequence), sequence.attrs
    frame_ms = None if times is None else round(float(np.diff(times).mean()), 2)
    beat_ms = 60_000 / attrs.get("heart_rate_bpm", _USUAL_RATE_BPM)
    return replace(
        loop,
        frames=len(sequence),
        frame_ms=frame_ms,
        spacing_mm=round(float(grid_of(sequence).spacing[0]), 4)
        if attrs["spacing_known"]
        else None,
        is_readable=True,
        frames_a_beat=max(beat_ms / (frame_ms or _USUAL_FRAME_MS), 2),
    )


def _with_anatomy(loop: Loop, sequence: xr.DataArray) -> Loop:
    # They span the first beat, so one is near ED however many beats follow.
    span = min(len(sequence), loop.frames_a_beat)
    few = sequence[np.unique(np.linspace(0, span - 1, _SURVEYED_FRAMES).astype(int))].compute()
    few = few.chunk(phase=1)
    seen = segment_view(few, load_network("echo"))
    if not shows_ventricle(seen):
        return replace(loop, reason="no left ventricle was recognised")
    if (view := view_of(few, seen)) not in EXAM_VIEWS:
        reason = "a short-axis view" if view == "sa" else "no clear 4- or 2-chamber view"
        return replace(loop, view="sa" * (view == "sa"), reason=reason)
    loop = replace(loop, view=view, clarity=seen.views.get(view, 1.0) * seen.certainty)
    with suppress(InputError):
        contour = contour_in_view(few, seen, int(seen.areas(CAVITY).argmax()))
        length_mm = float(heart_frame(contour.endo).length) if loop.spacing_mm else np.nan
        is_plausible = not contour.warnings and not hides_a_wall(seen)
        loop = replace(loop, is_plausible=is_plausible, length_mm=length_mm)
    return loop


def choose(loops: Sequence[Loop], series: Mapping[str, str], exam: str) -> Table:
    """The table of loops with each one's role. ``series`` holds the roles that the user gave.

    Where the loops may be of several hearts, only named ones are combined. A 3-D loop is tracked
    alone, if it is named or if there is no apical view.
    """
    named = _named(loops, series)
    check_one_examination([one.file.dicom for one in named.values() if one.file.dicom], exam)
    roles = {one: (role, "named by you") for role, one in named.items()}
    roles |= {
        one: (UNUSED, "left out by you") for one in loops if series.get(one.file.name) == UNUSED
    }
    usable = [one for one in loops if one.is_readable and series.get(one.file.name) != UNUSED]
    is_doubtful = _may_be_several_hearts(usable, exam, refuse=not named)
    for view in EXAM_VIEWS:
        rivals = [one for one in usable if one.view == view and not one.reason and one not in roles]
        taken = {role for role, _ in roles.values()} - {UNUSED}
        if view in taken:
            obstacle = f"you named another as {view}"
        elif taken and VOLUME in {view, *taken}:
            obstacle = "2-D views and a 3-D loop are not combined"
        else:
            obstacle = NOT_ONE_STUDY if taken and is_doubtful else ""
        roles |= dict.fromkeys(rivals, (UNUSED, obstacle)) if obstacle else _ranked(rivals, view)
    return [one.row(*roles.get(one, (UNUSED, one.reason))) for one in loops]


def _named(loops: Sequence[Loop], series: Mapping[str, str]) -> dict[str, Loop]:
    by_name, named = {one.file.name: one for one in loops}, dict[str, Loop]()
    for name, role in series.items():
        if name not in by_name:
            raise InputError(f"The exam has no loop {name}. inspect lists their names.")
        if role not in ROLES:
            raise InputError(f"Loop {name} cannot be {role!r}. Choose {', '.join(ROLES)}.")
        if role == UNUSED:
            continue
        if not (loop := by_name[name]).is_readable:
            raise InputError(f"Loop {name} cannot be used ({loop.reason.rstrip('.')}).")
        if (loop.view == VOLUME) != (role == VOLUME):
            raise InputError(f"Loop {name} is {'2' if role == VOLUME else '3'}-D, so not {role}.")
        if named.setdefault(role, loop) is not loop:
            raise InputError(f"`series` names two loops as {role}. Name one.")
    if VOLUME in named and len(named) > 1:
        raise InputError(
            "A 3-D loop is tracked alone, so `series` cannot name 2-D views beside it."
        )
    return named


def _may_be_several_hearts(loops: list[Loop], exam: str, *, refuse: bool) -> bool:
    """Without identifiers, a folder with one loop a view is taken for one patient's."""
    try:
        check_one_examination([one.file.dicom for one in loops if one.file.dicom], exam)
    except InputError:
        if refuse:
            raise
        return True
    apical = [one for one in loops if one.view in EXAM_VIEWS and one.view != VOLUME]
    is_identified = states_examination([one.file.dicom for one in apical])
    return not is_identified and len({one.view for one in apical}) < len(apical)


def _ranked(rivals: list[Loop], view: str) -> dict[Loop, tuple[str, str]]:
    """The best loop's role, and why each other lost. A value that a loop lacks rules out none."""
    if len(rivals) < 2:
        return dict.fromkeys(rivals, (view, "the only one of its view"))
    roles: dict[Loop, tuple[str, str]] = {}
    for name, share, reason in _CRITERIA:
        values = np.array(list(map(attrgetter(name), rivals)), float)
        lost = values < share * np.fmax.reduce(values)
        roles |= {one: (UNUSED, reason) for one, out in zip(rivals, lost, strict=True) if out}
        rivals = [one for one in rivals if one not in roles]
    roles |= dict.fromkeys(rivals[1:], (UNUSED, "no better than an earlier one"))
    return roles | {rivals[0]: (view, f"the best of {len(roles) + 1}")}
