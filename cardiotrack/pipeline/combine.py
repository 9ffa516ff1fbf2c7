"""Combine the saved results of one patient's apical views."""

import json
from collections.abc import Mapping
from pathlib import Path

from cardiotrack.io.staging import staged_output
from cardiotrack.io.store import open_result
from cardiotrack.io.tables import write_table
from cardiotrack.measures.apical_views import CombinedViews, combine_apical_views
from cardiotrack.pipeline.analysis import RESULT, SUMMARY
from cardiotrack.plots.bullseye import bullseye
from cardiotrack.plots.saving import save_figure


def combine_files(
    paths: Mapping[str, Path],
    out: Path,
    *,
    standard_display: bool = False,
    bsa_m2: float | None = None,
    overwrite: bool = False,
) -> CombinedViews:
    """Do what ``cardiotrack combine`` does. Each view's path is a result or its folder."""
    results = {
        view: open_result(path / RESULT if path.is_dir() else path) for view, path in paths.items()
    }
    combined = combine_apical_views(results, standard_display=standard_display, bsa_m2=bsa_m2)
    summary = combined.summary | {"notes": combined.notes, "absent": combined.absent}
    segments = combined.segments
    with staged_output(out, overwrite=overwrite) as stage:
        (stage / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
        if len(segments):
            write_table(segments, stage / "segments.csv")
            figure = bullseye(
                combined.bullseye_values,
                title="Longitudinal strain at end-systole",
                units="%",
                unreliable=segments["segment"][~segments["reliable"]].tolist(),
            )
            save_figure(figure, stage / "bullseye.png")
    return combined
