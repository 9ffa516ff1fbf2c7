"""Save an evaluation's tables, and our versions of the papers' figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cardiotrack.echo.motion_model import MotionModel
from cardiotrack.io.staging import staged_output
from cardiotrack.io.tables import write_table
from cardiotrack.measures.agreement import FEWEST_PAIRS
from cardiotrack.pipeline.evaluate.scoring import (
    Evaluation,
    agreement_table,
    as_markdown,
    error_table,
    paired_tests,
)
from cardiotrack.plots import echo_paper, mr_steps
from cardiotrack.plots.charts import agreement_plots, box_plot
from cardiotrack.plots.saving import FORMATS, save_figure
from cardiotrack.plots.style import known_walls

TABLE = "errors.md"
Figures = Iterator[tuple[str, Any]]


def write_evaluation(
    evaluation: Evaluation, folder: str | Path, *, overwrite: bool = False
) -> None:
    """Write all tables as CSV, and all figures as PNG and SVG."""
    tables = {
        "errors": error_table(evaluation),
        "paired_tests": paired_tests(evaluation),
        "agreement": agreement_table(evaluation),
        "cases": evaluation.cases,
        "phases": evaluation.phases,
        "segments": evaluation.segments,
    }
    model = evaluation.model
    figures = _mr_figures(evaluation) if model is None else _echo_figures(evaluation, model)
    with staged_output(folder, overwrite=overwrite) as stage:
        (stage / TABLE).write_text(as_markdown(evaluation), "utf-8")
        for name, table in tables.items():
            if len(table):
                write_table(table, stage / f"{name}.csv")
        for name, figure in figures:
            for suffix in FORMATS:
                save_figure(figure, stage / f"{name}{suffix}")


def _echo_figures(evaluation: Evaluation, model: MotionModel) -> Figures:
    yield "figure2_motion_modes", echo_paper.motion_modes(model)
    yield "figure3_contours", _contours(evaluation)
    yield "figure4_errors_by_segment", _bullseyes(evaluation)
    for method in evaluation.cases["method"].unique():
        if method in ("local", "global") and "combined" in evaluation.cases["method"].values:
            continue
        yield f"figure5_volume_{method}", echo_paper.volume_over_cycle(evaluation.phases, method)
        yield f"figure6_errors_{method}", echo_paper.errors_over_cycle(evaluation.phases, method)
        yield from _agreement(evaluation, method, "figure7_agreement")


def _contours(evaluation: Evaluation) -> Any:
    results = {method: analysis.result for method, analysis in evaluation.example.items()}
    tracks = {method: result["positions"].values for method, result in results.items()}
    first = next(iter(results.values()))
    truth = np.full(first["positions"].shape, np.nan)
    for phase, contour in evaluation.example_truth.items():
        truth[phase] = contour.endo
    tracked = sorted(set(evaluation.example_truth) - {first.attrs["ed_phase"]})
    shown = sorted({tracked[len(tracked) * share // 5] for share in (1, 2, 3)})
    sequence = next(iter(evaluation.example.values())).sequence
    assert sequence is not None
    return echo_paper.tracked_contours(sequence, first, {"truth": truth, **tracks}, shown)


def _bullseyes(evaluation: Evaluation) -> Any:
    by_method = evaluation.segments.groupby("method", sort=False)
    errors = {
        name: rows.groupby("segment")["surface_mm"].mean().to_dict() for name, rows in by_method
    }
    walls = known_walls(evaluation.cases["walls_named"].all(), evaluation.cases["handed"].all())
    return echo_paper.error_bullseyes(errors, walls=walls)


def _agreement(evaluation: Evaluation, method: str, name: str) -> Figures:
    phases, cases = (t[t["method"] == method] for t in (evaluation.phases, evaluation.cases))
    for rows, key, word, label in (
        (phases[~phases["is_ed"]], "volume_ml", "volume", "volume (mL)"),
        (cases, "ef_percent", "ef", "EF (%)"),
    ):
        if len(rows) >= FEWEST_PAIRS:
            figure = agreement_plots(rows[key], rows[f"true_{key}"], label=label)
            yield f"{name}_{word}_{method}", figure


def _mr_figures(evaluation: Evaluation) -> Figures:
    example = next(iter(evaluation.example.values())).mr_steps
    assert example is not None
    if example.alignment.anatomy is not None or (
        example.views.short_axis and example.views.long_axis
    ):
        yield "figure1_alignment", mr_steps.alignment(example)
    if evaluation.valve_mm:
        numbered = {f"{n}": errors for n, errors in enumerate(evaluation.valve_mm.values(), 1)}
        boxes = box_plot(numbered, x_label="Patient", y_label="Valve error (mm)")
        yield "figure4_valve_errors", boxes
    yield "figure5_deformed_grid", mr_steps.deformed_grid(example)
    yield "figure6_displacement", mr_steps.displacement(example)
    yield "errors_by_segment", _bullseyes(evaluation)
    for method in evaluation.cases["method"].unique():
        yield from _agreement(evaluation, method, "agreement")
