"""Which slices of a short-axis stack show the left ventricle, in each phase.

The network judges each image alone. Here its answers are made one ventricle: an unbroken run of
slices, whose base descends as the cavity empties.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.anatomy.masks import largest_part
from cardiotrack.anatomy.vectors import length
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.segment.coverage import side_of_base
from cardiotrack.segment.phases import Segmentation

SliceChoices = Mapping[tuple[int, int | None], bool]
"""By slice and phase, or None for all phases: whether the user counts it as ventricle."""

_IN_PLANE = np.ones((1, 1, 3, 3), bool)
_SUPPRESSED = 30.0  # Taken off a logit, it leaves no probability.
_LEAST_ENCLOSURE = 0.6
"""A basal slice usually counts if muscle surrounds half its blood. The network also takes some of
the atrium's wall for muscle, so it must find more."""
_LEAST_BASAL_AREA = 0.5  # Of the next slice's cavity.
_LARGEST_STEP = 1.0  # Between neighbours' centres, in radii. Breath-holds shift slices this far.
_CLEAR_RING = 0.8
_FEWEST_TO_TURN = 5
_NARROW, _MOST_GROWTH = 0.7, 1.15  # Of the middle slice's radius, and of the last one's.


@dataclass(frozen=True, eq=False)
class VentricleSlices:
    """A stack's ventricle. Arrays are ``(phase, z)``."""

    segmentation: Segmentation
    """With no cavity or myocardium outside the ventricle."""
    shown: Array
    step_to_base: int
    """1 or -1: the way along ``z`` from apex to base."""
    sizes: Floats
    """By phase, the cavity's summed area in the slices that it never leaves."""
    interpolated: int
    """How many slices within the run could not be read."""
    basal_uncertainty: Floats
    """By phase, the share of the cavity that the basal slices' votes would count otherwise."""

    @property
    def basal(self) -> Array:
        """By phase, the last slice that counts."""
        heights = self.step_to_base * np.arange(self.shown.shape[1])
        return np.where(self.shown, heights, -np.inf).argmax(axis=1)


def slice_numbers(sequence: xr.DataArray) -> Array:
    """Each slice's number in the input's own order, which users and the written masks go by."""
    grid = grid_of(sequence)
    stored = np.reshape(sequence.attrs.get("stored_axes", grid.directions), (3, 3))
    return np.arange(grid.shape[0])[:: 1 if (grid.directions[:, 2] @ stored).sum() > 0 else -1]


def slice_choices(slices: Mapping[str, str] | None, sequence: xr.DataArray) -> SliceChoices:
    """The option ``slices``, such as ``{"7": "out", "6@12": "in"}``, by the sequence's ``z``."""
    numbers, choices = slice_numbers(sequence), {}
    for name, choice in (slices or {}).items():
        number, *phase = map(int, str(name).split("@"))
        if number >= len(numbers) or max(phase, default=0) >= len(sequence):
            raise InputError(
                f"`slices` names {name}, and there are slices 0 to {len(numbers) - 1} and phases "
                f"0 to {len(sequence) - 1}."
            )
        choices[int(numbers[number]), next(iter(phase), None)] = choice == "in"
    return choices


def without_strays(segmentation: Segmentation) -> Segmentation:
    """One ventricle an image: the piece of cavity and wall that holds the most cavity."""
    cavity = segmentation.probability(CAVITY)
    is_ventricle = segmentation.probability(CAVITY, MYOCARDIUM) > 0.5
    kept = np.zeros_like(is_ventricle)
    for image in np.ndindex(kept.shape[:2]):
        # An apical slice may hold only muscle, which therefore counts a little.
        kept[image] = largest_part(is_ventricle[image], cavity[image] + 0.01)
    strays = ndimage.maximum_filter(is_ventricle & ~kept, _IN_PLANE.shape) & ~kept
    return _suppressed(segmentation, strays)


def _suppressed(segmentation: Segmentation, where: Array) -> Segmentation:
    logits = segmentation.logits.copy()
    for own in np.flatnonzero(np.isin(segmentation.network.label_values, (CAVITY, MYOCARDIUM))):
        logits[:, own] -= np.float32(_SUPPRESSED) * where
    return replace(segmentation, logits=logits)


def _enclosure(segmentation: Segmentation) -> Floats:
    """``(phase, z)``: the share of the cavity's border beyond which there is muscle."""
    cavity, muscle = (segmentation.probability(label) for label in (CAVITY, MYOCARDIUM))
    border = ndimage.maximum_filter(cavity > 0.5, _IN_PLANE.shape) & (cavity <= 0.5)
    return (border * muscle).sum(axis=(2, 3)) / ((border * (1 - cavity)).sum(axis=(2, 3)) + 1e-6)


def ventricle_slices(
    segmentation: Segmentation, choices: SliceChoices | None = None
) -> VentricleSlices | None:
    """The ventricle in a short-axis stack, or None if no slice shows a cavity inside muscle."""
    known_step = side_of_base(segmentation)
    segmentation = without_strays(segmentation)
    enclosure = _enclosure(segmentation)
    cavity = (segmentation.probability(CAVITY) > 0.5).sum(axis=(2, 3))
    worth = (enclosure**3 * np.sqrt(cavity)).mean(axis=0)
    middle = int(np.argmax(worth * ndimage.gaussian_filter1d(worth, 1, mode="constant")))
    if enclosure[:, middle].max() <= _LEAST_ENCLOSURE:
        return None
    run, unread = _run_of_slices(segmentation, middle, enclosure)
    for z in unread:
        segmentation.logits[:, :, z] = segmentation.logits[:, :, [z - 1, z + 1]].mean(axis=2)
        cavity[:, z], enclosure[:, z] = cavity[:, z - 1], enclosure[:, z - 1]
        segmentation = replace(segmentation)  # Its probabilities are cached.

    rings = run[enclosure[:, run].max(axis=0) > _LEAST_ENCLOSURE]
    step = known_step or (1 if taper(segmentation, rings) > 0 else -1)
    apical = run[step * run <= step * np.median(rings)][::-step]
    segmentation = _without_apical_cap(segmentation, apical)
    # The basal half, and all slices beyond it.
    basal = np.arange(len(worth))[::step]
    basal = basal[step * basal > step * np.median(rings)]
    steady = np.setdiff1d(rings, basal[1:])
    sizes = segmentation.areas(CAVITY)[:, steady].sum(axis=1)

    shares = cavity[:, basal] / (cavity[:, basal - step] + 1e-6)
    margins = np.minimum(enclosure[:, basal] / _LEAST_ENCLOSURE, shares / _LEAST_BASAL_AREA) - 1
    votes = np.where(np.isin(basal, run), margins.clip(-1, 1), -1)
    shown = np.tile(np.isin(np.arange(len(worth)), run), (len(sizes), 1))
    shown[:, basal] = _basal_slices(votes, sizes, _chosen(choices or {}, basal, len(sizes)))
    areas, dissent = segmentation.areas(CAVITY), np.abs(shown[:, basal] - (0.5 + votes).clip(0, 1))
    in_doubt = (dissent * areas[:, basal]).sum(axis=1) / ((shown * areas).sum(axis=1) + 1e-6)
    for column, z in enumerate(basal):
        # Where a slice counts though the network saw little in it, its neighbour stands in.
        lacking = shown[:, z] & (shares[:, column] < _LEAST_BASAL_AREA / 2)
        segmentation.logits[lacking, :, z] = segmentation.logits[lacking, :, z - step]
    segmentation = _suppressed(segmentation, ~shown[..., np.newaxis, np.newaxis])
    return VentricleSlices(segmentation, shown, step, sizes, len(unread), in_doubt)


def _run_of_slices(
    segmentation: Segmentation, middle: int, enclosure: Floats
) -> tuple[Array, list[int]]:
    """The slices that continue the ``middle`` one, and the single unread slices among them.

    Once the ventricle has narrowed it does not widen again, and it ends with the first slice that
    is no ring. Beyond that, the network makes ventricles of the chest wall.
    """
    is_clear, is_ring = enclosure.mean(axis=0) > _CLEAR_RING, enclosure.max(axis=0) > 0.5
    ventricle = (segmentation.probability(CAVITY, MYOCARDIUM) > 0.5).sum(axis=0)
    has_cavity = np.asarray((segmentation.probability(CAVITY) > 0.5).any(axis=(0, 2, 3)))
    radii = np.sqrt(np.count_nonzero(ventricle, axis=(1, 2)) / np.pi)

    def continues(z: int, last: int) -> bool:
        if not (0 <= z < len(radii) and radii[z]):
            return False
        if has_cavity[z] and not has_cavity[last]:  # A thick apex closes before it narrows.
            return False
        is_narrow = radii[last] < _NARROW * radii[middle]
        if is_narrow and not (is_ring[last] and radii[z] < _MOST_GROWTH * radii[last]):
            return False
        apart = np.subtract(*(ndimage.center_of_mass(ventricle[one]) for one in (z, last)))
        return bool(length(apart) < _LARGEST_STEP * radii[[z, last]].max())

    ends, unread = [], []
    for step in (-1, 1):
        last = middle
        while True:
            near, far = last + step, last + 2 * step
            can_bridge = continues(far, last) and is_clear[last] and is_clear[far]
            if can_bridge and not (continues(near, last) and radii[near] > radii[far] / 2):
                unread.append(near)
                last = far
            elif continues(near, last):
                last = near
            else:
                break
        ends.append(last)
    return np.arange(ends[0], ends[1] + 1), unread


def _without_apical_cap(segmentation: Segmentation, slices: Array) -> Segmentation:
    """No cavity from where it widens and looks like muscle. ``slices`` run from middle to apex.

    A slice through the apical cap shows muscle inside fat, which the network may take for a ring.
    An aneurysm widens too, but looks like blood: bright in a cine, and dark among tags.
    """
    if (sequence := segmentation.sequence) is None:
        return segmentation
    cavity, muscle = (segmentation.probability(label) for label in (CAVITY, MYOCARDIUM))
    widens = np.diff((cavity[:, slices] > 0.5).sum(axis=(2, 3))) > 0
    is_cap, centres = np.zeros(cavity.shape[:2], bool), segmentation.grid.centres()

    def brightness(tissue: Floats, phase: int, z: int) -> float:
        weights = tissue[phase, z] + 1e-9
        image = sample(sequence[phase].values, grid_of(sequence), centres[z])
        return float(np.average(image, weights=weights))

    for phase, n in np.argwhere(widens):
        blood, wall = (brightness(tissue, phase, slices[0]) for tissue in (cavity, muscle))
        inside = brightness(cavity, phase, slices[n + 1])
        is_cap[phase, slices[n + 1 :]] |= abs(inside - wall) < abs(inside - blood)
    if not is_cap.any():
        return segmentation
    logits, labels = segmentation.logits.copy(), list(segmentation.network.label_values)
    inner, outer = (logits[:, labels.index(label)] for label in (CAVITY, MYOCARDIUM))
    outer[is_cap] = np.logaddexp(outer[is_cap], inner[is_cap])
    inner[is_cap] -= _SUPPRESSED
    return replace(segmentation, logits=logits)


def taper(segmentation: Segmentation, slices: Array) -> float:
    """By what share both ventricles together widen from the first of ``slices`` to the last."""
    if len(slices) < 3:
        return 0.0
    areas = segmentation.areas(CAVITY, MYOCARDIUM, RIGHT_VENTRICLE).max(axis=0)[slices]
    return float(np.polyfit(np.linspace(0, 1, len(areas)), np.sqrt(areas / areas.max()), 1)[0])


def right_ventricle_turn(stack: VentricleSlices, phase: int) -> float:
    """The degrees by which the right ventricle turns about the left one, from apex to base.

    Its outflow tract rises anteriorly and its apex lies on the diaphragm, so the turn is positive,
    counter-clockwise about the direction of the base, unless the coordinates are mirrored.
    """
    segmentation = stack.segmentation
    left, right = (
        segmentation.probability(*labels)[phase] > 0.5
        for labels in ((CAVITY, MYOCARDIUM), (RIGHT_VENTRICLE,))
    )
    has_cavity = (segmentation.probability(CAVITY)[phase] > 0.5).any(axis=(1, 2))
    slices = np.flatnonzero(has_cavity & right.any(axis=(1, 2)))
    if len(slices) < _FEWEST_TO_TURN:
        return 0.0
    offsets = [
        np.argwhere(right[z]).mean(axis=0) - np.argwhere(left[z]).mean(axis=0) for z in slices
    ]
    directions, areas = np.array(offsets) @ [1j, 1], right[slices].sum(axis=(1, 2))
    degrees = np.angle(directions / (areas @ directions), deg=True)
    # The turn along z is the same whichever end the base is at, as both its signs change.
    turn = np.polyfit(slices / np.ptp(slices), degrees, 1, w=np.sqrt(areas))[0]
    return float(turn * np.sign(np.linalg.det(segmentation.grid.affine)))


def _chosen(choices: SliceChoices, basal: Array, phases: int) -> Array:
    """``(phase, basal slice)``: 1 where the user counts it in, -1 where out, and else 0."""
    chosen = np.zeros((phases, len(basal)), int)
    for (z, phase), is_in in sorted(choices.items(), key=lambda one: one[0][1] is not None):
        if z not in basal:
            raise InputError("`slices` names a slice that is not in the ventricle's basal half.")
        chosen[slice(None) if phase is None else phase, basal == z] = 1 if is_in else -1
    return chosen


def _basal_slices(votes: Floats, sizes: Floats, chosen: Array) -> Array:
    """Whether each ``(phase, basal slice)`` is ventricle. ``votes`` are positive in favour.

    A slice counts while the cavity is above some size, and only if the slice below it counts. Each
    slice takes the threshold that meets the user's choices and agrees best with its votes.
    """
    order = np.argsort(-sizes, kind="stable")
    counts = np.arange(len(sizes) + 1)
    shown, most = np.zeros(votes.shape, bool), len(sizes)
    for column in range(votes.shape[1]):
        least = np.max(counts[1:] * (chosen[order, column:] > 0).any(axis=1))
        most = np.min(counts[:-1][chosen[order, column] < 0], initial=most)
        if least > most:
            raise InputError(
                "The `slices` contradict each other. A slice that is in is also in at fuller "
                "phases, and so are those between it and the apex."
            )
        agreement = np.append(0, np.cumsum(votes[order, column]))
        most = int(least + agreement[least : most + 1].argmax())
        shown[order[:most], column] = True
    return shown
