"""The mean and the spread of the measures over a recording's whole beats."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.measures.glossary import HEADLINES
from cardiotrack.result.beats import beat_frames, other_beats

if TYPE_CHECKING:
    from cardiotrack.measures.measure import Measures

_NOT_AVERAGED = ("bsa_m2", "confidence")
_PER_MINUTE = ("heart_rate_bpm", "cardiac_output_l_min", "cardiac_output_l_min_m2")
"""Their mean is over time, to which a short beat adds less than a long one."""


def over_beats(
    shown: "Measures", result: xr.Dataset, measure: Callable[[xr.Dataset], "Measures"]
) -> "Measures":
    """The ``shown`` beat's measures, with the summary of all beats that the result holds."""
    if not (frames := beat_frames(result)):
        return replace(shown, summary=shown.summary | {"beats": 1})
    own = [one.start for one in frames].index(result.attrs["first_phase"])
    measured = {own: shown} | {n: measure(one) for n, one in other_beats(result).items()}
    table = pd.DataFrame.from_dict({n: one.summary for n, one in measured.items()}, "index")
    doubted = sorted(n for n, one in measured.items() if _warnings(one) - _warnings(shown))
    used = table.drop(doubted)

    summary = shown.summary | {"beats": len(used)}
    for key, value in shown.summary.items():
        if isinstance(value, float) and key not in _NOT_AVERAGED:
            values = used[key].dropna()
            weights = 1 / used["heart_rate_bpm"][values.index] if key in _PER_MINUTE else None
            summary[key] = float(np.average(values, weights=weights))
            if key in HEADLINES and len(values) > 1:
                summary[f"{key}_sd"] = float(values.std())

    rows = pd.DataFrame(
        [(one.start, len(one)) for one in frames], columns=["first_frame", "frames"]
    )
    for end in ("ed", "es"):
        rows[f"{end}_frame"] = (rows["first_frame"] + table[f"{end}_phase"]).astype("Int64")
    rows["averaged"] = rows.index.isin(used.index)
    keys = [key for key in shown.summary if key in HEADLINES or key == "confidence"]
    rows = rows.join(table[keys]).reset_index(names="beat")
    notes = [f"The summary is the mean over {len(used)} of {len(rows)} beats."] * (len(rows) > 1)
    if doubted:
        listed = ", ".join(map(str, doubted))
        notes.append(f"The mean leaves out beat {listed}, whose track has a warning of its own.")
    return replace(shown, summary=summary, beats=rows, notes=[*shown.notes, *notes])


def _warnings(measures: "Measures") -> set[str]:
    return {warning.code for warning in measures.quality.warnings}
