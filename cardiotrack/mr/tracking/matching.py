"""Compare all of a study's images with ED at one level of detail (paper, equation 4)."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.image.filters import blur
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.mr.tracking.images import TrackedImage
from cardiotrack.mr.tracking.settings import Settings
from cardiotrack.registration.correlation import Correlation, Samples, choose_samples

_FLOOR = 0.02  # The variance of noise, where blood and muscle differ by 1.
_BLUR, _STEP = 0.1, 0.27  # Shares of the level's control point spacing.
_TAG_BLUR_MM, _TAG_STEP_MM = 0.6, 2.0  # Any more would wash out the tags, or alias them.
_TAG_PATCH = 0.5  # Tags fade unevenly, and every patch holds some.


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


def _shares(images: list[TrackedImage], settings: Settings) -> list[float]:
    """Each image's factor, so that its part in the cost follows the area of its weights."""
    areas = np.array([image.grid.spacing[:2].prod() for image in images])
    totals = areas * [image.weights.sum() for image in images]
    tagged = np.array([image.tagged for image in images])
    of_kind = np.where(tagged, totals[tagged].sum() / settings.tag_weight, totals[~tagged].sum())
    return list(areas / of_kind)


def comparisons_at(
    images: list[TrackedImage], lattice: Grid, coarseness: int, *, scale: float, settings: Settings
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
