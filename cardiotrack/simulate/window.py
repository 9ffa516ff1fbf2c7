"""What the chest does to the beams: shadow, clutter and noise."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.simulate.heart import Heart
from cardiotrack.simulate.probe import Probe
from cardiotrack.simulate.shape import smoothstep
from cardiotrack.simulate.texture import texture


@dataclass(frozen=True)
class _Quality:
    """Levels in decibels against myocardium."""

    shadow_db: float
    shadow_degrees: float
    """Half the arc of the wall that lies in shadow."""
    near_clutter_db: float
    clutter_reach_mm: float
    haze_db: float
    noise_db: float


_QUALITIES = {
    "good": _Quality(-18, 26, 2, 14, -20, -18),
    "poor": _Quality(-28, 42, 4, 20, -16, -15),
}
WINDOWS = tuple(_QUALITIES)


@dataclass(frozen=True)
class _Shadow:
    """A rib or the lung's edge, which hides the beams that run to one side of the ventricle."""

    heart: Heart
    probe: Probe
    degrees: float
    half_arc: float
    level_db: float

    def transmission(self, points: Points) -> Floats:
        """The share of the echo's amplitude that returns from each point."""
        beam = points - self.probe.origin.astype(np.float32)
        lateral, anterior, depth = np.moveaxis(beam @ self.heart.axes.astype(np.float32), -1, 0)
        off_axis = np.hypot(lateral, anterior) + 1e-6
        turn = np.radians(self.degrees)
        cosine = (lateral * np.cos(turn) + anterior * np.sin(turn)) / off_axis
        apart = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        cover = smoothstep(apart, self.half_arc + 22, self.half_arc - 14)
        cover *= smoothstep(off_axis / depth, 0.04, 0.17)
        cover *= smoothstep(points[..., 2] / self.heart.scale, 10, 32)
        return 10 ** (self.level_db / 20 * cover)


@dataclass(frozen=True, eq=False)
class Window:
    """One patient's acoustic window. Its arrays are in beam space."""

    probe: Probe
    shadow: _Shadow
    transmission: Floats
    clutter: Floats
    noise: Floats
    """Blood and receiver noise at unit power, of which each frame takes another shift."""
    noise_level: Floats
    top_db: float

    def picture(self, echo: Floats, rng: np.random.Generator) -> Array:
        """The frame that the scanner shows for the tissue's echo."""
        noise = np.roll(self.noise, 2 * int(rng.integers(self.noise.size // 2)))
        signal = echo * self.transmission + self.clutter + noise * self.noise_level
        power = signal[..., 0] ** 2 + signal[..., 1] ** 2
        return self.probe.display(power, top_db=self.top_db, range_db=46)

    def dropout(self, points: Points) -> Floats:
        return 1 - self.shadow.transmission(points)


def draw_window(name: str, heart: Heart, probe: Probe, rng: np.random.Generator) -> Window:
    quality = _QUALITIES[name]
    # In a four-chamber plane it is the lateral wall that the lung hides.
    degrees = rng.normal(78 if probe.grid.is_plane else 88, 7)
    arc = quality.shadow_degrees * rng.uniform(0.85, 1.15)
    shadow = _Shadow(heart, probe, degrees, arc, quality.shadow_db * rng.uniform(0.8, 1.2))
    points = probe.to_lps(probe.beams.centres().astype(np.float32))
    depth_mm = np.arange(probe.beams.shape[2], dtype=np.float32) * probe.pulse_mm / heart.scale
    near = 10 ** (quality.near_clutter_db / 20) * np.exp(-depth_mm / quality.clutter_reach_mm)
    clutter_level = np.hypot(near, 10 ** (quality.haze_db / 20))
    clutter_level = clutter_level * np.exp(0.35 * texture(points, 7 * heart.scale, rng))
    # Gain that makes up for attenuation raises the noise with depth.
    noise_level = 10 ** ((quality.noise_db + (depth_mm - 80) / 25) / 20)
    white = rng.standard_normal((2, *probe.beams.shape, 2), np.float32) / np.float32(2**0.5)
    return Window(
        probe,
        shadow,
        transmission=np.repeat(shadow.transmission(points)[..., np.newaxis], 2, -1).astype("f4"),
        # Reverberations are out of focus, so they smear across the beams.
        clutter=probe.blur(white[0], widths=(2.2, 1.0)) * clutter_level[..., np.newaxis],
        noise=probe.blur(white[1]),
        noise_level=np.repeat(noise_level[:, np.newaxis], 2, -1),
        top_db=rng.uniform(12, 15),
    )
