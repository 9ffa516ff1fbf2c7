"""The tracking stage: choose the method, run its tracker, and add what the images show."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from json import dumps
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.echo.anatomy import with_borders, with_view, with_walls_judged
from cardiotrack.echo.combination import BALANCES, Combination, prepare_combination
from cardiotrack.echo.pipeline import METHODS as ECHO_METHODS
from cardiotrack.echo.pipeline import track_echo
from cardiotrack.measures.apical_views import with_standard_display
from cardiotrack.measures.ventricle import with_handedness
from cardiotrack.messages import InputError
from cardiotrack.pipeline.cache import StageCache, key_of
from cardiotrack.pipeline.chambers import with_chambers
from cardiotrack.pipeline.images import Images
from cardiotrack.progress import Progress, silent
from cardiotrack.result.checks import with_checks
from cardiotrack.result.corrections import with_corrections
from cardiotrack.result.dataset import notes_of
from cardiotrack.segment.echo_view import shows_ventricle
from cardiotrack.segment.network import load_network
from cardiotrack.segment.phases import REFERENCE, Segmentation

if TYPE_CHECKING:
    from cardiotrack.mr.analysis import AlignedStudy, MrAnalysis


_WEIGHTS = ("balance", "exponent", "forward_only", "phase_weighting")
COMBINED_OPTIONS = (*_WEIGHTS, "model")


@dataclass(frozen=True, eq=False)
class Tracking:
    """One beat, with all that the earlier stages have settled about it."""

    images: Images
    segmentations: Mapping[str, Segmentation]
    contour: Contour
    record: Mapping[str, Any]
    cache: StageCache
    progress: Progress = silent

    def result(self) -> tuple[xr.Dataset, "MrAnalysis | None"]:
        """The result, and for MR what each step made on the way."""
        if self.images.views is None:
            result = self._with_findings(self._track_echo())
            is_standard = self.record.get("standard_display") and "septum" not in self.record
            return (with_standard_display(result) if is_standard else result), None
        options = key_of(self.record, ("method", "correction", "valve_points", "valve_model"))
        steps = self.cache.get("track", (self.contour, options), self._track_mr)
        return self._with_findings(steps.result), steps

    def combination(self) -> Combination:
        """The local and global flow of the echo paper's trackers, ready for any weights."""

        def prepare() -> Combination:
            self.progress("Computing the local and global flow", 0.3)
            return prepare_combination(
                _without_notes(self.images.sequence),
                self.contour,
                ed_phase=self.contour.phase or 0,
                models=self.record.get("model", ()),
                corrections=self._corrections,
            )

        key = self.contour, key_of(self.record, ("model", "correction"))
        return self.cache.get("flow", key, prepare)

    def aligned_study(self) -> "AlignedStudy":
        """An MR study's slices in line, ready for any valve points and corrections."""
        from cardiotrack.mr.analysis import align_study

        assert self.images.views is not None
        method, slices = _method_of(self.record, self.images.modality), self.record.get("slices")
        given = self.images.views, self.contour, self.segmentations, method
        align = partial(align_study, *given, None, slices, self.progress)
        return self.cache.get("align", (self.contour, method), align)

    @property
    def _corrections(self) -> dict[int, Points]:
        """By the beat's own phases."""
        given = self.record.get("correction", {})
        return {phase - self.images.first_phase: vertices for phase, vertices in given.items()}

    def _track_echo(self) -> xr.Dataset:
        method, view = _method_of(self.record, "echo"), self.segmentations.get(REFERENCE)
        if method == "joint":
            # A volume's planes are not joined: its track is closer to the wall than they are.
            seen = view if view and shows_ventricle(view) else None
            run = partial(
                track_echo,
                _without_notes(self.images.sequence),
                self.contour,
                ed_phase=self.contour.phase or 0,
                corrections=None if seen else self._corrections,
                progress=self.progress,
            )
            key = self.contour, None if seen else key_of(self.record, ("correction",))
            result = self.cache.get("track", key, run)
            if seen:
                result = with_corrections(with_borders(result, seen), self._corrections)
            if seen and not self._corrections:
                result = with_walls_judged(result, seen, is_given="contour" in self.record)
        else:
            weights = weights_of(self.record)
            if method in BALANCES:
                weights["balance"] = BALANCES[method]
            result = self.combination().unchecked_result(**weights)
        return with_view(result, self.images.sequence, view) if view else result

    def _track_mr(self) -> "MrAnalysis":
        from cardiotrack.mr.analysis import track_study

        points, detector = self.record.get("valve_points"), self.record.get("valve_model")
        return track_study(self.aligned_study(), points, detector, self._corrections, self.progress)

    def _with_findings(self, result: xr.Dataset) -> xr.Dataset:
        """Add the other chambers, and withhold what these images cannot give."""
        images, record, segmentations = self.images, self.record, self.segmentations
        result = _with_notes(result, images.sequence, record)
        if images.views is None:  # MR's analysis has made these checks.
            result = with_checks(_with_times(result, images.sequence), images.sequence)
        if "mirrored" in record:
            result = with_handedness(result, mirrored=record["mirrored"])
        result = result.assign_attrs(start="given" if "contour" in record else "found")
        own_labels = "contour" in record and record["contour"].labels is not None
        result = with_chambers(result, images, segmentations, own_labels=own_labels)
        networks = [one.network for one in segmentations.values()]
        if images.modality == "tagged" and "contour" not in record:
            networks.append(record.get("network") or load_network("tagged"))
        if terms := sorted({network.terms for network in networks}):
            result = result.assign_attrs(model_terms=" ".join(terms))
        return result


def methods_for(modality: str) -> tuple[str, ...]:
    """The trackers' names, the most accurate first."""
    if modality == "echo":
        return ECHO_METHODS
    from cardiotrack.mr.analysis import METHODS

    return METHODS


def weights_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record's weights, as a ``Combination`` takes them."""
    weights = {name: record[name] for name in _WEIGHTS if name in record}
    weights["backward"] = not weights.pop("forward_only", False)
    return weights


def _method_of(record: Mapping[str, Any], modality: str) -> str:
    """A motion model or a weight, given without a method, chooses the combined tracker."""
    methods = methods_for(modality)
    is_weighted = any(record.get(name, False) is not False for name in COMBINED_OPTIONS)
    method = record.get("method", "combined" if is_weighted else methods[0])
    if method not in methods:
        raise InputError(
            f"There is no method {method!r} for {modality}. Choose from {', '.join(methods)}."
        )
    if method == "joint" and is_weighted:
        raise InputError(
            "The joint tracker takes no motion model or weights. Use the method 'combined'."
        )
    return method


def _without_notes(sequence: xr.DataArray) -> xr.DataArray:
    return sequence.assign_attrs(notes=())


def _with_times(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result with the images' current times. A cached track may have older ones."""
    result = result.assign_coords(time_ms=("phase", sequence["time_ms"].values))
    return result.assign_attrs(cycle_ms=float(sequence.attrs.get("cycle_ms", np.nan)))


def _with_notes(
    result: xr.Dataset, sequence: xr.DataArray, record: Mapping[str, Any]
) -> xr.Dataset:
    ed_phase = result.attrs["ed_phase"]
    notes = [*sequence.attrs.get("notes", ()), *notes_of(result)]
    if "points" in record and "ed_phase" not in record and ed_phase:
        notes.append(
            f"The points were taken to lie at ED, phase {ed_phase}. `ed_phase` overrides this."
        )
    if "first_phase" in sequence.attrs:
        result = result.assign_attrs(first_phase=sequence.attrs["first_phase"])
    return result.assign_attrs(notes=dumps(list(dict.fromkeys(notes))))
