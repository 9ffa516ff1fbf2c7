"""One result's errors, as rows of tidy tables."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.geometry import distance_to_contour, enclosed_volume, surface_distance
from cardiotrack.arrays import Floats, Points
from cardiotrack.measures.quality import assess
from cardiotrack.measures.ventricle import TrackedVentricle


@dataclass(frozen=True, eq=False)
class Score:
    """Errors leave out ED, where the contour was given."""

    phases: pd.DataFrame
    """A row for each phase with a true contour, ED too."""
    case: pd.DataFrame
    """One row."""
    segments: pd.DataFrame


def score(result: xr.Dataset, truth: Mapping[int, Points], dropout: Floats | None = None) -> Score:
    """Compare a result with the true endocardium at some phases, of which ED is one.

    Each vertex's ``dropout`` gives the errors where over half, and under a tenth, of it is lost.
    """
    beat, known = TrackedVentricle.of(result), np.array(sorted(truth))
    true = np.stack([truth[phase] for phase in known])
    volumes, true_volumes = beat.size[known] / 1000, enclosed_volume(true) / 1000
    count, is_ed = beat.timing.phase_count, known == beat.ed
    steps = (known - beat.ed) % count if beat.timing.full_cycle else np.abs(known - beat.ed)
    phases = pd.DataFrame(
        {
            "phase": known,
            "cycle_fraction": steps / count,
            "is_ed": is_ed,
            "is_systole": np.isin(known, beat.timing.systole(int(known[true_volumes.argmin()]))),
            "surface_mm": surface_distance(beat.endo[known], true),
            "volume_ml": volumes,
            "true_volume_ml": true_volumes,
        }
    )
    quality = assess(beat)
    case = {
        "surface_mm": phases["surface_mm"][~is_ed].mean(),
        "ef_percent": 100 * (1 - beat.size[beat.es] / beat.size[beat.ed]),
        "true_ef_percent": 100 * (1 - true_volumes.min() / true_volumes[is_ed][0]),
        "confidence": quality.confidence,
        "walls_named": beat.regions.walls_named,
        "handed": beat.regions.handed,
    }
    misses = np.mean([distance_to_contour(beat.endo[p], truth[p]) for p in known[~is_ed]], axis=0)
    if dropout is not None:
        for name, chosen in (("dropout_mm", dropout > 0.5), ("visible_mm", dropout < 0.1)):
            weights = beat.regions.weights * chosen
            case[name] = np.average(misses, weights=weights) if weights.any() else np.nan
    segments = {
        "segment": beat.regions.numbers,
        "surface_mm": beat.regions.means(misses),
        "confidence": quality.segment_confidence,
    }
    return Score(phases, pd.DataFrame([case]), pd.DataFrame(segments))
