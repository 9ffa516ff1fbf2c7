"""The body as MR sees it: a moving heart that slides within a still chest."""

from dataclasses import dataclass

import numpy as np

from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.simulate.shape import smoothstep
from cardiotrack.simulate.texture import texture
from cardiotrack.simulate.tissue import BLOOD, Anatomy, Tissue, capsule, ellipsoid, paint

_SWEPT_MM = 7.0  # How far beyond its place at ED the heart's outline can go.


@dataclass(frozen=True)
class Contrast:
    """Signal in balanced steady-state cine, with blood at 1."""

    muscle: float
    fat: float
    liver: float
    leaflet: float
    """The share of a pixel's signal that a leaflet takes away."""
    trabeculae: float
    """How far the trabeculae reach into the cavity, in mm."""

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Contrast":
        ranges = [(0.2, 0.36), (0.55, 1.15), (0.28, 0.5), (0.15, 0.55), (1.2, 3.2)]
        return cls(*(rng.uniform(*limits) for limits in ranges))


class Phantom:
    """The heart's tissue at ED, on voxels of ``step_mm``, and the chest around it."""

    def __init__(self, anatomy: Anatomy, step_mm: float, rng: np.random.Generator) -> None:
        self.anatomy, self.contrast = anatomy, Contrast.draw(rng)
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
        layers, contrast = self.anatomy.layers(points), self.contrast
        del layers[Tissue.PAPILLARY]
        height = self.anatomy.heart.lps_to_unit(points)[2]
        reach = contrast.trabeculae * smoothstep(height, 0.35, -0.5) + 1e-3
        left = smoothstep(grain + layers[Tissue.CAVITY] / reach, -0.2, 1.0) * (reach > 0.1)
        right = smoothstep(grain + layers[Tissue.RIGHT_VENTRICLE] / (2 * reach), -0.5, 0.7)
        blood = dict.fromkeys(Tissue, 0.0) | dict.fromkeys(BLOOD, 1.0)
        meshwork = {Tissue.CAVITY: 1 - 0.7 * left, Tissue.RIGHT_VENTRICLE: 1 - 0.7 * right}
        share = paint(layers, blood | meshwork, 0.0, self._edge)
        # Fat and water cancel where they share a voxel, which outlines fat in black.
        fat = paint(layers, dict.fromkeys(Tissue, 0.0) | {Tissue.FAT: 1.0}, 1.0, self._edge)
        fat *= smoothstep(layers[Tissue.FAT] + lean, self._edge, -self._edge)
        muscle = contrast.muscle * (1 + 0.05 * grain) * np.maximum(1 - share - fat, 0)
        solid = muscle + contrast.fat * (1 + 0.12 * grain) * fat - 0.9 * np.minimum(fat, muscle)
        bare = np.min([layers[tissue] for tissue in layers if tissue != Tissue.FAT], axis=0)
        return np.minimum(layers[Tissue.FAT] + lean, bare), solid, share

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
            self.contrast.leaflet * np.exp(-((leaflets / self._edge) ** 2)),
        )
        blood[inside] -= filled
        solid[inside] += self.contrast.muscle * filled
        return cover, solid, blood

    def chest(self, points: Points) -> Floats:
        """The signal of the lungs, liver, descending aorta and chest wall."""
        heart, contrast = self.anatomy.heart, self.contrast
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
            (middle, 0.15 + 0.6 * contrast.fat * smoothstep(fine + coarse, -1.5, 2)),
            (belly, contrast.liver * (1 + 0.06 * fine + 0.1 * coarse)),
            (aorta - 2, contrast.muscle),
            (aorta, 0.95),
            (-ribs, contrast.fat * 0.6),
            (3 - ribs, contrast.muscle * (0.9 + 0.15 * fine)),
            (16 - ribs, contrast.fat * (1 + 0.08 * fine)),
            (26 - ribs, 0.0),
        ]
        signal = 0.05 + 0.45 * smoothstep(fine, 1.8, 3.2)  # Lung, with its vessels.
        for distance, value in organs:
            signal = signal + np.clip(0.5 - distance / self._edge, 0, 1) * (value - signal)
        return signal
