"""Compare all of a study's images with ED at one level of detail (paper, equation 4)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from cardiotrack.anatomy.geometry import cavity_size
from cardiotrack.anatomy.vectors import across, length, unit
from cardiotrack.arrays import Floats
from cardiotrack.image.filters import blur
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import sample
from cardiotrack.messages import CaseWarning
from cardiotrack.mr.priors import Constraint, standing_costs
from cardiotrack.mr.settings import FEW_PHASES, MrSettings
from cardiotrack.mr.wall import VentricleWall
from cardiotrack.mr.weights import NEIGHBOURHOOD_MM, TrackedImage
from cardiotrack.registration.bspline import Deformation, lattice_around
from cardiotrack.registration.correlation import (
    Correlation,
    Samples,
    choose_samples,
    local_correlation,
    patches_of,
)
from cardiotrack.registration.optimiser import SplineLevel, ThroughPlane

_FLOOR = 0.02  # The variance of noise, where blood and muscle differ by 1.
_BLUR, _STEP = 0.1, 0.27  # Shares of the level's control point spacing.
_TAG_BLUR_MM, _TAG_STEP_MM = 0.6, 2.0  # Any more would wash out the tags, or alias them.
_TAG_PATCH = 0.5  # Tags fade unevenly, and every patch holds some.

_LONG_AXIS_SPACING = 5 / 3  # Motion changes more slowly along the wall than across it.
_REACH = 0.4  # Of a level's spacing: see ``SplineLevel``.
_SPARSE_STEPS = 1.7

_PATCH_MM = 20.0
_LEAST_SLICES = 3
_SEEN_WITHIN_MM = (6.0, 25.0)  # From the nearest image: fully seen, and not seen at all.


@dataclass(frozen=True, eq=False)
class Comparison:
    """One image at one level."""

    image: TrackedImage
    samples: Samples
    blur_mm: float
    floor: float

    def frame(self, phase: int) -> Floats:
        return blur(self.image.frames[phase], self.image.grid, self.blur_mm)

    def appearance(self, phase: int, coefficients: Floats) -> Floats:
        """What the tissue at the samples looks like at ``phase``, once it has moved."""
        moved = self.samples.points + self.samples.basis.evaluate(coefficients)
        return sample(self.frame(phase), self.image.grid, moved)

    def cost(self, appearance: Floats, phase: int, start: Floats) -> Correlation:
        frame, grid = self.frame(phase), self.image.grid
        return Correlation(self.samples, appearance, frame, grid, floor=self.floor, start=start)


def _shares(images: list[TrackedImage], settings: MrSettings) -> list[float]:
    """Each image's factor, so that its part in the cost follows the area of its weights."""
    areas = np.array([image.grid.spacing[:2].prod() for image in images])
    totals = areas * [image.weights.sum() for image in images]
    tagged = np.array([image.tagged for image in images])
    of_kind = np.where(tagged, totals[tagged].sum() / settings.tag_weight, totals[~tagged].sum())
    return list(areas / of_kind)


def comparisons_at(
    images: list[TrackedImage],
    lattice: Grid,
    coarseness: int,
    *,
    scale: float,
    settings: MrSettings,
) -> list[Comparison]:
    """Every image at the level whose control points are ``coarseness`` times further apart."""
    level_mm = settings.spacing_mm * scale * coarseness
    comparisons = []
    for image, share in zip(images, _shares(images, settings), strict=True):
        blur_mm, step_mm, patch = _BLUR * level_mm, _STEP * level_mm, coarseness * scale
        if image.tagged:
            blur_mm, step_mm = _TAG_BLUR_MM * scale, _TAG_STEP_MM * scale * coarseness**0.5
            step_mm *= not image.grid.is_plane  # One slice has few pixels, and needs them all.
            patch *= _TAG_PATCH
        patch_mm = settings.patch_mm and settings.patch_mm * patch
        samples = choose_samples(
            share * image.weights, image.grid, lattice, step_mm=step_mm, patch_mm=patch_mm
        )
        comparisons.append(Comparison(image, samples, blur_mm, _FLOOR if patch_mm else 0.0))
    return comparisons


@dataclass(frozen=True, eq=False)
class TrackedMotion:
    deformation: Deformation
    arrivals: Deformation | None
    """For a full cycle, one phase as reached forwards and as reached backwards from ED."""
    comparisons: list[Comparison]
    """Those of the finest level."""


def lattice_for(wall: VentricleWall, grid: Grid, settings: MrSettings) -> Grid:
    """Control points around the wall, with ``z`` across the slices of ``grid`` if it can be."""
    plane = wall.template.geometry != "surface"
    z = grid.normal if plane or abs(grid.normal @ wall.towards_apex) > 0.8 else wall.towards_apex
    x = unit(across(grid.directions[:, np.argmin(abs(z @ grid.directions[:, :2]))], z))
    directions = np.column_stack([x, np.cross(z, x), z])
    margins = NEIGHBOURHOOD_MM * wall.scale * np.array([[1, 1, 0.5], [-1, -1, -0.5]]) @ directions.T
    spacing = settings.spacing_mm * wall.scale * np.array([1, 1, _LONG_AXIS_SPACING])
    return lattice_around(wall.epi[:, np.newaxis] + margins, directions, spacing, plane=plane)


class MrTracker:
    """Everything that the phases share."""

    def __init__(
        self,
        images: list[TrackedImage],
        wall: VentricleWall,
        lattice: Grid,
        settings: MrSettings,
        through_plane: ThroughPlane,
        constraints: Sequence[Constraint] = (),
    ) -> None:
        self.images, self.lattice, self.settings = images, lattice, settings
        self._constraints = constraints
        self.phase_count = len(images[0].frames)
        self.levels: list[tuple[SplineLevel, list[Comparison]]] = []
        is_sparse = self.phase_count < FEW_PHASES
        self._steps = round(settings.steps * (_SPARSE_STEPS if is_sparse else 1))
        for coarseness in (4, 2, 1) if is_sparse else (2, 1):
            level_mm = settings.spacing_mm * wall.scale * coarseness
            level = SplineLevel(
                lattice,
                spacing_mm=level_mm,
                reach_mm=_REACH * level_mm,
                through_plane=through_plane,
            )
            seen = comparisons_at(images, lattice, coarseness, scale=wall.scale, settings=settings)
            self.levels.append((level, seen))
        self._standing = standing_costs(lattice, wall, settings, in_3d=through_plane != "none")

    def _register(self, phase: int, start: Floats, looks: dict[Comparison, Floats]) -> Floats:
        for level, comparisons in self.levels:
            costs = [
                *self._standing,
                *(constraint(phase, start) for constraint in self._constraints),
            ]
            costs += [one.cost(looks[one], phase, start) for one in comparisons if one in looks]
            start = level.minimise(costs, start, steps=self._steps)
        return start

    def follow(self, phases: Sequence[int], on_phase: Callable[[], None]) -> list[Floats]:
        """The coefficients at each of ``phases``, the first of which is ED.

        A series that starts after ED joins with the motion that the others have found by then.
        """
        found = [np.zeros((*self.lattice.shape, 3), np.float32)]
        comparisons = [one for _, at_level in self.levels for one in at_level]
        first_looks: dict[Comparison, Floats] = {}
        for previous, phase in pairwise(phases):
            looks: dict[Comparison, Floats] = {}
            for one in comparisons:
                if one.image.present[previous] and one.image.present[phase]:
                    latest = one.appearance(previous, found[-1])
                    first = first_looks.setdefault(one, latest)
                    looks[one] = first + self.settings.memory * (latest - first)
            drift = found[-1] - found[max(len(found) - 2, 0)]
            found.append(self._register(phase, found[-1] + self.settings.momentum * drift, looks))
            on_phase()
        return found

    def track(
        self, ed_phase: int, *, full_cycle: bool, on_phase: Callable[[], None]
    ) -> TrackedMotion:
        """Follow the wall forwards and backwards from ED, side by side."""
        count = self.phase_count
        ahead, behind = count - 1 - ed_phase, ed_phase
        if full_cycle:
            ahead = self._phases_ahead(ed_phase)
            behind = count - ahead
        runs = [
            (ed_phase + np.arange(ahead + 1)) % count,
            (ed_phase - np.arange(behind + 1)) % count,
        ]
        forwards, backwards = map_tasks(lambda run: self.follow(run.tolist(), on_phase), runs)
        coefficients = np.empty((count, *forwards[0].shape), np.float32)
        coefficients[runs[1]], coefficients[runs[0]] = backwards, forwards
        if not full_cycle:
            return TrackedMotion(Deformation(coefficients, self.lattice), None, self.levels[-1][1])
        # What the two runs disagree by is mostly the backward one's drift through diastole.
        gap = forwards[-1] - backwards[-1]
        coefficients[runs[1][:-1]] += np.multiply.outer(np.arange(behind) / behind, gap)
        arrivals = Deformation(np.stack([forwards[-1], backwards[-1]]), self.lattice)
        return TrackedMotion(Deformation(coefficients, self.lattice), arrivals, self.levels[-1][1])

    def _phases_ahead(self, ed_phase: int) -> int:
        """Half the cycle, or as far as tags last, since they can only be followed forwards."""
        reached = [np.roll(one.present, -ed_phase) for one in self.images if one.tagged]
        return max([self.phase_count // 2, *(int(np.flatnonzero(one)[-1]) for one in reached)])


def gather_evidence(track: TrackedMotion, wall: VentricleWall, ed_phase: int) -> dict[str, Floats]:
    """``residual``, ``visibility`` and, for a full cycle, ``disagreement_mm``."""
    coefficients = track.deformation.coefficients
    residuals, nearness = np.zeros((2, len(coefficients), len(wall.endo)))
    visibility = np.zeros(len(wall.endo))
    near, far = np.multiply(_SEEN_WITHIN_MM, wall.scale)
    for one in track.comparisons:
        distances, nearest = KDTree(one.samples.points).query(wall.endo, distance_upper_bound=far)
        seen = np.clip((far - distances) / (far - near), 0, 1)
        visibility = np.maximum(visibility, seen)
        patches = patches_of(one.samples.points, one.image.grid, _PATCH_MM * wall.scale)
        phases = np.flatnonzero(one.image.present)
        start = ed_phase if ed_phase in phases else int(phases[0])
        first = one.appearance(start, coefficients[start])
        for phase in phases.tolist():
            match = local_correlation(first, one.appearance(phase, coefficients[phase]), patches)
            residuals[phase] += seen * (1 - match.take(nearest, mode="clip"))
            nearness[phase] += seen
    residual = np.divide(residuals, nearness, out=np.zeros_like(residuals), where=nearness > 0)
    evidence = {"residual": residual.clip(0, 1), "visibility": visibility}
    if track.arrivals is not None:
        evidence["disagreement_mm"] = length(np.subtract(*track.arrivals.trajectories(wall.endo)))
    return evidence


def least_volume_ratio(deformation: Deformation, wall: VentricleWall) -> float:
    """The myocardium's greatest compression at the phase of least volume. At 0 it folds."""
    phase = int(cavity_size(deformation.trajectories(wall.endo)).argmin())
    muscle = np.concatenate([wall.layer(depth)[wall.template.is_wall] for depth in (0.2, 0.8)])
    return float(np.linalg.det(deformation.gradient(muscle, phase)).min())


def wall_warnings(
    deformation: Deformation, wall: VentricleWall, images: list[TrackedImage]
) -> list[CaseWarning]:
    warnings = []
    if least_volume_ratio(deformation, wall) <= 0:
        remedy = "Check the contour and the images."
        warnings.append(CaseWarning("wall-folds", "The tracked wall folds over itself.", remedy))
    slices = sum(np.count_nonzero(image.weights.any(axis=(1, 2))) for image in images)
    if wall.template.geometry == "surface" and len(images) == 1 and slices < _LEAST_SLICES:
        cause = f"Only {slices} of the slices cut the ventricle, too few to show its shape."
        warnings.append(CaseWarning("too-few-slices", cause, "Track each slice by itself."))
    return warnings
