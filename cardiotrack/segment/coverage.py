"""Whether short-axis slices form a stack, and whether it holds the whole ventricle.

Both are read from the area that the network gives the ventricle in each slice. The apex is where
the cavity narrows inside its wall. Many whole stacks stop at the valve, so an open base proves
nothing, and counts as cut only if the ventricle is too short for its width.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import xarray as xr
from scipy import fft, ndimage

from cardiotrack.anatomy.axes import SEGMENTS, long_axis
from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE, Contour
from cardiotrack.anatomy.geometry import voxelise
from cardiotrack.anatomy.vectors import length, unit
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.segment.phases import REFERENCE, Segmentation
from cardiotrack.segment.views import Views

_SURE = 0.7  # The Dice that the widest cavity expects against its own probabilities.
_IN_VENTRICLE = 0.25  # Of the largest area inside the epicardium.
_OPEN = 0.55  # Of the largest cavity area, in a stack's last slice.
_APEX = 0.7  # See ``ends_in_apex``. Apices give 0.8 or more, and most bases under 0.5.
_APEX_STAYS = 0.5  # The share of its wall that is left at ES, relative to the whole stack's.
_RIGHT_STAYS = 0.6  # Of the right ventricle's largest area at ES.
_WALL_LEAVES = 0.15  # How much more of its wall the basal slice loses by ES than a cut end does.

# Elongation is the height of a cylinder with the ventricle's volume and greatest width, over that
# width. It is 0.48 to 1.05 in whole stacks, and about 0.4 in their apical halves.
_USUAL_ELONGATION = 0.84
_SHORT, _SHORT_IF_OPEN, _SHORT_IF_BROKEN, _SHORT_IF_NO_APEX = 0.44, 0.52, 0.62, 0.72
_SHORT_IF_BELOW_VALVES = 0.56

_USUAL_WIDTHS, _FEWEST_WIDTHS = 1.6, 1.15  # The cavity's length. A dilated one has about 1.3.

_WIDEST_GAP, _WIDEST_GAP_WITH_LONG_AXIS = 0.42, 0.6  # Between imaged slices, of the length.
_WIDEST_END_GAP_MM = 25.0
_FEWEST_SLICES = 4  # A basal, a mid and an apical slice sample the wall, and show neither end.
_LEAST_CONTOURED = 0.65  # Of the ventricle's length.

# Differences between slices, as shares of the usual one between neighbours.
_COPY, _BREAK = 0.15, 1.6
_DISORDER = 1.17  # Stacks reach 1.07, and shuffled ones start at 1.29.
_INTERPOLATED = 0.05  # A slice's greatest departure from its neighbours' mean, over their step.
_THINNEST = 2.0  # Pixels between slices. Nearer slices differ by little more than noise.
_BLOCKS, _SHIFT_BLOCKS = 64, 3

_LEVEL_DEPTHS = {"basal": 1 / 6, "mid": 1 / 2, "apical": 5 / 6, "apex": 1.0}
_SAME_LEVEL = 0.12  # Of the length: about two thirds of a segment then lie at its true level.
_MISSED = "The stack does not hold the whole ventricle: {}."


@dataclass(frozen=True, eq=False)
class _Stack:
    """The ventricle in each slice. Areas are in mm², and depths count slices."""

    cavity: Floats
    wall: Floats
    es_wall: Floats
    es_right: Floats
    sure: Floats
    """The area inside the epicardium, with each pixel weighted by its probability twice."""
    step_mm: float
    """NaN if the spacing is unknown, and nothing can be told from the ventricle's shape."""
    images: Array
    """``(z, y, x)`` at ED. Without the sequence, the network's cavity stands in."""
    is_imaged: Array
    """False for a slice that is blank, or was interpolated."""
    is_short_axis: bool

    @classmethod
    def of(cls, seen: Segmentation, sequence: xr.DataArray | None = None) -> "_Stack | None":
        """None unless the network surely sees a ventricle in a stack."""
        if seen.grid.is_plane:
            return None
        cavity, wall = seen.areas(CAVITY), seen.areas(MYOCARDIUM)
        ed, es = cavity.sum(axis=1).argmax(), cavity.sum(axis=1).argmin()
        widest = cavity[ed].argmax()
        blood = seen.probability(CAVITY)[ed, widest]
        if np.sum(blood**2) < _SURE * (blood.sum() + 1):
            return None
        views = cavity[ed] @ seen.view_probabilities[ed]
        is_short_axis = seen.network.views[views.argmax()] == "sax"
        step_mm = abs(float(seen.grid.affine[:3, 2] @ seen.grid.normal))
        images, is_imaged = seen.probability(CAVITY)[ed], np.ones(len(cavity[ed]), bool)
        if sequence is not None:
            step_mm = step_mm if sequence.attrs["spacing_known"] else np.nan
            images = np.nan_to_num(sequence[ed].values.astype(np.float32))
            steps, bends = (abs(np.diff(images, n, axis=0)).max(axis=(1, 2)) for n in (1, 2))
            is_imaged = np.ptp(images, axis=(1, 2)) > 0
            is_imaged[1:-1] &= bends >= _INTERPOLATED * steps[1:]
        sure = np.sum(seen.probability(CAVITY, MYOCARDIUM)[ed] ** 2, axis=(1, 2))
        sure *= seen.grid.spacing[:2].prod()
        areas = cavity[ed], wall[ed], wall[es], seen.areas(RIGHT_VENTRICLE)[es]
        stack = cls(*areas, sure, step_mm, images, is_imaged, is_short_axis)
        return stack if len(stack.slices) else None

    @property
    def outer(self) -> Floats:
        return self.cavity + self.wall

    @property
    def slices(self) -> Array:
        """The imaged slices, from the first that cuts the ventricle to the last."""
        cut = np.flatnonzero(self.is_imaged & (self.outer > _IN_VENTRICLE * self.outer.max()))
        between = np.arange(cut[0], cut[-1] + 1) if len(cut) else cut
        return between[self.is_imaged[between]]

    @property
    def elongation(self) -> float:
        imaged = np.flatnonzero(self.is_imaged)
        outer = np.interp(np.arange(len(self.outer)), imaged, self.outer[imaged], 0, 0)
        return float(outer.sum() / outer.max() * self.step_mm / np.sqrt(4 * outer.max() / np.pi))

    def is_open(self, side: int) -> bool:
        """Whether the ventricle is still wide where the images end, towards ``side`` -1 or 1."""
        end = self.slices[::side][-1]
        stops = self.to_next(side) > np.fmax(2, _WIDEST_END_GAP_MM / self.step_mm)
        return bool(stops and self.cavity[end] > _OPEN * self.cavity.max())

    def is_below_valves(self, side: int) -> bool:
        """Whether the last slice keeps its wall and its right ventricle at ES, as no base does."""
        end = self.slices[::side][-1]
        has_right = self.es_right[end] > _RIGHT_STAYS * self.es_right.max()
        return bool(has_right and self.es_wall[end] > self.wall[end])

    def to_next(self, side: int) -> float:
        """Slices from the ventricle's last one to the next that is imaged, or infinity."""
        steps = side * (np.flatnonzero(self.is_imaged) - self.slices[::side][-1])
        return float(min(steps[steps > 0], default=np.inf))

    def ends_in_apex(self, side: int) -> bool:
        """Whether the narrow slices towards ``side`` show a sure, thick ring that stays.

        Beyond the valve the area also falls, but because the ventricle fades.
        """
        wide = self.cavity > _OPEN * self.cavity.max()
        narrow = ~wide & self.is_imaged & (side * (np.arange(len(wide)) - self.cavity.argmax()) > 0)
        at_end, in_body = (
            self.wall[one].sum() / (self.cavity[one].sum() + 1) for one in (narrow, wide)
        )
        certainty = self.sure[narrow].sum() / (self.outer[narrow].sum() + 1)
        end = narrow.copy()
        end[np.flatnonzero(wide)[::side][-1]] = True
        stays = (
            self.es_wall[end].sum() / self.wall[end].sum() * self.wall.sum() / self.es_wall.sum()
        )
        return bool(at_end / in_body * certainty**2 > _APEX and stays > _APEX_STAYS)


def _differences(images: Array) -> Floats:
    """How unlike each two images are, at the shift between breath-holds that suits them best."""
    size = max(1, min(max(images.shape[1:]) // _BLOCKS, *images.shape[1:]))
    coarse = ndimage.uniform_filter(images, (1, size, size))[:, ::size, ::size]
    # The root keeps fat from outweighing all other tissue.
    coarse = ndimage.gaussian_filter(np.sqrt(coarse - coarse.min()), (0, 1, 1))
    coarse -= coarse.mean(axis=(1, 2), keepdims=True)
    spectra = fft.rfft2(coarse / np.linalg.norm(coarse, axis=(1, 2), keepdims=True).clip(1e-12))
    y, x = (np.arange(-_SHIFT_BLOCKS, _SHIFT_BLOCKS + 1) % count for count in coarse.shape[1:])
    by_shift = (fft.irfft2(one * spectra.conj(), coarse.shape[1:])[:, y][..., x] for one in spectra)
    return np.sqrt(np.maximum(1 - np.array([one.max(axis=(1, 2)) for one in by_shift]), 0))


def check_stack(seen: Segmentation, sequence: xr.DataArray) -> None:
    """Refuse slices that are repeated or out of order, since they have no place in a ventricle."""
    from scipy.sparse.csgraph import minimum_spanning_tree  # Echo need not pay for the import.

    stack = _Stack.of(seen, sequence)
    if stack is None or len(slices := stack.slices) < 4:
        return
    if (step := stack.step_mm / grid_of(sequence).spacing[0]) < _THINNEST:
        return
    differences = _differences(stack.images[slices])
    steps = np.diag(differences, 1)
    name = sequence.attrs.get("source", "The input")
    pairs = np.argwhere(np.triu(differences <= _COPY * np.percentile(steps, 75), 1))
    # Resampling to thinner slices also repeats them, but leaves the ventricle its shape.
    is_resampled = step < 2 * _THINNEST and stack.elongation < 1.3 * _USUAL_ELONGATION
    if len(pairs := pairs[(np.diff(pairs)[:, 0] > 3) | (not is_resampled)]):
        first, second = slices[pairs[0]]
        raise InputError(
            f"{name} is not one stack: slices {first} and {second} (from 0) show the same image. "
            "Remove the repeated slices."
        )
    # In a stack, each slice is most like its neighbours, so they form the least spanning tree.
    if steps.sum() > _DISORDER * minimum_spanning_tree(differences + 1e-9).sum():
        raise InputError(
            f"{name} is not one stack: its slices are out of order, or run through the heart more "
            "than once. Give each slice once, in the order of its position."
        )


@dataclass(frozen=True)
class MissingPart:
    """Why a stack misses part of the ventricle. Depths are in slices, and NaN if unknown."""

    reason: str
    base: float = np.nan
    apex: float = np.nan
    gap: tuple[int, int] = (0, 0)
    """The imaged slices on either side of missing ones."""


def missing_part(seen: Segmentation, sequence: xr.DataArray) -> MissingPart | None:
    """What a lone stack misses. None if it is whole, or if the network cannot tell."""
    stack = _Stack.of(seen, sequence)
    return None if stack is None else _missing_part(stack)


def side_of_base(seen: Segmentation) -> int | None:
    """1 or -1 along z for a stack that is cut short, whose taper may point the wrong way."""
    stack = _Stack.of(seen)
    part = _cut_end(stack) if stack else None
    return None if part is None or np.isnan(part.base) else int(np.sign(part.base - part.apex))


def unseen_parts(
    segmentations: Mapping[str, Segmentation], views: Views, contour: Contour
) -> dict[str, str]:
    """What the slices or the contour miss, as needs and reasons for ``result.dataset.withhold``."""
    sequence = views.reference
    if contour.template.geometry != "surface":
        return {}
    if REFERENCE not in segmentations:
        has_planes = views.long_axis or any(len(one.slices) == 1 for one in views.tagged)
        return (
            _unseen_in_tags(grid_of(sequence), contour) if views.tagged and not has_planes else {}
        )
    if (stack := _Stack.of(segmentations[REFERENCE], sequence)) is None:
        return {}
    grid, slices = grid_of(sequence), stack.slices
    base, apex = grid.to_index(np.array(long_axis(contour.endo)))[:, 2]
    points = [_cavity_points(one) for name, one in segmentations.items() if name != REFERENCE]
    spans = [np.percentile(grid.to_index(one)[:, 2], [1, 99]) for one in points if len(one)]
    # Long-axis views show both ends, wherever the stack stops.
    ends = np.mean(spans, axis=0) if spans else slices[[0, -1]] + np.array([-0.5, 0.5])
    true_base, true_apex = ends if base < apex else ends[::-1]
    part = _missing_part(stack)
    # Two long-axis views make up for slices of the left ventricle, and none for the right.
    right = {"right-ventricle": part.reason} if part else {}
    if len(spans) > 1:
        part = _gap(stack, _WIDEST_GAP_WITH_LONG_AXIS * np.ptp(ends))
    if (
        part is None
        and stack.is_short_axis
        and (share := abs(apex - base) / np.ptp(ends)) < _LEAST_CONTOURED
    ):
        reason = f"The contour spans only {share:.0%} of the ventricle that the images show."
        part = MissingPart(reason, true_base, true_apex)
    if part is None and not spans and len(slices) < _FEWEST_SLICES:
        return right | {"volume": _MISSED.format(f"it has only {len(slices)} slices through it")}
    if part is None:
        return right
    if any(part.gap):
        part = replace(part, base=true_base, apex=true_apex)
    return _unseen(part, base, apex, slices)


def _unseen_in_tags(grid: Grid, contour: Contour) -> dict[str, str]:
    """Tags hide the borders, so here the contour's own shape tells where the slices stop."""
    ends = np.array(long_axis(contour.endo))
    base, apex = grid.to_index(ends)[:, 2]
    areas = voxelise(contour.endo, grid).sum(axis=(1, 2)) * grid.spacing[:2].prod()
    if abs(unit(ends[0] - ends[1]) @ grid.normal) < np.sqrt(0.5) or not areas.any():
        return {}
    widths = length(ends[0] - ends[1]) / np.sqrt(4 * areas.max() / np.pi)
    slices = np.flatnonzero(areas)
    no_base, no_apex = (areas[[0, -1]] > _OPEN * areas.max())[:: 1 if base < apex else -1]
    is_beyond = abs(base - np.clip(base, -0.5, len(areas) - 0.5)) > _SAME_LEVEL * abs(base - apex)
    if not (no_apex or is_beyond or widths < _FEWEST_WIDTHS):
        return {}
    lacking = (apex - base) * max(_USUAL_WIDTHS / widths - 1, 0) * (not is_beyond)
    at_apex = no_apex / (1 + no_base)
    reason = _MISSED.format(f"it ends before the {'apex' if no_apex else 'base'}")
    part = MissingPart(reason, base - (1 - at_apex) * lacking, apex + at_apex * lacking)
    return _unseen(part, base, apex, slices)


def _unseen(part: MissingPart, base: float, apex: float, slices: Array) -> dict[str, str]:
    """The volume, and each segment that was not imaged or is not at its true level.

    Segments are thirds of the contour, which runs from ``base`` to ``apex``.
    """
    unseen = ["volume"]
    for segment in SEGMENTS:
        depth = _LEVEL_DEPTHS[segment.level]
        place = base + depth * (apex - base)
        is_at_level = (apex - base) * (part.apex - part.base) > 0 and abs(
            (place - part.base) / (part.apex - part.base) - depth
        ) < _SAME_LEVEL
        is_in_gap = part.gap[0] + 0.5 < place < part.gap[1] - 0.5
        if is_in_gap or not (is_at_level and slices[0] - 1 < place < slices[-1] + 1):
            unseen.append(f"segment {segment.number}")
    return dict.fromkeys(unseen, part.reason)


def _cavity_points(view: Segmentation) -> Floats:
    """The LPS points of a long-axis view's cavity at ED."""
    ed = view.areas(CAVITY).sum(axis=1).argmax()
    return view.grid.centres()[view.probability(CAVITY)[ed] > 0.5]


def _cut_end(stack: _Stack) -> MissingPart | None:
    """The end before which the slices stop, and where the true base and apex likely lie."""
    is_open, elongation = {side: stack.is_open(side) for side in (-1, 1)}, stack.elongation
    if not any(is_open.values()):
        return None
    to_open = 1 if is_open[1] else -1
    if all(is_open.values()):  # The wall leaves the basal slice in systole.
        kept = (stack.es_wall / stack.wall)[stack.slices[[0, -1]]]
        to_open = 1 if kept[1] > kept[0] else -1
    closed, opened = stack.slices[::to_open][[0, -1]] + np.array([-0.5, 0.5]) * to_open
    beyond = closed + (opened - closed) * np.fmax(_USUAL_ELONGATION / elongation, 1.25)
    no_apex = _MISSED.format("it ends before the apex")
    if all(is_open.values()):
        return MissingPart(no_apex, *((closed, beyond) if np.ptp(kept) > _WALL_LEAVES else ()))
    if elongation < _SHORT_IF_NO_APEX and not stack.ends_in_apex(-to_open):
        # The valve lies after the last wide slice, and not where the ventricle has faded.
        valve = (
            np.flatnonzero(stack.cavity > _OPEN * stack.cavity.max())[::to_open][0] - to_open / 2
        )
        return MissingPart(no_apex, valve, valve + beyond - closed)
    short = _SHORT_IF_BELOW_VALVES if stack.is_below_valves(to_open) else _SHORT_IF_OPEN
    if elongation < short or np.isfinite(stack.to_next(to_open)):
        return MissingPart(_MISSED.format("it ends before the base"), beyond, closed)
    return None


def _missing_part(stack: _Stack) -> MissingPart | None:
    """Slices lost within the ventricle, whether or not their places are empty, or at an end."""
    if gap := _gap(stack, _WIDEST_GAP * (np.ptp(stack.slices) + 1)):
        return gap
    if not stack.is_short_axis:
        return None
    if stack.elongation < _SHORT_IF_BROKEN and (after := _break(stack)):
        cause = f"it is too short, and slices seem to be missing before slice {after} (from 0)"
        return MissingPart(_MISSED.format(cause))
    if cut := _cut_end(stack):
        return cut
    if stack.elongation < _SHORT:
        return MissingPart(_MISSED.format("what it shows is too short for its width"))
    return None


def _gap(stack: _Stack, widest: float) -> MissingPart | None:
    """Imaged slices that are over ``widest`` apart, with the ventricle between them."""
    for before, after in pairwise(np.flatnonzero(stack.is_imaged).tolist()):
        if after - before > max(widest, 2) and np.isin([before, after], stack.slices).any():
            cause = f"the slices between {before} and {after} (from 0) are missing"
            return MissingPart(_MISSED.format(cause), gap=(before, after))
    return None


def _break(stack: _Stack) -> int | None:
    """The slice that differs far more from the one before it than the others do."""
    if len(slices := stack.slices) < 3:
        return None
    steps = np.diag(_differences(stack.images[slices]), 1) / np.diff(slices)
    largest = steps.argmax()
    is_break = steps[largest] > _BREAK * np.median(np.delete(steps, largest))
    return int(slices[largest + 1]) if is_break else None
