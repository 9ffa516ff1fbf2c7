"""Track the left ventricle through the heartbeat in echo and MR."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that the command line starts without the numerical libraries.
_PUBLIC = {
    "bullseye_coordinates": "anatomy.aha",
    "heart_frame": "anatomy.axes",
    "Contour": "anatomy.contour",
    "distance_to_contour": "anatomy.distance",
    "surface_distance": "anatomy.distance",
    "fit_mask": "anatomy.fit",
    "fit_similarity": "anatomy.procrustes",
    "enclosed_volume": "anatomy.volume",
    "prepare_combination": "echo.combination",
    "contour_from_clicks": "echo.finder",
    "find_contour": "echo.finder",
    "InputError": "errors",
    "lucas_kanade": "flow.lucas_kanade",
    "build_pyramid": "flow.pyramid",
    "grid_of": "image.sequence",
    "make_sequence": "image.sequence",
    "find_beats": "io.beats",
    "select_beat": "io.beats",
    "open_contour": "io.contour",
    "open_contour_sequence": "io.contour",
    "write_sequence": "io.nifti",
    "open_input": "io.opening",
    "open_sequence": "io.sequence",
    "open_result": "io.store",
    "save_result": "io.store",
    "Study": "io.study",
    "open_study": "io.study",
    "read_points": "io.tables",
    "agreement": "measures.agreement",
    "combine_apical_views": "measures.apical_views",
    "measure": "measures.measure",
    "with_handedness": "measures.regions",
    "green_lagrange": "measures.strain",
    "default_model": "motion_model.store",
    "load_model": "motion_model.store",
    "save_model": "motion_model.store",
    "train_motion_model": "motion_model.training",
    "analyse_mr": "mr.pipeline",
    "segment_ed": "mr.segmentation.segment",
    "find_valve": "mr.valve.finding",
    "sort_study": "mr.views.sorting",
    "agreement_plots": "plots.agreement",
    "bullseye": "plots.bullseye",
    "measure_bullseye": "plots.bullseye",
    "smooth_bullseye": "plots.bullseye",
    "compared_curves": "plots.curves",
    "curves": "plots.curves",
    "segment_curves": "plots.curves",
    "cuts_of": "plots.cuts",
    "side_by_side": "plots.figure",
    "CutViewer": "plots.images",
    "save_figure": "plots.saving",
    "surface": "plots.surface",
    "render_movie": "report.movie",
    "render_report": "report.page",
    "motion_field": "result.field",
    "move_points": "result.field",
    "move_labels": "result.labels",
    "simulate_echo": "simulate.echo",
    "make_heart": "simulate.heart",
    "simulate_mr": "simulate.mr.study",
    "run_batch": "workflow.batch",
    "run_case": "workflow.case",
    "write_outputs": "workflow.outputs",
    "track": "workflow.track",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'cardiotrack' has no attribute {name!r}")
    return getattr(import_module(f"cardiotrack.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*_PUBLIC, "__version__"]
