"""Extend the tracked wall's motion to the valve, the cavity and the space around it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import template_of
from cardiotrack.anatomy.geometry import ventricle_size
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.echo.region import HeartRegion
from cardiotrack.image.cycle import sizes_recur
from cardiotrack.messages import CaseWarning
from cardiotrack.registration.bspline import DeformationFitter
from cardiotrack.result.dataset import build_result

_LATTICE = 6.0
"""The control points' spacing, in units: fine enough for the kink in the motion at the border."""

_WORST_PAIR_RESIDUAL = 0.25


def _cavity_points(positions: Points) -> Points:
    """Points on the long axis and between it and the wall, which keep the cavity from folding."""
    template = template_of(positions)
    lines = template.rings.T if template.geometry == "ring" else template.meridians[:, :1:-2]
    wall = positions[:, lines[:: max(1, len(lines) // 12)]]
    axis = wall.mean(axis=1, keepdims=True)
    return np.concatenate([axis, axis + 0.65 * (wall - axis)], axis=1).reshape(
        len(positions), -1, 3
    )


def _warnings(region: HeartRegion, residual: Floats) -> list[CaseWarning]:
    if region.phase_count > 3 or np.median(residual) < _WORST_PAIR_RESIDUAL:
        return []
    cause = "The few phases differ too much to be matched surely."
    return [CaseWarning("too-few-phases", cause, "Give the whole sequence.")]


class WallMotion:
    """Turns tracks into a result, given some of the endocardium's vertices and points behind it."""

    def __init__(self, region: HeartRegion, vertices: Array, ed_outer: Points) -> None:
        self._region, self._vertices = region, vertices
        ed_points = self._points(region.contour.endo[np.newaxis], ed_outer[np.newaxis])[0]
        self._fitter = DeformationFitter(ed_points, _LATTICE * region.unit_mm, plane=region.plane)

    def _points(self, positions: Points, outer: Points) -> Points:
        return np.concatenate(
            [positions[:, self._vertices], outer, _cavity_points(positions)], axis=1
        )

    def result(
        self,
        positions: Points,
        outer: Points,
        *,
        method: str,
        confidence: Floats,
        evidence: Mapping[str, Floats],
        parameters: Mapping[str, Any],
        notes: Iterable[str] = (),
    ) -> xr.Dataset:
        region = self._region
        corrected = sorted(int(phase) for phase in region.corrections)
        return build_result(
            region.sequence,
            region.contour,
            self._fitter.fit(self._points(positions, outer)),
            ed_phase=region.ed_phase,
            modality="echo",
            method=method,
            full_cycle=region.sequence.attrs.get(
                "full_cycle", region.full_cycle and sizes_recur(ventricle_size(positions))
            ),
            confidence=confidence,
            parameters={**parameters, "corrected_phases": corrected} if corrected else parameters,
            positions=positions,
            evidence=evidence,
            notes=notes,
            warnings=_warnings(region, evidence["residual"]),
        )
