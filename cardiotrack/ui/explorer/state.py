"""What a visitor has chosen in the explorer. All of it is kept in the page's address."""

import param

from cardiotrack.anatomy.axes import APEX
from cardiotrack.echo.combination import Weighting
from cardiotrack.pipeline.record import Options
from cardiotrack.pipeline.review.tracking import Recipe

AUTOMATIC = "automatic"
OVERLAYS = {
    "local": "Local",
    "global": "Global",
    "combined": "Combined",
    "valve": "Valve",
    "grid": "Grid",
    "weights": "Weights",
    "unaligned": "Before alignment",
    "reference": "Reference",
}
READING_OPTIONS = ("modality", "view", "spacing", "frame_ms", "beat", "series")


class Settings(param.Parameterized):
    study = param.String("sample:normal")
    contour = param.String(doc="A file or AUTOMATIC. Empty is the true one for a sample.")
    reference = param.String(doc="A file. Empty is the truth for a sample.")
    ed_phase = param.Integer(None, bounds=(0, None))

    modality: param.Selector = param.Selector(objects=["", "echo", "mr", "tagged"])
    view: param.Selector = param.Selector(objects=["", "4ch", "2ch", "3ch", "sa"])
    spacing = param.String()
    frame_ms = param.Number(None, bounds=(0, None))
    beat = param.Integer(None, bounds=(0, None))
    series = param.String()
    labels = param.String()

    method = param.String(doc="Empty is the study's default.")
    balance = param.Number(Weighting.balance, bounds=(0, 1), step=0.01)
    exponent = param.Number(Weighting.exponent, bounds=(0, 6), step=0.1)

    overlays = param.ListSelector([], objects=list(OVERLAYS))
    measure = param.String("longitudinal_percent")
    smooth = param.Boolean(False)
    segment = param.Integer(0, bounds=(0, APEX))
    excluded = param.ListSelector([], objects=list(range(1, APEX + 1)))
    mirrored: param.Selector = param.Selector(
        objects=["", "no", "yes"], doc="Empty leaves it to the header."
    )
    bsa = param.Number(None, bounds=(0, None))

    def copy(self) -> "Settings":
        """For work on another thread, which later changes must not reach."""
        return Settings(**self.param.values())

    def reset(self, *names: str) -> None:
        self.param.update({name: self.param[name].default for name in names})

    def recipe(self, method: str) -> Recipe:
        return Recipe(method, self.balance, self.exponent)

    def options(self) -> Options:
        return Options(
            modality=self.modality or None,
            view=self.view or None,
            spacing=self.spacing or None,
            frame_ms=self.frame_ms,
            beat=self.beat,
            series=tuple(self.series.replace(",", " ").split()),
        )
