"""An echo exam through the stages: choose its loops, take each through as a case, and join them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import xarray as xr

from cardiotrack.image.sequence import grid_of
from cardiotrack.io.dicom_sources import Origin
from cardiotrack.io.exam import ExamFile, exam_files
from cardiotrack.io.sequence import open_source
from cardiotrack.io.study import SortingError, states_examination
from cardiotrack.measures.measure import measure
from cardiotrack.messages import CaseWarning, InputError
from cardiotrack.pipeline.analysis import Analysis
from cardiotrack.pipeline.cache import key_of
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.files import RecordFiles
from cardiotrack.pipeline.images import with_modality
from cardiotrack.pipeline.loops import NOT_ONE_STUDY, UNUSED, VOLUME, Loop, choose, survey
from cardiotrack.pipeline.record import OF_AN_EXAM, OF_ONE_LOOP, parse_record
from cardiotrack.pipeline.saved import ABOUT_FILES_ONLY, record_of, with_record
from cardiotrack.progress import Progress, silent
from cardiotrack.result.dataset import notes_of, warnings_of
from cardiotrack.result.views import EXAM_VIEWS, Table, chosen_in, loops_of, views_of, with_views

_SEVERAL_HEARTS = CaseWarning(
    "several-hearts",
    f"Only one view was measured, since {NOT_ONE_STUDY}.",
    "Name one patient's 4- and 2-chamber loops with `series`.",
)
UNIDENTIFIED = "No header states the patient or study, so the views were taken to be one patient's."


class Exam:
    """The loops of a folder or zip, each of which is a ``Case``. Threads may share an exam."""

    def __init__(self, files: Sequence[ExamFile], name: str, allowed: RecordFiles) -> None:
        self.name, self.files, self._allowed = name, {file.name: file for file in files}, allowed
        self.cases = {
            one.name: Case(one.source, name=one.name, roots=allowed.roots) for one in files
        }
        self._surveyed: dict[str, Loop] = {}

    def table(
        self,
        series: Mapping[str, str],
        saved: xr.Dataset | None = None,
        progress: Progress = silent,
    ) -> Table:
        """The loops' roles: those of a ``saved`` result, unless ``series`` has changed."""
        if saved is not None and series == record_of(saved).get("series", {}):
            if not set(chosen_in(loops_of(saved)).values()) <= set(self.files):
                raise InputError("The result was tracked on loops that this exam lacks.")
            return loops_of(saved)
        for count, (name, file) in enumerate(self.files.items()):
            if name not in self._surveyed:
                progress("Sorting the loops", 0.3 * count / len(self.files))
                self._surveyed[name] = survey(file)
        loops = [self._surveyed[name] for name in self.files]
        try:
            table = choose(loops, series, self.name)
            if not chosen_in(table):
                raise InputError(
                    f"{self.name} holds no clear grey-scale apical view. inspect says why for each "
                    "loop. Name one with `series`, or give its file alone."
                )
        except InputError as error:
            rows = [loop.row(UNUSED, loop.reason) for loop in loops]
            raise SortingError(str(error), rows) from None
        return table

    def analyse(self, given: Mapping[str, Any], progress: Progress = silent) -> Analysis:
        """Run all stages."""
        began, record = perf_counter(), parse_record(given)
        saved = _saved_exam(record, self._allowed)
        if stray := [name for name in record if name in OF_ONE_LOOP]:
            raise InputError(
                f"`{stray[0]}` describes one loop, and {self.name} holds several. Give it in "
                "`per_loop`, and the loops' views in `series`."
            )
        if record.get("modality", "echo") != "echo":
            raise InputError(
                f"The input is an echo exam, so `modality` cannot be {record['modality']}."
            )
        if saved is not None:
            record.setdefault("series", record_of(saved).get("series", {}))
        table = self.table(record.get("series", {}), saved, progress)
        chosen, views = chosen_in(table), {}
        own = _by_loop(record.get("per_loop", {}), chosen)
        shared = {name: value for name, value in record.items() if name not in OF_AN_EXAM}
        for count, (view, name) in enumerate(chosen.items()):
            options = {"contour": saved_view(saved, view, name)} | shared | own.get(name, {})
            report = partial(_report, progress, EXAM_VIEWS[view], count, len(chosen))
            try:
                views[view] = self.cases[name].analyse(options | as_view(view), report)
            except InputError as error:
                raise InputError(f"In the {EXAM_VIEWS[view]} loop, {name}: {error}") from error
        return self.joined(views, table, record, seconds=perf_counter() - began)

    def joined(
        self,
        views: Mapping[str, Analysis],
        table: Table,
        record: Mapping[str, Any],
        seconds: float = 0,
    ) -> Analysis:
        """The exam's analysis from those of its views."""
        headers = [self.files[name].dicom for name in chosen_in(table).values()]
        notes = [UNIDENTIFIED] * (len(views) > 1 and not states_examination(headers))
        results = {view: one.result for view, one in views.items()}
        result = join_views(results, table, record, notes)
        if seconds:
            result = result.assign_attrs(track_seconds=round(seconds, 3))
        cines = {view: one.sequence for view, one in views.items() if one.sequence is not None}
        kept = record_of(result) | {n: record[n] for n in ABOUT_FILES_ONLY if n in record}
        lead = next(iter(cines.values()), None)
        inputs = {view: one.inputs.get("", Origin()) for view, one in views.items()}
        return Analysis(
            result,
            measure(result),
            lead,
            None,
            self.name,
            kept,
            view_sequences=cines,
            inputs=inputs,
        )


def find_exam(path: Path, name: str, allowed: RecordFiles) -> Exam | None:
    """The exam, if a folder or zip holds several echo loops, of which some may be damaged."""
    files = exam_files(path, allowed.root_of(path))
    loops = islice((file for file in files if file.damage or _is_echo_loop(file)), 2)
    return Exam(files, name, allowed) if len(list(loops)) == 2 else None


def _is_echo_loop(file: ExamFile) -> bool:
    if file.frames is not None:
        return file.frames > 1
    try:
        sequence = open_source(file.source)
    except InputError:
        return False
    return grid_of(sequence).is_plane and with_modality(sequence).attrs.get("modality") == "echo"


def as_view(view: str) -> dict[str, str]:
    """The options that a role states for its loop."""
    return {"modality": "echo"} | ({} if view == VOLUME else {"view": view})


def saved_view(saved: xr.Dataset | None, view: str, name: str) -> xr.Dataset | None:
    """A loop's part of an exam's result, if it had the same role there."""
    is_same = saved is not None and chosen_in(loops_of(saved)).get(view) == name
    return views_of(saved)[view] if saved is not None and is_same else None


def _saved_exam(record: dict[str, Any], allowed: RecordFiles) -> xr.Dataset | None:
    """Take an exam's result out of the record."""
    start = allowed.open_saved(record.get("contour"))
    if start is None or not loops_of(start):
        return None
    del record["contour"]
    return start


def _by_loop(per_loop: Mapping[str, Any], chosen: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Each loop's own options by its name. The user may call it by its view."""
    own: dict[str, dict[str, Any]] = {name: {} for name in chosen.values()}
    for key, options in per_loop.items():
        if (name := chosen.get(key, key)) not in own:
            used = ", ".join(f"{name} as {view}" for view, name in chosen.items())
            raise InputError(f"`per_loop` names {key}, which is not in use. The exam uses {used}.")
        own[name] |= options
    return own


def _report(progress: Progress, view: str, count: int, total: int, step: str, done: float) -> None:
    progress(f"{step}, {view}", 0.3 + 0.65 * (count + done) / total)


def join_views(
    views: Mapping[str, xr.Dataset], table: Table, record: Mapping[str, Any], notes: Sequence[str]
) -> xr.Dataset:
    """The exam's result. Its record comes from the views' own, the same in every interface."""
    chosen = chosen_in(table)
    records = {chosen[view]: record_of(result) for view, result in views.items()}
    for own in records.values():
        for name in ("modality", "view"):
            own.pop(name, None)
    shared = {
        name: value
        for name, value in next(iter(records.values())).items()
        if name not in OF_ONE_LOOP and len({key_of(own, [name]) for own in records.values()}) == 1
    }
    per_loop = {
        loop: rest
        for loop, own in records.items()
        if (rest := {name: value for name, value in own.items() if name not in shared})
    }
    stated = {"series": record.get("series") or None, "per_loop": per_loop or None}
    if len(views) == 1 and VOLUME not in views:
        notes = [
            *notes,
            f"Only the {EXAM_VIEWS[min(views)]} view is in use: results are single-plane.",
        ]
    is_named = set(record.get("series", {}).values()) - {UNUSED}
    is_doubtful = not is_named and any(row["reason"] == NOT_ONE_STUDY for row in table)
    warnings = [*warnings_of(next(iter(views.values()))), *[_SEVERAL_HEARTS] * is_doubtful]
    digests = "".join(result.attrs["pixel_digest"] for result in views.values())
    return with_record(with_views(views, table), parse_record(shared | stated)).assign_attrs(
        pixel_digest=hashlib.sha256(digests.encode()).hexdigest(),
        track_seconds=round(sum(result.attrs["track_seconds"] for result in views.values()), 3),
        notes=json.dumps([*notes, *_notes_by_view(views)]),
        warnings=json.dumps([asdict(one) for one in warnings]),
    )


def _notes_by_view(views: Mapping[str, xr.Dataset]) -> list[str]:
    """Each note once, after the views that have it."""
    owners: dict[str, list[str]] = {}
    for view, result in views.items():
        for note in notes_of(result):
            owners.setdefault(note, []).append(view)
    return [f"{', '.join(names)}: {note}" for note, names in owners.items()]
