"""Echo image formation: a phased-array probe, point scatterers, and the chest's acoustic window.

Echoes are complex baseband signals in *beam space*, shaped ``(elevation, azimuth, range)`` and
sampled once per standard deviation of the point-spread function. A scatterer's phase follows its
range, so speckle moves with the tissue and decorrelates where the tissue strains or turns.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit
from scipy.ndimage import gaussian_filter

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.simulate.heart import Heart, choose
from cardiotrack.simulate.shape import lengths, smoothstep
from cardiotrack.simulate.tissue import BLOOD, HeartAnatomy, Layers, TissueType, paint, texture


@njit(nogil=True, cache=True, fastmath=True)
def _deposit(signal: Floats, index: Floats, amplitudes: Floats, phases: Floats) -> None:
    """Add each scatterer's echo to the eight samples around it, real and imaginary parts last."""
    for n in range(len(amplitudes)):
        x, y, z = index[n, 0], index[n, 1], index[n, 2]
        i, j, k = int(np.floor(x)), int(np.floor(y)), int(np.floor(z))
        if min(i, j) < 0 or i + 1 >= signal.shape[2] or j + 1 >= signal.shape[1]:
            continue
        real, imaginary = amplitudes[n] * np.cos(phases[n]), amplitudes[n] * np.sin(phases[n])
        for c in range(max(k, 0), min(k + 2, signal.shape[0])):
            for b in range(j, j + 2):
                for a in range(i, i + 2):
                    weight = (1 - abs(z - c)) * (1 - abs(y - b)) * (1 - abs(x - a))
                    signal[c, b, a, 0] += weight * real
                    signal[c, b, a, 1] += weight * imaginary


@dataclass(frozen=True, eq=False)
class Probe:
    """Beams fan out from ``origin``, which lies behind the probe's face, about the z axis."""

    grid: Grid
    """The voxels of the picture."""
    origin: Points
    face_mm: float
    """The range of the probe's face."""
    depth_mm: float
    half_angles: tuple[float, float]
    """Half the sector's opening in azimuth and elevation, in radians. A plane has no elevation."""
    beam_width: float
    """The standard deviation of a beam, in radians."""
    pulse_mm: float
    """The standard deviation of the pulse."""
    wavelength_mm: float

    @cached_property
    def beams(self) -> Grid:
        """Beam space, whose x, y and z are range, azimuth and elevation."""
        azimuths, elevations = (2 * round(half / self.beam_width) + 1 for half in self.half_angles)
        shape = (elevations, azimuths, round(self.depth_mm / self.pulse_mm))
        # A plane's beams are focused in elevation only by a lens, and so are thicker.
        elevation_width = self.beam_width * (2.5 if self.grid.is_plane else 1.0)
        steps = np.array([self.pulse_mm, self.beam_width, elevation_width])
        first = np.array([self.face_mm, 0, 0]) - steps * [0, azimuths // 2, elevations // 2]
        return Grid.from_axes(shape, np.diag(steps), first)

    def to_polar(self, points: Points) -> Floats:
        """Range, azimuth and elevation of ``(..., 3)`` LPS points."""
        x, y, z = np.moveaxis(points - self.origin.astype(points.dtype), -1, 0)
        return np.stack([np.sqrt(x * x + y * y + z * z), np.arctan2(x, z), np.arctan2(y, z)], -1)

    def to_lps(self, polar: Floats) -> Points:
        x, y = np.tan(polar[..., 1]), np.tan(polar[..., 2])
        z = polar[..., 0] / np.sqrt(1 + x * x + y * y)
        return np.stack([x * z, y * z, z], -1) + self.origin.astype(polar.dtype)

    def echo(self, points: Points, amplitudes: Floats) -> Floats:
        """The signal of scatterers, before the beams' and the pulse's blur."""
        polar = self.to_polar(points)
        index = (polar - self.beams.affine[:3, 3].astype(np.float32)) / np.float32(
            self.beams.spacing
        )
        signal = np.zeros((*self.beams.shape, 2), np.float32)
        _deposit(
            signal, index, amplitudes, polar[:, 0] * np.float32(4 * np.pi / self.wavelength_mm)
        )
        return signal

    def blur(self, signal: Floats, *, widths: tuple[float, float] = (0.9, 0.9)) -> Floats:
        """Apply the point-spread function, ``widths`` across and along the beam, keeping power."""
        across, along = widths
        sigmas = (0 if self.grid.is_plane else across, across, along, 0)
        gain = np.prod([np.sqrt(2 * np.sqrt(np.pi) * sigma) for sigma in sigmas if sigma])
        return gaussian_filter(signal, sigmas, truncate=2.5) * np.float32(gain)

    @cached_property
    def _sector(self) -> tuple[Array, Floats]:
        """Which voxels lie in the sector, and where in beam space."""
        polar = self.to_polar(self.grid.centres().astype(np.float32))
        inside = self.beams.contains(polar)
        return inside, polar[inside]

    def display(self, power: Floats, *, top_db: float, range_db: float) -> Array:
        """Log-compress echo power to grey levels, and scan-convert it to the image's voxels."""
        decibels = 10 * np.log10(power + np.float32(1e-12))
        grey = 254 * np.clip(1 + (decibels - top_db) / range_db, 0, 1) ** 1.5 + 1
        # Scanners smooth along the beam before they sample it at the voxels' size.
        along = 0.35 * self.grid.spacing.max() / self.pulse_mm
        inside, polar = self._sector
        frame = np.zeros(self.grid.shape, np.uint8)
        frame[inside] = sample(gaussian_filter(grey, (0, 0, along), truncate=2), self.beams, polar)
        return frame


_PER_SAMPLE = 0.35  # About three in each resolution cell.
_RENEWAL = 0.35  # The share of a scatterer's echo power that changes as the fibres contract.

# Amplitudes relative to myocardium. Blood moves too fast to keep a pattern, so is drawn as noise.
_BACKSCATTER = dict.fromkeys(TissueType, 1.0) | dict.fromkeys(BLOOD, 0.0)
_BACKSCATTER |= {TissueType.FAT: 1.3, TissueType.AORTIC_WALL: 2.0, TissueType.ATRIAL_WALL: 1.6}


class Scatterers:
    """Point scatterers that fill the sector, and a margin from which tissue may move into it."""

    def __init__(self, anatomy: HeartAnatomy, probe: Probe, rng: np.random.Generator) -> None:
        self._anatomy, self._probe, heart = anatomy, probe, anatomy.heart
        points = _fill(probe, rng)
        layers = anatomy.layers(points)
        strength = _backscatter(points, layers, anatomy, probe, rng)
        # Blood that a leaflet sweeps, from shut to open, shows only while the leaflet passes.
        valve_times = heart.end_systole + np.array([0.0, 0.085, 0.13])
        swept = np.min([anatomy.leaflets(points, time) for time in valve_times], axis=0) < 4
        near_valve = swept & (strength == 0)
        strength[near_valve] = 2.6
        # Two independent draws, between which the amplitude drifts as the wall contracts.
        draws = strength * rng.standard_normal((2, len(points)), np.float32) / _PER_SAMPLE**0.5
        # The share of the heart's motion that each point follows: 1 within the pericardium.
        below_skin = smoothstep(points[:, 2] / heart.scale, 1, 8)
        mobility = smoothstep(layers[TissueType.FAT], 14, 1) * below_skin
        mobility[layers[TissueType.MYOCARDIUM] < 1] = 1
        still, moving = mobility == 0, (mobility > 0) & (strength > 0)
        self._still_echo = probe.echo(points[still], draws[0, still])
        self._points, self._mobility = points[moving], mobility[moving, np.newaxis]
        self._draws, self._near_valve = draws[:, moving], np.flatnonzero(near_valve[moving])

    def echo(self, time: float) -> Floats:
        """The signal at a fraction of the cycle."""
        heart, points = self._anatomy.heart, self._points
        moved = points + self._mobility * (heart.move(points, time) - points)
        renewed = _RENEWAL**0.5 * heart.motion.rhythm.contraction(time)
        amplitudes = (1 - renewed**2) ** 0.5 * self._draws[0] + renewed * self._draws[1]
        leaflets = self._anatomy.leaflets(points[self._near_valve], time)
        amplitudes[self._near_valve] *= np.exp(-((leaflets / 1.1) ** 2))
        return self._probe.blur(self._still_echo + self._probe.echo(moved, amplitudes))


def _fill(probe: Probe, rng: np.random.Generator) -> Points:
    """Equally many points in every resolution cell, in the beams' order, which suits the cache."""
    margins = np.array([0, 0.06, 0.1 if probe.grid.is_plane else 0.06]) / probe.beams.spacing
    ranges, azimuths, elevations = counts = (probe.beams.size + 2 * np.ceil(margins)).astype(int)
    cells = np.flatnonzero(rng.random(counts.prod(), np.float32) < _PER_SAMPLE)
    index = np.column_stack(np.unravel_index(cells, (elevations, azimuths, ranges))[::-1])
    polar = probe.beams.to_lps(index + rng.random(index.shape) - 0.5 - np.ceil(margins))
    return probe.to_lps(polar.astype(np.float32))


def _backscatter(
    points: Points, layers: Layers, anatomy: HeartAnatomy, probe: Probe, rng: np.random.Generator
) -> Floats:
    """Each point's echo amplitude, relative to myocardium."""
    heart = anatomy.heart
    beam = (points - probe.origin.astype(np.float32)).T
    unit, radii = heart.lps_to_unit(points), np.array(heart.shape.radii_mm, np.float32)
    normal = heart.axes.astype(np.float32) @ (unit / radii[:, np.newaxis])
    # A wall that faces the beam reflects more than one that runs along it.
    facing = (np.sum(beam * normal, axis=0) / (lengths(beam) * lengths(normal))) ** 2
    endo, pericardium = layers[TissueType.CAVITY], layers[TissueType.FAT]
    muscle = 0.8 + 0.4 * facing + (0.5 + facing) * np.exp(-((endo / 1.2) ** 2))
    trabeculae = texture(points, 1.2 * heart.scale, rng) + endo / 1.5 > 0.6
    in_cavity = np.float32(0.55) * trabeculae * (unit[2] < 0.1)
    values = _BACKSCATTER | {TissueType.MYOCARDIUM: muscle, TissueType.CAVITY: in_cavity}
    chest = 0.45 + 1.1 * smoothstep(points[:, 2] / heart.scale, 16, 4)
    surroundings = chest * np.exp(0.4 * texture(points, 5 * heart.scale, rng))
    strength = paint(layers, values, surroundings, edge=0.3)
    strength += (1.5 + 2.5 * facing) * np.exp(-((pericardium / 1.3) ** 2)) * (pericardium > -3)
    # Fibre bundles and collagen make some spots lastingly brighter than others.
    return strength * np.exp(0.4 * texture(points, 1.3 * heart.scale, rng))


@dataclass(frozen=True)
class _WindowLevels:
    """Levels in decibels against myocardium."""

    shadow_db: float
    shadow_degrees: float
    """Half the arc of the wall that lies in shadow."""
    near_clutter_db: float
    clutter_reach_mm: float
    haze_db: float
    noise_db: float


_WINDOWS = {
    "good": _WindowLevels(-18, 26, 2, 14, -20, -18),
    "poor": _WindowLevels(-28, 42, 4, 20, -16, -15),
}


class AcousticWindow:
    """What one patient's chest adds in beam space: a shadow, still clutter and noise."""

    def __init__(self, name: str, heart: Heart, probe: Probe, rng: np.random.Generator) -> None:
        levels, self._heart, self._probe = choose("window", name, _WINDOWS), heart, probe
        # A rib or the lung's edge hides the anterior wall, or in a four-chamber plane the lateral.
        self._shadow_degrees = rng.normal(78 if probe.grid.is_plane else 88, 7)
        self._shadow_half_arc = levels.shadow_degrees * rng.uniform(0.85, 1.15)
        self._shadow_db = levels.shadow_db * rng.uniform(0.8, 1.2)
        points = probe.to_lps(probe.beams.centres().astype(np.float32))
        self._shadow = np.repeat(self.transmission(points)[..., np.newaxis], 2, -1).astype("f4")

        depth_mm = np.arange(probe.beams.shape[2], dtype=np.float32) * probe.pulse_mm / heart.scale
        near = 10 ** (levels.near_clutter_db / 20) * np.exp(-depth_mm / levels.clutter_reach_mm)
        clutter_level = np.hypot(near, 10 ** (levels.haze_db / 20))
        clutter_level = clutter_level * np.exp(0.35 * texture(points, 7 * heart.scale, rng))
        white = rng.standard_normal((2, *probe.beams.shape, 2), np.float32) / np.float32(2**0.5)
        # Reverberations are out of focus, so they smear across the beams.
        self._clutter = probe.blur(white[0], widths=(2.2, 1.0)) * clutter_level[..., np.newaxis]
        # Blood and receiver noise. Time-gain compensation raises it with depth.
        self._noise = probe.blur(white[1])
        noise_level = 10 ** ((levels.noise_db + (depth_mm - 80) / 25) / 20)
        self._noise_level = np.repeat(noise_level[:, np.newaxis], 2, -1)
        self._top_db = rng.uniform(12, 15)

    def transmission(self, points: Points) -> Floats:
        """The share of the echo's amplitude that returns from each point through the shadow."""
        heart, beam = self._heart, points - self._probe.origin.astype(np.float32)
        lateral, anterior, depth = np.moveaxis(beam @ heart.axes.astype(np.float32), -1, 0)
        off_axis = np.hypot(lateral, anterior) + 1e-6
        turn = np.radians(self._shadow_degrees)
        cosine = (lateral * np.cos(turn) + anterior * np.sin(turn)) / off_axis
        apart = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        cover = smoothstep(apart, self._shadow_half_arc + 22, self._shadow_half_arc - 14)
        cover *= smoothstep(off_axis / depth, 0.04, 0.17)
        cover *= smoothstep(points[..., 2] / heart.scale, 10, 32)
        return 10 ** (self._shadow_db / 20 * cover)

    def picture(self, echo: Floats, rng: np.random.Generator) -> Array:
        """The B-mode frame for the tissue's echo. Each takes another shift of the same noise."""
        noise = np.roll(self._noise, 2 * int(rng.integers(self._noise.size // 2)))
        signal = echo * self._shadow + self._clutter + noise * self._noise_level
        power = signal[..., 0] ** 2 + signal[..., 1] ** 2
        return self._probe.display(power, top_db=self._top_db, range_db=46)
