"""Label the slices under the registered atlas, from EM's mixture or from the network's reading."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.mr.segmentation.atlas import GRID
from cardiotrack.mr.segmentation.mixture import fit_mixture
from cardiotrack.mr.segmentation.propagation import STAGES, Warp, priors_at, propagate
from cardiotrack.mr.segmentation.reading import Reading
from cardiotrack.mr.segmentation.tissues import CAVITY, MYOCARDIUM

_EVERY = 2
_NETWORK_WEIGHT = 1 / 12
_INTENSITY_WEIGHT = 1 / 80  # Lung and liver pass for muscle, and would draw the wall out.
_NETWORK_FLOOR = 0.01
_ATLAS_FLOOR = 0.03
_ATLAS_POWER = 0.5
"""The network has already seen the shape in each slice, so the atlas counts less beside it."""


@dataclass(frozen=True, eq=False)
class Labelling:
    warp: Warp
    shifts: list[Floats]
    """For each reading, ``(z, 3)``: the LPS move of each slice that undoes its breath-hold."""
    priors: list[Reading]
    """The registered atlas on each reading's windows."""
    posteriors: list[Reading]


def label_under_atlas(
    readings: Sequence[Reading],
    tissues: Floats,
    start: Warp,
    *,
    refine: bool,
    stages: Sequence[str] = STAGES,
) -> Labelling:
    """Register the atlas to all ``readings``, of which the first may be a short-axis stack.

    With ``refine`` the network's probabilities are the evidence, and otherwise the intensities.
    """
    intensities = [_levelled(reading, tissues, start) for reading in readings]
    sparse = np.s_[:, ::_EVERY, ::_EVERY]
    points = [reading.grid.centres() for reading in readings]
    near = [GRID.contains(start.posed(own[sparse])) for own in points]

    def gathered(arrays: Sequence[Floats]) -> Floats:
        return np.concatenate([own[sparse][kept] for own, kept in zip(arrays, near, strict=True)])

    def evidence(priors: Floats) -> Floats:
        if refine:
            return gathered([reading.tissues for reading in readings]) + _NETWORK_FLOOR
        return fit_mixture(gathered(intensities), priors).likelihoods(gathered(intensities))

    holds = gathered([_breath_holds(reading) for reading in readings])
    weight = _NETWORK_WEIGHT if refine else _INTENSITY_WEIGHT
    warp, moves = propagate(
        tissues, start, gathered(points), holds, evidence, pixel_weight=weight, stages=stages
    )
    shifts = [np.zeros((len(reading.images), 3)) for reading in readings]
    shifts[0][: len(moves)] = moves
    priors = [
        priors_at(tissues, warp.patient_to_atlas(own) + shift[:, np.newaxis, np.newaxis])
        for own, shift in zip(points, shifts, strict=True)
    ]
    if refine:
        joint = [
            (reading.tissues + _NETWORK_FLOOR) * (prior + _ATLAS_FLOOR) ** _ATLAS_POWER
            for reading, prior in zip(readings, priors, strict=True)
        ]
    else:
        mixture = fit_mixture(gathered(intensities), gathered(priors))
        joint = [mixture.likelihoods(i) * p for i, p in zip(intensities, priors, strict=True)]
    shares = [odds / odds.sum(axis=-1, keepdims=True) for odds in joint]
    return Labelling(
        warp,
        [shift @ np.linalg.inv(warp.pose[:3, :3]).T for shift in shifts],
        [reading.with_tissues(own) for reading, own in zip(readings, priors, strict=True)],
        [reading.with_tissues(own) for reading, own in zip(readings, shares, strict=True)],
    )


def _breath_holds(reading: Reading) -> Floats:
    slices = np.indices(reading.images.shape)[0]
    return slices if reading.short_axis and len(slices) > 1 else np.full_like(slices, -1)


def _levelled(reading: Reading, tissues: Floats, start: Warp) -> Floats:
    """The images, each scaled by its ventricle's brightness, which coil and gain make uneven."""
    sparse = np.s_[:, :: 2 * _EVERY, :: 2 * _EVERY]
    priors = priors_at(tissues, start.posed(reading.grid.centres()[sparse]))
    weights = priors[..., CAVITY] + 0.05 * priors[..., MYOCARDIUM]
    totals, masses = (weights * reading.images[sparse]).sum(axis=(1, 2)), weights.sum(axis=(1, 2))
    # Slices that hold little of the cavity lean on the others.
    lean = 0.3 * masses.max() + 1e-9
    levels = (totals + lean * totals.sum() / (masses.sum() + 1e-9)) / (masses + lean)
    return reading.images / (levels[:, np.newaxis, np.newaxis] + 1e-9)
