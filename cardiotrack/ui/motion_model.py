"""The motion model's page: a slider a mode, on a beating surface."""

import numpy as np
import panel as pn

from cardiotrack.anatomy.contour import Contour
from cardiotrack.anatomy.geometry import enclosed_volume, outward_normals
from cardiotrack.anatomy.vectors import dot
from cardiotrack.arrays import Floats, Points
from cardiotrack.echo.motion_model import MotionModel, default_model
from cardiotrack.plots.curve_layout import CurveLayout
from cardiotrack.plots.style import ColourScale, named_lines
from cardiotrack.ui import layers
from cardiotrack.ui.components import CineViewer, Readout
from cardiotrack.ui.jobs import Worker, plain_words
from cardiotrack.ui.live_plots import LiveCurves
from cardiotrack.ui.widgets import LOOK, LiveSlider, button, card, columns, when_loaded

PHASES = 24
CYCLE_MS = 1000.0
REACH_SD, STEP_SD = 3.0, 0.1
EF_PERCENT = (10.0, 85.0)
"""The hearts that the page shows. Far from its mean, a linear model gives any motion at all."""
MOST_VOLUME = 1.05
"""As a share of the volume at ED."""
SCALE = ColourScale(-6.0, 6.0)
LESSON = (
    "The model is the mean heartbeat of its training hearts, and the main ways in which they "
    "differ from it. Each slider adds one of those modes, in standard deviations.",
    "Colour is the distance from the mean surface at the same phase: red inside it, and blue "
    "outside. Compare the first mode with the last, which hardly moves the wall.",
)


def _reach(model: MotionModel, weights: Floats) -> Floats:
    """The furthest weights on the way from the mean to these whose heart still contracts."""
    steps = np.linspace(0, weights, round(REACH_SD / STEP_SD) + 1)
    volumes = np.linalg.det(model.transforms(steps, np.arange(PHASES) / PHASES))
    ef = 100 * (1 - volumes.min(axis=1))
    contracts = (ef == ef.clip(*EF_PERCENT)) & (volumes.max(axis=1) <= MOST_VOLUME)
    return steps[np.logical_and.accumulate(contracts[1:]).sum()]


class MotionModelPage(pn.viewable.Viewer):
    def __init__(self, model: MotionModel | None = None) -> None:
        super().__init__()
        model = model or default_model()
        self._model, self._mean = model, model.trajectory(np.zeros(0), PHASES)
        self._normals = np.array([outward_normals(shape) for shape in self._mean])
        self.sliders = [
            LiveSlider(
                label=f"Mode {n} ({share:.1%} of variance)",
                start=_reach(model, -REACH_SD * mode).sum().round(1),
                end=_reach(model, REACH_SD * mode).sum().round(1),
                value=0,
                step=STEP_SD,
                **LOOK,
            )
            for n, (share, mode) in enumerate(
                zip(model.variance_shares, np.eye(len(model.modes)), strict=True), start=1
            )
        ]
        self.viewer = CineViewer(
            camera=layers.camera(Contour(self._mean[0]), "none"),
            timing=layers.timing(np.arange(PHASES) * CYCLE_MS / PHASES, PHASES, {0: "ED"})
            | {"timed": False},
            autoplay=True,
            sizing_mode="stretch_both",
            margin=0,
        )
        self._chart, self._numbers, self._limit = LiveCurves(), Readout(), Readout()
        self.worker = Worker(
            lambda error: self._numbers.fill("status", "error", plain_words(error))
        )
        self.sliders[0].value = min(2.0, self.sliders[0].end)
        for slider in self.sliders:
            slider.param.watch(self._on_slider, "value")
        when_loaded(self._on_slider)

    def __panel__(self) -> pn.Row:
        source = f"This model was {self._model.description}."
        return columns(
            card(
                button("Back to the mean", self._reset),
                *self.sliders,
                width="clamp(280px, 18vw, 360px)",
            ),
            self.viewer,
            card(
                Readout().fill("prose", "The motion model", [*LESSON, source]),
                self._numbers,
                self._limit,
                self._chart.caption,
                self._chart.pane,
                width="clamp(350px, 28vw, 560px)",
            ),
        )

    def close(self) -> None:
        self.worker.close()

    def _reset(self) -> None:
        for slider in self.sliders:
            slider.value = 0

    def _on_slider(self, *_: object) -> None:
        weights = np.array([slider.value for slider in self.sliders])
        reached = _reach(self._model, weights)
        if np.allclose(reached, weights):
            self._limit.html = ""
        else:
            share = np.abs(reached).max() / np.abs(weights).max()
            text = f"Together these modes give no real heartbeat, so {share:.0%} of each is shown."
            self._limit.fill("status", "warning", text)
        self.worker.submit(lambda _: self._beat(reached), lambda beat: self._show(*beat))

    def _beat(self, weights: Floats) -> tuple[Points, Floats]:
        beat = self._model.trajectory(weights, PHASES)
        return beat, dot(beat - self._mean, self._normals)

    def _show(self, beat: Points, distances: Floats) -> None:
        self.viewer.param.update(
            outlines=[layers.outline("endo", beat)],
            colouring=layers.colouring(distances, SCALE, "Distance from the mean surface (mm)"),
        )
        volumes = {
            "this beat": enclosed_volume(beat) / 1000,
            "mean": enclosed_volume(self._mean) / 1000,
        }
        percent = 100 * np.arange(PHASES) / PHASES
        lines = named_lines({name: np.c_[percent, curve] for name, curve in volumes.items()})
        self._chart.show(CurveLayout(lines, "Share of the cycle (%)", "", "", {}), "Volume (mL)")
        self._numbers.fill(
            "numbers",
            [
                {
                    "key": name,
                    "name": f"EF, {name}",
                    "value": f"{100 * (1 - curve.min() / curve[0]):.1f}",
                    "unit": "%",
                }
                for name, curve in volumes.items()
            ],
        )
