"""What each network is trained on, and in what shares."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from cardiotrack.anatomy.contour import RIGHT_VENTRICLE
from cardiotrack.segment.region import Region
from cardiotrack.training import phantom_echo
from cardiotrack.training.loop import Mixture
from cardiotrack.training.phantom_mr import mr_phantom
from cardiotrack.training.samples import Sample

_LONG_AXIS = ("4ch", "2ch", "4ch", "2ch", "3ch")


def echo_mixture(rng: Generator, real: Sequence[Sample], count: int) -> Mixture:
    """``count`` is about the number of synthetic images."""
    mr = [mr_phantom(rng, view) for view in ("sax", "4ch") * (1 + count // 100)]
    planes = [s for n in range(1 + count // 120) for s in phantom_echo.simulated_planes(n)]
    mixture = [
        (0.06, planes),
        (0.03, _draw(count / 4, lambda n: phantom_echo.echo_phantom(rng, _LONG_AXIS[n % 5]))),
        (0.03, _draw(count / 4, lambda _: phantom_echo.echo_phantom(rng, "sax"))),
        (0.015, _draw(count / 6, lambda _: phantom_echo.not_cardiac(rng, mr))),
    ]
    if not real:
        return mixture
    order = rng.integers(len(real), size=(2, count + 1))
    return [
        *mixture,
        (0.02, _draw(count / 6, lambda n: phantom_echo.ring_from(rng, real[order[0, n]]))),
        (0.025, _draw(count / 6, lambda n: phantom_echo.rescanned(rng, real[order[1, n]]))),
        (0.82, [sample for sample in real if sample.systole] or real),
    ]


def volume_mixture(rng: Generator, real: Sequence[Sample], count: int) -> Mixture:
    """Nearly half are planes of simulated volumes, as no real volume here has labels.

    A 3-D probe's wide beam spreads the wall into the cavity, which 2-D frames do not teach.
    """
    planes = [s for n in range(max(count // 10, 1)) for s in phantom_echo.simulated_planes(n)]
    return [*echo_mixture(rng, real, count * 2 // 5), (0.8, planes)]


def mr_mixture(rng: Generator, real: Sequence[Sample], count: int) -> Mixture:
    complete = [sample for sample in real if not sample.unlabelled]
    partial = [sample for sample in real if sample.unlabelled]
    # Where a ventricle ends decides much of its volume, and few slices show it.
    has_right = np.array([RIGHT_VENTRICLE in sample.labels for sample in complete], bool)
    is_first = np.diff([(sample.labels > 0).sum() for sample in complete], prepend=0) > 500
    ends = [complete[n] for n in np.flatnonzero(~has_right | is_first)]
    chests = complete or partial
    mixture = [
        (0.38, complete),
        (0.14, ends),
        (0.12, partial),
        (0.28, _draw(0.96 * count, lambda n: mr_phantom(rng, _LONG_AXIS[n % 5], chests))),
        (0.08, _draw(0.3 * count, lambda _: mr_phantom(rng, "sax", chests))),
        (0.02, _draw(0.04 * count, lambda _: mr_phantom(rng, "other"))),
        (0.01, _draw(0.01 * count, lambda _: _white_noise(rng))),
    ]
    return [(share, samples) for share, samples in mixture if samples]


def tagged_mixture(rng: Generator, real: Sequence[Sample], count: int) -> Mixture:
    """Phantoms alone, as no tagged set has labels."""
    views = ("sax",) * 14 + _LONG_AXIS * 2 + ("other",)
    return [(1, _draw(count, lambda n: mr_phantom(rng, views[n % len(views)], tagged=True)))]


def _white_noise(rng: Generator) -> Sample:
    image = rng.integers(256, size=(160, 160), dtype=np.uint8)
    return Sample(image, np.zeros_like(image), Region(80, 80, rng.uniform(30, 160)), "other")


def _draw(count: float, draw: Callable[[int], Sample]) -> list[Sample]:
    return [draw(n) for n in range(1 + int(count))]
