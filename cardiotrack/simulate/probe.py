"""A phased-array probe: its beams, how scatterers answer them, and the picture that it shows.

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
        """Compress echo power to grey levels and convert the scan to the picture's voxels."""
        decibels = 10 * np.log10(power + np.float32(1e-12))
        grey = 254 * np.clip(1 + (decibels - top_db) / range_db, 0, 1) ** 1.5 + 1
        # Scanners smooth along the beam before they sample it at the voxels' size.
        along = 0.35 * self.grid.spacing.max() / self.pulse_mm
        inside, polar = self._sector
        frame = np.zeros(self.grid.shape, np.uint8)
        frame[inside] = sample(gaussian_filter(grey, (0, 0, along), truncate=2), self.beams, polar)
        return frame
