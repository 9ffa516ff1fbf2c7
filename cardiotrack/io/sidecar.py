"""Read the ``Info.cfg`` files that lie beside ACDC's and CAMUS's images."""

import re
from dataclasses import replace

import numpy as np

from cardiotrack.io.header import with_times
from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source, reading

_VIEW = re.compile(r"(?<![a-z0-9])(?:a([234])c|([234])ch)(?![a-z0-9])")


def with_sidecar(recording: Recording, source: Source) -> Recording:
    """Add what the file's name and any ``Info`` file beside it say of view, timing and ED."""
    named = _VIEW.search(source.name.casefold())
    view = f"{named[1] or named[2]}ch" if named and recording.grid.is_plane else None
    if view and "view" not in recording.facts:
        recording = recording.noting(view=view)
    sidecar = source.beside(f"Info_{view.upper()}.cfg" if view else "Info.cfg")
    if sidecar is None:
        return recording
    with reading(sidecar, "a list of 'name: value' lines"):
        info = dict(re.findall(r"^(\w+):\s*(\S+)", sidecar.text(), re.MULTILINE))
        return _with_info(recording, info) if {"ED", "ES", "NbFrame"} <= set(info) else recording


def _with_info(recording: Recording, info: dict[str, str]) -> Recording:
    ed, es = int(info["ED"]), int(info["ES"])
    if recording.phases == int(info["NbFrame"]):
        numbers = list(range(1, recording.phases + 1))
    else:
        numbers = list(recording.facts.get("frame_numbers", ()))
    if ed not in numbers or es not in numbers:
        return recording
    recording = recording.noting(ed_phase=numbers.index(ed), es_phase=numbers.index(es))
    if "FrameRate" in info:  # CAMUS, whose sequences span ED and ES.
        timed = with_times(recording, (np.array(numbers) - 1) * 1000 / float(info["FrameRate"]))
        return timed.noting(modality="echo", full_cycle=False)
    if "Group" in info:  # ACDC, whose orientation is a placeholder.
        return replace(recording, orientation="unknown").noting(modality="mr")
    return recording
