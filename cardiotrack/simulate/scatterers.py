"""The point scatterers that stand for tissue in simulated echo."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.simulate.probe import Probe
from cardiotrack.simulate.shape import lengths, smoothstep
from cardiotrack.simulate.texture import texture
from cardiotrack.simulate.tissue import BLOOD, Anatomy, Layers, Tissue, paint

_PER_SAMPLE = 0.35  # About three in each resolution cell.
_RENEWAL = 0.35  # The share of a scatterer's echo power that changes as the fibres contract.

# Amplitudes relative to myocardium. Blood moves too fast to keep a pattern, so is drawn as noise.
_BACKSCATTER = dict.fromkeys(Tissue, 1.0) | dict.fromkeys(BLOOD, 0.0)
_BACKSCATTER |= {Tissue.FAT: 1.3, Tissue.AORTIC_WALL: 2.0, Tissue.ATRIAL_WALL: 1.6}


@dataclass(frozen=True, eq=False)
class Scatterers:
    anatomy: Anatomy
    probe: Probe
    still_echo: Floats
    """The signal of the chest and all else that does not move."""
    points: Points
    mobility: Floats
    """The share of the heart's motion that each point follows: 1 within the pericardium."""
    amplitudes: Floats
    """Two independent draws, between which the amplitude drifts as the wall contracts."""
    near_valve: Array
    """The indices of the points in blood that show only while a leaflet passes through them."""

    def echo(self, time: float) -> Floats:
        """The signal at a share of the cycle."""
        heart = self.anatomy.heart
        moved = self.points + self.mobility * (heart.move(self.points, time) - self.points)
        renewed = _RENEWAL**0.5 * heart.motion.rhythm.contraction(time)
        amplitudes = (1 - renewed**2) ** 0.5 * self.amplitudes[0] + renewed * self.amplitudes[1]
        leaflets = self.anatomy.leaflets(self.points[self.near_valve], time)
        amplitudes[self.near_valve] *= np.exp(-((leaflets / 1.1) ** 2))
        return self.probe.blur(self.still_echo + self.probe.echo(moved, amplitudes))


def scatter_tissue(anatomy: Anatomy, probe: Probe, rng: np.random.Generator) -> Scatterers:
    """Fill the sector, and a margin from which tissue may move into it."""
    heart = anatomy.heart
    points = _fill(probe, rng)
    layers = anatomy.layers(points)
    strength = _backscatter(points, layers, anatomy, probe, rng)
    swept = np.min([anatomy.leaflets(points, time) for time in _valve_times(anatomy)], axis=0) < 4
    near_valve = swept & (strength == 0)
    strength[near_valve] = 2.6
    amplitudes = strength * rng.standard_normal((2, len(points)), np.float32) / _PER_SAMPLE**0.5
    mobility = smoothstep(layers[Tissue.FAT], 14, 1) * smoothstep(points[:, 2] / heart.scale, 1, 8)
    mobility[layers[Tissue.MYOCARDIUM] < 1] = 1
    still, moving = mobility == 0, (mobility > 0) & (strength > 0)
    return Scatterers(
        anatomy,
        probe,
        still_echo=probe.echo(points[still], amplitudes[0, still]),
        points=points[moving],
        mobility=mobility[moving, np.newaxis],
        amplitudes=amplitudes[:, moving],
        near_valve=np.flatnonzero(near_valve[moving]),
    )


def _valve_times(anatomy: Anatomy) -> Floats:
    """Times at which the valve is shut, half open and open."""
    return anatomy.heart.end_systole + np.array([0.0, 0.085, 0.13])


def _fill(probe: Probe, rng: np.random.Generator) -> Points:
    """Equally many points in every resolution cell, in the beams' order, which suits the cache."""
    margins = np.array([0, 0.06, 0.1 if probe.grid.is_plane else 0.06]) / probe.beams.spacing
    ranges, azimuths, elevations = counts = (probe.beams.size + 2 * np.ceil(margins)).astype(int)
    cells = np.flatnonzero(rng.random(counts.prod(), np.float32) < _PER_SAMPLE)
    index = np.column_stack(np.unravel_index(cells, (elevations, azimuths, ranges))[::-1])
    polar = probe.beams.to_lps(index + rng.random(index.shape) - 0.5 - np.ceil(margins))
    return probe.to_lps(polar.astype(np.float32))


def _backscatter(
    points: Points, layers: Layers, anatomy: Anatomy, probe: Probe, rng: np.random.Generator
) -> Floats:
    heart = anatomy.heart
    beam = (points - probe.origin.astype(np.float32)).T
    normal = heart.axes.astype(np.float32) @ (
        heart.lps_to_unit(points) / np.array(heart.shape.radii_mm, np.float32)[:, np.newaxis]
    )
    # A wall that faces the beam reflects more than one that runs along it.
    facing = (np.sum(beam * normal, axis=0) / (lengths(beam) * lengths(normal))) ** 2
    endo, pericardium = layers[Tissue.CAVITY], layers[Tissue.FAT]
    muscle = 0.8 + 0.4 * facing + (0.5 + facing) * np.exp(-((endo / 1.2) ** 2))
    trabeculae = texture(points, 1.2 * heart.scale, rng) + endo / 1.5 > 0.6
    values = _BACKSCATTER | {Tissue.MYOCARDIUM: muscle}
    in_lower_cavity = heart.lps_to_unit(points)[2] < 0.1
    values |= {Tissue.CAVITY: np.float32(0.55) * trabeculae * in_lower_cavity}
    chest = 0.45 + 1.1 * smoothstep(points[:, 2] / heart.scale, 16, 4)
    surroundings = chest * np.exp(0.4 * texture(points, 5 * heart.scale, rng))
    strength = paint(layers, values, surroundings, edge=0.3)
    strength += (1.5 + 2.5 * facing) * np.exp(-((pericardium / 1.3) ** 2)) * (pericardium > -3)
    # Fibre bundles and collagen make some spots lastingly brighter than others.
    return strength * np.exp(0.4 * texture(points, 1.3 * heart.scale, rng))
