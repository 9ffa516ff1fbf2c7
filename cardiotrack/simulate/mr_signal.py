"""The MR signal of a moving heart within a still chest, and the images of one slice of it."""

import numpy as np
from scipy.ndimage import gaussian_filter

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.simulate.shape import smoothstep
from cardiotrack.simulate.tissue import (
    BLOOD,
    HeartAnatomy,
    TissueType,
    capsule,
    ellipsoid,
    paint,
    texture,
)

_SWEPT_MM = 10.0  # How far beyond its place at ED the heart's outline can go.


class MrPhantom:
    """The heart's tissue at ED, on voxels of ``step_mm``, and the chest around it."""

    def __init__(self, anatomy: HeartAnatomy, step_mm: float, rng: np.random.Generator) -> None:
        self.anatomy = anatomy
        # Signal in balanced steady-state cine, with blood at 1.
        self._muscle, self._fat, self._liver = rng.uniform(
            (0.2, 0.55, 0.28), (0.36, 1.15, 0.5)
        ).tolist()
        self._leaflet = rng.uniform(0.15, 0.55)  # The share of a pixel's signal that it takes away.
        self._trabeculae_mm = rng.uniform(1.2, 3.2)
        self._edge = 1.2 * step_mm
        self._chest_seed = int(rng.integers(2**32))
        heart, step = anatomy.heart, step_mm * anatomy.heart.scale
        local = (heart.epi - heart.centre) @ heart.axes
        low = local.min(axis=0) - heart.scale * np.array([58, 26, 16])
        high = local.max(axis=0) + heart.scale * np.array([22, 44, 84])
        x, y, z = np.ceil((high - low) / step).astype(int)
        self._grid = Grid.from_axes((z, y, x), step * heart.axes, heart.centre + heart.axes @ low)
        volumes = np.zeros((3, z * y * x), np.float32)
        points = self._grid.centres().reshape(-1, 3).astype(np.float32)
        grain = texture(points, 1.3 * heart.scale, rng)
        lean = 5 * smoothstep(texture(points, 9 * heart.scale, rng), -1, 0.7)
        for start in range(0, len(points), 32768):
            part = slice(start, start + 32768)
            volumes[:, part] = self._tissue(points[part], grain[part], lean[part])
        self._outline, self._solid, self._blood = volumes.reshape(3, z, y, x)

    def _tissue(self, points: Points, grain: Floats, lean: Floats) -> tuple[Floats, Floats, Floats]:
        """The distance to the heart's outline, the signal of solid tissue and the blood's share."""
        layers = self.anatomy.layers(points)
        del layers[TissueType.PAPILLARY]
        height = self.anatomy.heart.lps_to_unit(points)[2]
        reach = self._trabeculae_mm * smoothstep(height, 0.35, -0.5) + 1e-3
        left = smoothstep(grain + layers[TissueType.CAVITY] / reach, -0.2, 1.0) * (reach > 0.1)
        right = smoothstep(grain + layers[TissueType.RIGHT_VENTRICLE] / (2 * reach), -0.5, 0.7)
        blood = dict.fromkeys(TissueType, 0.0) | dict.fromkeys(BLOOD, 1.0)
        meshwork = {TissueType.CAVITY: 1 - 0.7 * left, TissueType.RIGHT_VENTRICLE: 1 - 0.7 * right}
        share = paint(layers, blood | meshwork, 0.0, self._edge)
        # Fat and water cancel where they share a voxel, which outlines fat in black.
        fat = paint(layers, dict.fromkeys(TissueType, 0.0) | {TissueType.FAT: 1.0}, 1.0, self._edge)
        fat *= smoothstep(layers[TissueType.FAT] + lean, self._edge, -self._edge)
        muscle = self._muscle * (1 + 0.05 * grain) * np.maximum(1 - share - fat, 0)
        solid = muscle + self._fat * (1 + 0.12 * grain) * fat - 0.9 * np.minimum(fat, muscle)
        bare = np.min([layers[tissue] for tissue in layers if tissue != TissueType.FAT], axis=0)
        return np.minimum(layers[TissueType.FAT] + lean, bare), solid, share

    def reaches(self, points: Points) -> Array:
        """Whether the heart may cover each point at some time."""
        return sample(self._outline, self._grid, points, outside=np.inf) < _SWEPT_MM

    def heart(
        self, points: Points, ed_points: Points, time: float
    ) -> tuple[Floats, Floats, Floats]:
        """The share of each point that the heart covers, and its solid signal and blood share."""
        cover = np.clip(0.5 - sample(self._outline, self._grid, ed_points) / self._edge, 0, 1)
        solid, blood = (sample(part, self._grid, ed_points) for part in (self._solid, self._blood))
        inside = np.flatnonzero(blood > 0.05)
        papillary = self.anatomy.papillary_muscles(points[inside], time)
        leaflets = self.anatomy.leaflets(ed_points[inside], time)
        filled = blood[inside] * np.maximum(
            np.clip(0.5 - papillary / self._edge, 0, 1),
            self._leaflet * np.exp(-((leaflets / self._edge) ** 2)),
        )
        blood[inside] -= filled
        solid[inside] += self._muscle * filled
        return cover, solid, blood

    def chest(self, points: Points) -> Floats:
        """The signal of the lungs, liver, descending aorta and chest wall."""
        heart = self.anatomy.heart
        rng = np.random.default_rng(self._chest_seed)
        coarse, fine = (texture(points, grain * heart.scale, rng) for grain in (12, 2))
        # In an adult's millimetres, from the lowest and most forward extent of the ventricle.
        corner = np.array([heart.centre[0], heart.epi[:, 1].min(), heart.epi[:, 2].min()])
        here = ((points - corner) / heart.scale).T.astype(np.float32)

        def place(x: float, y: float, z: float) -> Floats:
            return np.array([[x], [y], [z]], np.float32)

        ribs = ellipsoid(here, place(-28, 80, 0), (132, 102, 330)) + coarse
        belly = ellipsoid(here, place(-35, 65, -112), (175, 135, 122)) + 2 * coarse
        middle = ellipsoid(here, place(-32, 62, 95), (38, 75, 110)) + 3 * coarse
        aorta = capsule(here, place(-12, 122, -60), place(-6, 126, 150), 11)
        organs = [
            (middle, 0.15 + 0.6 * self._fat * smoothstep(fine + coarse, -1.5, 2)),
            (belly, self._liver * (1 + 0.06 * fine + 0.1 * coarse)),
            (aorta - 2, self._muscle),
            (aorta, 0.95),
            (-ribs, self._fat * 0.6),
            (3 - ribs, self._muscle * (0.9 + 0.15 * fine)),
            (16 - ribs, self._fat * (1 + 0.08 * fine)),
            (26 - ribs, 0.0),
        ]
        signal = 0.05 + 0.45 * smoothstep(fine, 1.8, 3.2)  # Lung, with its vessels.
        for distance, value in organs:
            signal = signal + np.clip(0.5 - distance / self._edge, 0, 1) * (value - signal)
        return signal


_TAG_FADING_MS = 850.0  # The T1 of myocardium at 1.5 T.
_BLOOD_MIXING_MS = 25.0
_SAMPLE_MM = 2.2  # The distance between the samples that are averaged across a slice.
_CINE_NOISE, _TAGGED_NOISE = 0.022, 0.035
_BLOOD_LEVEL = 400


def scan_slice(
    phantom: MrPhantom, grid: Grid, times: Floats, tag_waves: Floats, rng: np.random.Generator
) -> Array:
    """Magnitude images ``(phase, 1, y, x)`` of the tissue on ``grid``, at shares of the cycle."""
    heart = phantom.anatomy.heart
    centres = grid.centres().reshape(-1, 3).astype(np.float32)
    moving = phantom.reaches(centres)
    count = max(1, round(grid.spacing[2] / heart.scale / _SAMPLE_MM))
    depths = ((np.arange(count) + 0.5) / count - 0.5)[:, np.newaxis, np.newaxis]
    points = (centres[moving] + depths * grid.affine[:3, 2]).reshape(-1, 3).astype(np.float32)
    chest = phantom.chest(centres)
    tagged = len(tag_waves) > 0
    frames = np.empty((len(times), len(centres)), np.float32)
    for frame, time in zip(frames, times, strict=True):
        ed_points = heart.move_back(points, time)
        cover, solid, blood = phantom.heart(points, ed_points, time)
        if tagged:
            age = time * heart.cycle_ms
            frame[:] = _gradient_echo(chest) * _tags(centres, tag_waves, age)
            lines = _tags(ed_points, tag_waves, age)
            mixed = _mean_tag(tag_waves, age)
            in_blood = mixed + (lines - mixed) * np.exp(-age / _BLOOD_MIXING_MS)
            signal = (
                _gradient_echo(solid / (1.001 - blood)) * (1 - blood) * lines + blood * in_blood
            )
        else:
            frame[:] = chest
            signal = solid + blood * _flow_pattern(points, time, heart.scale)
        through_slice = np.stack([cover, cover * signal]).reshape(2, count, -1).mean(axis=1)
        frame[moving] = (1 - through_slice[0]) * frame[moving] + through_slice[1]
    frames *= _coil_sensitivity(centres - heart.centre.astype(np.float32), heart.scale)
    blurred = gaussian_filter(frames.reshape(-1, *grid.shape), (0, 0, 0.5, 0.5))
    noise = rng.standard_normal((2, *blurred.shape), np.float32)
    noise *= _TAGGED_NOISE if tagged else _CINE_NOISE
    return np.rint(_BLOOD_LEVEL * np.hypot(blurred + noise[0], noise[1])).astype(np.uint16)


def _gradient_echo(cine_signal: Floats) -> Floats:
    """Tagging is read with a sequence in which solid tissues look more alike than in cine."""
    return 0.8 * np.tanh(3 * cine_signal)


def _tags(ed_points: Points, waves: Floats, age_ms: float) -> Floats:
    """Saturated planes that were laid down at ED, and fade as the magnetisation recovers."""
    across = np.sin(np.pi * waves.astype(np.float32) @ ed_points.T) ** 2
    # Stripes are sinusoidal, and a grid has narrower lines so that it leaves enough signal.
    kept = np.prod(1 - across if len(waves) == 1 else 1 - across * across, axis=0)
    return 1 - (1 - kept) * float(np.exp(-age_ms / _TAG_FADING_MS))


def _mean_tag(waves: Floats, age_ms: float) -> float:
    kept = 1 / 2 if len(waves) == 1 else (5 / 8) ** 2
    return float(1 - (1 - kept) * np.exp(-age_ms / _TAG_FADING_MS))


def _flow_pattern(points: Points, time: float, scale: float) -> Floats:
    """Flow makes blood's signal swirl by a few per cent, unrelated to the wall's motion."""
    x, y, z = points.T / (5 * scale)
    turn = float(2 * np.pi * time)
    return 0.96 + 0.05 * np.sin(x + 0.6 * z + 3 * turn) * np.sin(y - 0.8 * z - 2 * turn)


def _coil_sensitivity(offsets: Points, scale: float) -> Floats:
    """The signal falls with the distance from a coil on the front of the chest."""
    return 1 - 0.3 * np.tanh(offsets[:, 1] / (110 * scale))
