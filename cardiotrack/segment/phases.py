"""The anatomy in every phase of a sequence, as a network sees it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import dask
import numpy as np
import xarray as xr
from scipy.ndimage import convolve1d
from scipy.special import softmax

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.contour import CAVITY, MYOCARDIUM
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.parallel import map_tasks
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of
from cardiotrack.result.borders import Borders
from cardiotrack.segment.network import Network, find_region, predict_in_region
from cardiotrack.segment.region import Region
from cardiotrack.segment.tracing import trace_borders

REFERENCE = "reference"
"""Among a case's segmentations, the name of that of the sequence which all outputs follow."""

_REGION_PHASES = 6
"""So many phases, spread over the sequence, place the region that all share."""
_FEWEST_TO_FILTER = 12
_MOST_DAMPING = 0.01
"""Of the cavity's swing, which is a third of an EF point."""


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """A network's prediction for each phase and slice, on its own square around the heart.

    Structures are named by their values in a mask: ``CAVITY``, ``MYOCARDIUM`` and so on.
    """

    network: Network
    grid: Grid
    """The square. Its slices are those of the sequence."""
    logits: Floats
    """``(phase, class, z, y, x)``. They are smooth, so borders are read between their pixels."""
    view_probabilities: Floats
    """``(phase, z, view)``, in the order of ``network.views``."""
    sequence: xr.DataArray | None = field(default=None, kw_only=True)
    """The images, where the network read them slice by slice."""

    def __repr__(self) -> str:
        return f"<Segmentation: {self.view}, {len(self.logits)} phases>"

    @property
    def views(self) -> dict[str, float]:
        """Each view's probability, averaged over the images."""
        mean = self.view_probabilities.mean(axis=(0, 1))
        return dict(zip(self.network.views, mean.tolist(), strict=True))

    @property
    def view(self) -> str:
        return max(self.views, key=self.views.__getitem__)

    @cached_property
    def certainty(self) -> float:
        """The lesser Dice that cavity and wall expect against their own probabilities."""
        # The constant keeps a few confident pixels from passing for a ventricle.
        few = 10 * self.logits[:, 0, :, 0, 0].size
        both = (self.probability(label) for label in (CAVITY, MYOCARDIUM))
        return min(float((one**2).sum() / (one.sum() + few)) for one in both)

    @property
    def is_long_axis(self) -> bool:
        return self.view in VIEW_DEGREES

    @cached_property
    def _probabilities(self) -> Floats:
        shares = np.empty_like(self.logits)

        def fill(phase: int) -> None:  # One phase stays in the processor's cache.
            shares[phase] = softmax(self.logits[phase], axis=0)

        map_tasks(fill, range(len(shares)))
        return shares

    def probability(self, *labels: int) -> Floats:
        """``(phase, z, y, x)``: that a pixel belongs to any of these structures."""
        total = np.zeros_like(self.logits[:, 0])
        for own in np.flatnonzero(np.isin(self.network.label_values, labels)):
            total += self._probabilities[:, own]
        return total

    def areas(self, *labels: int) -> Floats:
        """``(phase, z)`` expected areas in mm²."""
        return self.probability(*labels).sum(axis=(2, 3)) * self.grid.spacing[:2].prod()

    def uncertainty(self, label: int) -> Floats:
        """By phase, the pixels' summed variance of belonging to a structure, over its size."""
        share = self.probability(label)
        return (share * (1 - share)).sum(axis=(1, 2, 3)) / (share.sum(axis=(1, 2, 3)) + 1)

    def uncertainties(self, base: Floats | float = 0.0) -> dict[str, tuple[str, Floats]]:
        """A result's evidence for intervals. ``base`` is a stack's ``basal_uncertainty``."""
        return {
            name: ("phase", np.hypot(self.uncertainty(label), base))
            for name, label in (("size_uncertainty", CAVITY), ("wall_uncertainty", MYOCARDIUM))
        }

    def logits_at(self, points: Points, phase: int) -> Floats:
        """``(class, ...)`` at LPS points. Outside the square all are 0, so argmax is background."""
        return sample(self.logits[phase], self.grid, points, outside=0)

    def labels_on(self, grid: Grid, phase: int) -> Array:
        """A ``(z, y, x)`` mask on any grid that lies in these slices, such as the sequence's."""
        labels = np.zeros(grid.shape, np.uint8)
        box = grid.box_around(self.grid.corners(), 0)
        likeliest = self.logits_at(grid.crop(box).centres(), phase).argmax(axis=0)
        labels[box["z"], box["y"], box["x"]] = self.network.label_values[likeliest]
        return labels

    def borders(
        self,
        phases: Array | None = None,
        slice_weights: Array | None = None,
        *,
        hinges: bool = True,
    ) -> Borders:
        """The ventricle's borders in LPS mm, for ``follow_borders``.

        ``phases`` says which of these phases matches each of the result's. ``slice_weights``,
        shaped ``(phase, z)`` like the result's phases, scales each slice's weight. Only a
        long-axis view has ``hinges``.
        """
        chosen = slice(None) if phases is None else phases
        cavity, wall = (self.probability(label)[chosen] for label in (CAVITY, MYOCARDIUM))
        shares = np.ones(cavity.shape[:2]) if slice_weights is None else slice_weights
        return trace_borders(
            cavity, wall, self.grid, shares, has_valve=hinges and self.is_long_axis
        )


def segment_phases(
    sequence: xr.DataArray,
    network: Network,
    *,
    flips: bool = False,
    widen: float = 1.0,
    region: Region | None = None,
) -> Segmentation:
    """Segment every slice of every phase, a dask task a phase.

    ``flips`` averages each prediction with a mirror image's: that of the neighbouring phases where
    the heart moves little between them, or else its own, for twice the time. ``widen`` is a factor
    on the side of the square around the heart, which is ``region`` or else searched for.
    """
    grid = grid_of(sequence)
    aspect = float(grid.spacing[1] / grid.spacing[0])
    some = np.unique(np.linspace(0, len(sequence) - 1, _REGION_PHASES).round().astype(int))
    region = region or find_region(
        network, _in_fixed_order(sequence[some].values), pixel_aspect=aspect
    )
    region = replace(region, side=widen * region.side)

    def predict(mirrored: Array) -> list[Floats]:
        def part(phases: Array) -> tuple[Floats, Floats]:
            frames = sequence.data[list(phases)].compute(scheduler=dask.get)
            logits, views = predict_in_region(
                network, frames, region, pixel_aspect=aspect, mirrored=mirrored[phases]
            )
            return np.ascontiguousarray(logits.swapaxes(1, 2)), views

        # A task locates the square's pixels once, so each takes some tens of images.
        tasks = min(len(sequence), max(2, len(sequence) * grid.shape[0] // 48))
        parts = map_tasks(part, np.array_split(np.arange(len(sequence)), tasks))
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    mirrored = flips & (np.arange(len(sequence))[:, np.newaxis] % 2 == 1)
    logits, views = predict(mirrored)
    if flips and _moves_slowly(logits):
        logits = _without_alternation(logits)
    elif flips:
        other_logits, other_views = predict(~mirrored)
        logits, views = (logits + other_logits) / 2, (views + other_views) / 2
    square = _grid_of_region(region, grid, logits.shape[-1], aspect)
    return Segmentation(network, square, logits, views, sequence=sequence)


def _without_alternation(values: Floats) -> Floats:
    """A maximally flat low-pass filter along the phases. Odd and even ones get equal weight."""
    return convolve1d(values, np.array([-1, 4, 10, 4, -1]) / 16, axis=0, mode="mirror")


def _moves_slowly(logits: Floats) -> bool:
    """Whether ``_without_alternation`` would leave the swing of the cavity's area as it is."""
    if len(logits) < _FEWEST_TO_FILTER:
        return False
    is_cavity = logits[:, CAVITY] == logits.max(axis=1)
    once = _without_alternation(is_cavity.sum(axis=(1, 2, 3), dtype=float))
    return bool(_without_alternation(once).std() > (1 - _MOST_DAMPING) * once.std())


def _in_fixed_order(images: Array) -> Array:
    """The darker end's slices first, so that the region does not depend on how they were stored."""
    return images[:, ::-1] if images[:, 0].mean() > images[:, -1].mean() else images


def _grid_of_region(region: Region, grid: Grid, size: int, aspect: float) -> Grid:
    first, right, down = (np.array([[0, 0], [0, 1], [1, 0]]) + 0.5) / size - 0.5
    rows_columns = region.to_image(np.array([first, right, down])) / (aspect, 1)
    origin, along_x, along_y = grid.to_lps(np.column_stack([rows_columns[:, ::-1], np.zeros(3)]))
    steps = np.column_stack([along_x - origin, along_y - origin, grid.affine[:3, 2]])
    return Grid.from_axes((grid.shape[0], size, size), steps, origin)
