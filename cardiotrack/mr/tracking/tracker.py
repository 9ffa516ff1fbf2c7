"""Register each phase to ED, starting from its neighbour's deformation (paper, section 3)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cardiotrack.anatomy.vectors import across, unit
from cardiotrack.arrays import Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.mr.tracking.images import NEIGHBOURHOOD_MM, TrackedImage
from cardiotrack.mr.tracking.matching import Comparison, comparisons_at
from cardiotrack.mr.tracking.priors import Constraint, standing_costs
from cardiotrack.mr.tracking.settings import FEW_PHASES, Settings
from cardiotrack.mr.tracking.wall import Wall
from cardiotrack.registration.basis import lattice_around
from cardiotrack.registration.deformation import Deformation
from cardiotrack.registration.levels import Level, ThroughPlane

_LONG_AXIS_SPACING = 5 / 3  # Motion changes more slowly along the wall than across it.
_REACH = 0.4  # Of a level's spacing: see ``Level``.
_SPARSE_STEPS = 1.7


@dataclass(frozen=True, eq=False)
class Track:
    deformation: Deformation
    arrivals: Deformation | None
    """For a full cycle, one phase as reached forwards and as reached backwards from ED."""
    comparisons: list[Comparison]
    """Those of the finest level."""


def lattice_for(wall: Wall, grid: Grid, settings: Settings) -> Grid:
    """Control points around the wall, with ``z`` across the slices of ``grid`` if it can be."""
    plane = wall.template.geometry != "surface"
    z = grid.normal if plane or abs(grid.normal @ wall.towards_apex) > 0.8 else wall.towards_apex
    x = unit(across(grid.directions[:, np.argmin(abs(z @ grid.directions[:, :2]))], z))
    directions = np.column_stack([x, np.cross(z, x), z])
    margins = NEIGHBOURHOOD_MM * wall.scale * np.array([[1, 1, 0.5], [-1, -1, -0.5]]) @ directions.T
    spacing = settings.spacing_mm * wall.scale * np.array([1, 1, _LONG_AXIS_SPACING])
    return lattice_around(wall.epi[:, np.newaxis] + margins, directions, spacing, plane=plane)


class Tracker:
    """Everything that the phases share."""

    def __init__(
        self,
        images: list[TrackedImage],
        wall: Wall,
        lattice: Grid,
        settings: Settings,
        through_plane: ThroughPlane,
        constraints: Sequence[Constraint] = (),
    ) -> None:
        self.images, self.lattice, self.settings = images, lattice, settings
        self._constraints = constraints
        self.phase_count = len(images[0].frames)
        self.levels: list[tuple[Level, list[Comparison]]] = []
        is_sparse = self.phase_count < FEW_PHASES
        self._steps = round(settings.steps * (_SPARSE_STEPS if is_sparse else 1))
        for coarseness in (4, 2, 1) if is_sparse else (2, 1):
            level_mm = settings.spacing_mm * wall.scale * coarseness
            level = Level(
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

    def track(self, ed_phase: int, *, full_cycle: bool, on_phase: Callable[[], None]) -> Track:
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
            return Track(Deformation(coefficients, self.lattice), None, self.levels[-1][1])
        # What the two runs disagree by is mostly the backward one's drift through diastole.
        gap = forwards[-1] - backwards[-1]
        coefficients[runs[1][:-1]] += np.multiply.outer(np.arange(behind) / behind, gap)
        arrivals = Deformation(np.stack([forwards[-1], backwards[-1]]), self.lattice)
        return Track(Deformation(coefficients, self.lattice), arrivals, self.levels[-1][1])

    def _phases_ahead(self, ed_phase: int) -> int:
        """Half the cycle, or as far as tags last, since they can only be followed forwards."""
        reached = [np.roll(one.present, -ed_phase) for one in self.images if one.tagged]
        return max([self.phase_count // 2, *(int(np.flatnonzero(one)[-1]) for one in reached)])
