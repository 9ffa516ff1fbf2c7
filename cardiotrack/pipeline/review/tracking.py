"""Tracking for one set of edits, kept so that another method or weighting is quick."""

from dataclasses import dataclass
from threading import Lock

import xarray as xr

from cardiotrack.echo.combination import Combination, Weighting, prepare_combination
from cardiotrack.echo.pipeline import METHODS as ECHO_METHODS
from cardiotrack.echo.pipeline import track_echo
from cardiotrack.messages import InputError
from cardiotrack.mr.analysis import METHODS as MR_METHODS
from cardiotrack.mr.analysis import MrAnalysis, analyse_mr
from cardiotrack.pipeline.images import Images
from cardiotrack.pipeline.review.edits import Edits, edits_of, with_edits
from cardiotrack.progress import Progress, silent
from cardiotrack.result.dataset import parameters_of

BALANCES = {"local": 1.0, "global": 0.0}


def methods_for(modality: str) -> tuple[str, ...]:
    """The most accurate is first."""
    return ECHO_METHODS if modality == "echo" else MR_METHODS


@dataclass(frozen=True)
class Recipe:
    """A method and its weights."""

    method: str
    balance: float = Weighting.balance
    exponent: float = Weighting.exponent

    @classmethod
    def of(cls, result: xr.Dataset) -> "Recipe":
        parameters = parameters_of(result)
        weights = {name: parameters[name] for name in ("balance", "exponent") if name in parameters}
        return cls(result.attrs["method"], **weights)

    @property
    def is_weighted(self) -> bool:
        return self.method in ("combined", *BALANCES)

    @property
    def weighting(self) -> dict[str, float]:
        return {"balance": BALANCES.get(self.method, self.balance), "exponent": self.exponent}

    def essence(self) -> "Recipe":
        """The recipe without the weights that its method ignores."""
        return Recipe(self.method, **self.weighting) if self.is_weighted else Recipe(self.method)


class Tracking:
    """Every tracker's answer to one set of edits, each computed when it is first asked for.

    Tabs that show the same sample share one, so it guards its work with a lock.
    """

    def __init__(self, images: Images | None, edits: Edits) -> None:
        self.images, self.edits = images, edits
        self._results: dict[Recipe, xr.Dataset] = {}
        self._analyses: dict[str, MrAnalysis] = {}
        self._combination: Combination | None = None
        self._lock = Lock()
        self.saved: xr.Dataset | None = None
        """The result that this was reopened from."""

    @classmethod
    def reopened(cls, images: Images | None, result: xr.Dataset) -> "Tracking":
        tracking = cls(images, edits_of(result))
        tracking.saved = tracking._results[Recipe.of(result).essence()] = result
        return tracking

    def result(self, recipe: Recipe, progress: Progress = silent) -> xr.Dataset:
        recipe = recipe.essence()
        if recipe in self._results:
            return self._results[recipe]
        if recipe.is_weighted:
            return with_edits(self.combination(progress).result(**recipe.weighting), self.edits)
        with self._lock:
            if recipe not in self._results:
                self._results[recipe] = with_edits(self._track(recipe.method, progress), self.edits)
        return self._results[recipe]

    def analysis(self, recipe: Recipe) -> MrAnalysis | None:
        """MR's intermediate steps, if this recipe has been run here."""
        return self._analyses.get(recipe.method)

    def combination(self, progress: Progress = silent) -> Combination:
        with self._lock:
            if self._combination is None:
                progress("Computing the local and global flow", 0.3)
                self._combination = prepare_combination(
                    self._images().sequence,
                    self.edits.contour,
                    ed_phase=self.edits.ed_phase,
                    corrections=self.edits.corrections,
                )
            return self._combination

    def prepare_weighting(self, progress: Progress = silent) -> None:
        """Do ahead of time all that the first re-weighting would wait for."""
        if self._combination is None:
            self.combination(progress).result()

    def _track(self, method: str, progress: Progress) -> xr.Dataset:
        images, edits = self._images(), self.edits
        options: dict = {"ed_phase": edits.ed_phase, "corrections": edits.corrections}
        options |= {"method": method, "progress": progress}
        if images.views is None:
            return track_echo(images.sequence, edits.contour, **options)
        analysis = analyse_mr(
            images.views, edits.contour, valve_points=edits.valve_points, **options
        )
        self._analyses[method] = analysis
        return analysis.result

    def _images(self) -> Images:
        if self.images is None:
            raise InputError("Tracking needs the images. Open them, then choose this result.")
        return self.images
