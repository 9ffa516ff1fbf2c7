"""Register each phase to ED in all of a study's images at once (paper, section 3).

``plan_tracking`` decides what the deformation may do, and ``track_wall`` finds it: phase after
phase, coarse to fine, by the images' correlation (equation 4) and the penalties of ``priors``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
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
from cardiotrack.mr.priors import BaseDescent, Constraint, Priors, valve_constraint
from cardiotrack.mr.settings import MrSettings
from cardiotrack.mr.valve import Valve
from cardiotrack.mr.weights import (
    FEW_PHASES,
    LEAST_SLICES,
    NEIGHBOURHOOD_MM,
    TrackedImage,
    VentricleWall,
    gradient_magnitude,
    shows_long_axis,
)
from cardiotrack.progress import Progress
from cardiotrack.registration.bspline import Basis, Deformation, lattice_around
from cardiotrack.registration.correlation import (
    Correlation,
    Samples,
    choose_samples,
    local_correlation,
    patches_of,
)
from cardiotrack.registration.optimiser import Cost, History, SplineLevel, ThroughPlane

_FLOOR = 0.02  # The variance of noise, where blood and muscle differ by 1.
_BLUR = 0.1  # As a share of the level's control point spacing.
_FLAT = 0.1  # How densely flat parts of a cine are sampled, relative to its strongest edge.
_TAG_BLUR, _TAG_STEP = 0.1, 0.4  # In tag spacings, at the finest level. More would wash tags out.
_TAG_PATCH = 0.5  # Tags fade unevenly, and every patch holds some.
_TAG_SEARCH = np.array([-4, -3, -2, -1, 1, 2]) / 5
"""In tag spacings: by how much more or less the wall may have moved since the last phase. Filling
is twice as fast as ejection, and a descent that starts half a spacing off ends on the wrong tag."""

_LONG_AXIS_SPACING = 5 / 3  # Motion changes more slowly along the wall than across it.
_REACH = 0.4  # Of a level's spacing: see ``SplineLevel``.
_COARSE_STEPS = 1.6  # Times the finest level's. They are cheaper, and do most of the work.
_SPARSE_STEPS = 3.5
"""A few phases get a coarser first level, more samples and more steps. Without these the
paper's method loses 2.5 more points of EF on ED/ES pairs."""

_PATCH_MM = 20.0
_SEEN_WITHIN_MM = (6.0, 25.0)  # From the nearest image: fully seen, and not seen at all.

_STARTS_AT = 0.4  # The share of the whole analysis that is done when tracking begins.
_DESCENT_ASSUMED = (
    "Short-axis slices hardly show motion along the long axis. It rests mostly on the usual "
    "proportion between shortening and contraction."
)


@dataclass(frozen=True, eq=False)
class TrackingPlan:
    """What to match, and what the deformation may do."""

    images: list[TrackedImage]
    wall: VentricleWall
    lattice: Grid
    settings: MrSettings
    through_plane: ThroughPlane
    constraints: tuple[Constraint, ...] = ()
    notes: tuple[str, ...] = ()


def plan_tracking(
    images: list[TrackedImage], wall: VentricleWall, valve: Valve | None, settings: MrSettings
) -> TrackingPlan:
    """Free motion where the images show it, and the usual descent of the base where they do not."""
    lattice = _control_points(wall, images[0].grid, settings)
    plan = TrackingPlan(images, wall, lattice, settings, "none" if lattice.is_plane else "free")
    if valve is not None:
        return replace(plan, constraints=(valve_constraint(lattice, valve, settings, wall.scale),))
    if lattice.is_plane or shows_long_axis(images, wall) or not settings.descent_weight:
        return plan
    descent = BaseDescent(lattice, wall, settings.descent_weight / wall.scale**2)
    return replace(plan, through_plane="affine", constraints=(descent,), notes=(_DESCENT_ASSUMED,))


def _control_points(wall: VentricleWall, grid: Grid, settings: MrSettings) -> Grid:
    """Control points around the wall, with ``z`` across the slices of ``grid`` if it can be."""
    plane = wall.template.geometry != "surface"
    z = grid.normal if plane or abs(grid.normal @ wall.towards_apex) > 0.8 else wall.towards_apex
    x = unit(across(grid.directions[:, np.argmin(abs(z @ grid.directions[:, :2]))], z))
    directions = np.column_stack([x, np.cross(z, x), z])
    margins = NEIGHBOURHOOD_MM * wall.scale * np.array([[1, 1, 0.5], [-1, -1, -0.5]]) @ directions.T
    spacing = settings.spacing_mm * wall.scale * np.array([1, 1, _LONG_AXIS_SPACING])
    return lattice_around(wall.epi[:, np.newaxis] + margins, directions, spacing, plane=plane)


@dataclass(frozen=True, eq=False)
class Comparison:
    """One image at one level."""

    image: TrackedImage
    samples: Samples
    blur_mm: float
    floor: float
    memory: float
    """The previous phase's share in the template."""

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


def _comparisons_at(plan: TrackingPlan, coarseness: int) -> Iterator[Comparison]:
    """Every image at the level whose control points are ``coarseness`` times further apart."""
    settings, scale = plan.settings, plan.wall.scale
    level_mm, floor = settings.spacing_mm * scale * coarseness, _FLOOR * bool(settings.patch_mm)

    def samples(image: TrackedImage, share: float, step_mm: float, patch: float) -> Samples:
        importance = None
        if not image.tagged:
            first = image.frames[image.present.argmax()]
            importance = _FLAT + gradient_magnitude(first, image.grid, scale + _BLUR * level_mm)
        return choose_samples(
            share * image.weights,
            image.grid,
            plan.lattice,
            step_mm=step_mm,
            patch_mm=settings.patch_mm and settings.patch_mm * scale * patch,
            importance=importance,
        )

    for image, share in zip(plan.images, _shares(plan.images, settings), strict=True):
        if image.tag_mm is None:
            step_mm = settings.sample_spacing * level_mm / (1 + (len(image.frames) < FEW_PHASES))
            chosen = samples(image, share, step_mm, coarseness)
            yield Comparison(image, chosen, _BLUR * level_mm, floor, settings.memory)
            continue
        # One slice has few pixels, and needs them all.
        step_mm = _TAG_STEP * image.tag_mm * coarseness**0.5 * (not image.grid.is_plane)
        chosen = samples(image, share, step_mm, _TAG_PATCH * coarseness)
        blur_mm = _TAG_BLUR * image.tag_mm * min(coarseness, 2)
        yield Comparison(image, chosen, blur_mm, floor, memory=0.0)
        if anatomy := image.detagged:
            # Its contrast changes as the tags fade, so it is matched to the previous phase alone.
            share *= settings.anatomy_weight * image.weights.sum() / anatomy.weights.sum()
            chosen = samples(anatomy, share * coarseness**2, _TAG_STEP * image.tag_mm, 1)
            yield Comparison(anatomy, chosen, 0.0, floor, memory=1.0)


@dataclass(frozen=True, eq=False)
class TrackedMotion:
    deformation: Deformation
    arrivals: Deformation | None
    """For a full cycle, one phase as reached forwards and as reached backwards from ED."""
    comparisons: list[Comparison]
    """Those of the finest level."""


class _PhaseRegistration:
    """The levels and penalties that all phases share."""

    def __init__(self, plan: TrackingPlan) -> None:
        self._plan, settings = plan, plan.settings
        self.levels: list[tuple[SplineLevel, list[Comparison], int]] = []
        is_sparse = len(plan.images[0].frames) < FEW_PHASES
        for coarseness in (4, 2, 1) if is_sparse else (2, 1):
            mm = settings.spacing_mm * plan.wall.scale * coarseness
            level = SplineLevel(
                plan.lattice, spacing_mm=mm, reach_mm=_REACH * mm, through_plane=plan.through_plane
            )
            factor = _SPARSE_STEPS if is_sparse else min(coarseness, _COARSE_STEPS)
            steps = round(factor * settings.steps)
            self.levels.append((level, list(_comparisons_at(plan, coarseness)), steps))
        self._tag_mm = plan.images[0].tag_mm  # Cines come first, so it is None if there is any.
        self._priors = Priors(plan.lattice, plan.wall, plan.images, settings)
        self._mid_wall = Basis(plan.lattice, plan.wall.layer(0.5))

    def _starts(self, last: Floats, before: Floats) -> list[Floats]:
        """Where the next phase may be: further on, as the ``last``, or that scaled up or down."""
        settings = self._plan.settings
        starts = [last + settings.momentum * (last - before), last]
        if self._tag_mm and settings.momentum and last.any():
            mode = last * (self._tag_mm / float(abs(self._mid_wall.evaluate(last)).max()))
            starts += [last + spacings * mode for spacings in _TAG_SEARCH.tolist()]
        return starts

    def follow(self, phases: Sequence[int], on_phase: Callable[[], None]) -> list[Floats]:
        """The coefficients at each of ``phases``, the first of which is ED.

        Each image is matched to a template that blends its first phase with its previous one. A
        series that starts after ED joins with the motion that the others have found by then.
        """
        found = [np.zeros((*self._plan.lattice.shape, 3), "f4")]
        first_templates: dict[Comparison, Floats] = {}
        histories = [History() for _ in self.levels]
        for previous, phase in pairwise(phases):
            last, starts = found[-1], self._starts(found[-1], found[max(len(found) - 2, 0)])
            for (level, comparisons, steps), history in zip(self.levels, histories, strict=True):
                costs = self._priors.after(last)
                costs += [one(phase, starts[0]) for one in self._plan.constraints]
                for one in comparisons:
                    if one.image.present[previous] and one.image.present[phase]:
                        latest = one.appearance(previous, last)
                        first = first_templates.setdefault(one, latest)
                        template = first + one.memory * (latest - first)
                        costs.append(one.cost(template, phase, starts[0]))
                start = _cheapest(starts, costs) if len(starts) > 1 else starts[0]
                starts = [level.minimise(costs, start, steps=steps, history=history)]
            found += starts
            on_phase()
        return found


def _cheapest(starts: list[Floats], costs: list[Cost]) -> Floats:
    unused = np.zeros_like(starts[0])
    return min(starts, key=lambda start: sum(cost(start, unused) for cost in costs))


def track_wall(
    plan: TrackingPlan, ed_phase: int, *, full_cycle: bool, progress: Progress
) -> TrackedMotion:
    """Follow the wall forwards and backwards from ED, side by side."""
    registration, count = _PhaseRegistration(plan), len(plan.images[0].frames)
    ahead, behind = count - 1 - ed_phase, ed_phase
    if full_cycle:
        # Half the cycle, or as far as tags last, since they can only be followed forwards.
        reached = [np.roll(one.present, -ed_phase) for one in plan.images if one.tagged]
        ahead = max([count // 2, *(int(np.flatnonzero(one)[-1]) for one in reached)])
        behind = count - ahead
    runs = [(ed_phase + np.arange(ahead + 1)) % count, (ed_phase - np.arange(behind + 1)) % count]
    done = iter(np.linspace(_STARTS_AT, 1, count))

    def on_phase() -> None:
        progress("Tracking the wall", float(next(done)))

    forwards, backwards = map_tasks(lambda run: registration.follow(run.tolist(), on_phase), runs)
    coefficients = np.empty((count, *forwards[0].shape), np.float32)
    coefficients[runs[1]], coefficients[runs[0]] = backwards, forwards
    arrivals = None
    if full_cycle:
        # What the two runs disagree by is mostly the backward one's drift through diastole.
        gap = forwards[-1] - backwards[-1]
        coefficients[runs[1][:-1]] += np.multiply.outer(np.arange(behind) / behind, gap)
        arrivals = Deformation(np.stack([forwards[-1], backwards[-1]]), plan.lattice)
    finest = [one for one in registration.levels[-1][1] if one.image in plan.images]
    return TrackedMotion(Deformation(coefficients, plan.lattice), arrivals, finest)


def gather_evidence(track: TrackedMotion, wall: VentricleWall, ed_phase: int) -> dict[str, Floats]:
    """For quality control, at each vertex: ``residual``, ``visibility`` and ``disagreement_mm``.

    They are one minus the local correlation with ED, the nearness to any image from 0 to 1, and
    (for a full cycle) the gap between the forward and the backward run.
    """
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
    """The myocardium's least Jacobian determinant at end-systole. At 0 it folds."""
    phase = int(cavity_size(deformation.trajectories(wall.endo)).argmin())
    # An assumed outer wall may lie in blood or fat, and enters no measure.
    depths = (0.2,) if wall.is_epi_assumed else (0.2, 0.8)
    muscle = np.concatenate([wall.layer(depth)[wall.template.is_wall] for depth in depths])
    return float(np.linalg.det(deformation.gradient(muscle, phase)).min())


def wall_warnings(
    deformation: Deformation, wall: VentricleWall, images: list[TrackedImage]
) -> list[CaseWarning]:
    warnings = []
    if least_volume_ratio(deformation, wall) <= 0:
        remedy = "Check the contour and the images."
        warnings.append(CaseWarning("wall-folds", "The tracked wall folds over itself.", remedy))
    slices = sum(np.count_nonzero(image.weights.any(axis=(1, 2))) for image in images)
    if wall.template.geometry == "surface" and len(images) == 1 and slices < LEAST_SLICES:
        cause = f"Only {slices} of the slices cut the ventricle, too few to show its shape."
        warnings.append(CaseWarning("too-few-slices", cause, "Track each slice by itself."))
    return warnings
