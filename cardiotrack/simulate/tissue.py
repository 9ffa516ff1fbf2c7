"""What lies where in and around a simulated heart at ED. Echo and MR both draw from it.

Structures are approximate signed distances, negative inside. They are laid out in *ring space*:
unit space in the millimetres of an adult heart, with z = 0 in the mitral plane.
"""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
from scipy.ndimage import gaussian_filter

from cardiotrack.anatomy.contour import SURFACE, LabelMap
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample
from cardiotrack.simulate.heart import Heart
from cardiotrack.simulate.shape import OUTFLOW_DEGREES, RIM_HEIGHT, lengths, smoothstep


class TissueType(IntEnum):
    OUTSIDE = 0
    CAVITY = 1
    MYOCARDIUM = 2
    RIGHT_VENTRICLE = 3
    LEFT_ATRIUM = 4
    RIGHT_ATRIUM = 5
    AORTA = 6
    VESSEL = 7
    PAPILLARY = 8
    RIGHT_WALL = 9
    ATRIAL_WALL = 10
    AORTIC_WALL = 11
    FAT = 12


BLOOD = tuple(TissueType(value) for value in (1, 3, 4, 5, 6, 7))
Layers = dict[TissueType, Floats]
"""Each tissue's signed distance at some points. Later entries cover earlier ones."""


def _at(degrees: float, radius: float, height: float) -> Floats:
    """A ``(3, 1)`` point from cylindrical coordinates about the long axis."""
    angle = np.radians(degrees)
    return np.array([[radius * np.cos(angle)], [radius * np.sin(angle)], [height]], np.float32)


def ellipsoid(points: Floats, centre: Floats, radii: tuple[float, float, float]) -> Floats:
    """The approximate signed distance of ``(3, n)`` points to an ellipsoid."""
    sizes = np.array(radii, np.float32)[:, np.newaxis]
    scaled = (points - centre) / sizes
    level = lengths(scaled)
    return (level - 1) * level / lengths(scaled / sizes)


def capsule(points: Floats, start: Floats, stop: Floats, radius: float) -> Floats:
    """The signed distance of ``(3, n)`` points to a rod with round ends."""
    axis, offsets = stop - start, points - start
    along = np.clip(axis[:, 0] @ offsets / float(np.sum(axis**2)), 0, 1)
    return lengths(offsets - axis * along) - radius


def _smooth_union(first: Floats, second: Floats, fillet: float = 5.0) -> Floats:
    """The union of two structures, with the crease between them rounded."""
    overlap = np.maximum(fillet - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap**2 / (4 * fillet)


class HeartAnatomy:
    """The chambers, vessels and valve around one heart's left ventricle."""

    def __init__(self, heart: Heart) -> None:
        self.heart = heart
        self._radii = np.array(heart.shape.radii_mm, np.float32)[:, np.newaxis] / heart.scale
        self._rim = self._ring_space(heart.endo[SURFACE.rim])
        rng = np.random.default_rng([heart.seed, 1])
        self._girth = float(self._radii[0, 0] + heart.shape.wall_mm / heart.scale)
        self._right_size, self._atrium_size = rng.uniform(0.85, 1.2, 2).tolist()
        self._fat_mm, self._vein_mm = rng.uniform(1, 5), rng.uniform(2, 4.5)
        self._appendage = _at(rng.normal(75, 12), self._girth * rng.uniform(0.8, 1.05), 11)
        self._aorta_mm = rng.uniform(10.5, 12.5)
        outflow = float(self._rim_radius(np.radians([OUTFLOW_DEGREES]))[0])
        self._root = _at(OUTFLOW_DEGREES, outflow - 0.4 * self._aorta_mm, 1)
        self._arch = self._root + _at(OUTFLOW_DEGREES, rng.uniform(22, 36), 58)
        turns = (rng.normal(35, 10), rng.normal(285, 10))
        ends = [_at(turn, *end) for end in ((0.82, -0.45), (0.72, 0.05)) for turn in turns]
        self._papillary_ends = heart.unit_to_lps(np.hstack(ends))
        self._papillary_mm = rng.uniform(3.8, 5.2)

    def _ring_space(self, points: Points) -> Floats:
        unit = self.heart.lps_to_unit(points.astype(np.float32, copy=False))
        return (unit - _at(0, 0, RIM_HEIGHT)) * self._radii

    def _to_lps(self, ring_points: Floats) -> Points:
        return self.heart.unit_to_lps(ring_points / self._radii + _at(0, 0, RIM_HEIGHT))

    def _rim_radius(self, angles: Floats) -> Floats:
        x, y, _ = self._rim
        return np.interp(angles, np.arctan2(y, x), np.hypot(x, y), period=2 * np.pi)

    def _beyond_rim(self, points: Floats) -> Floats:
        x, y, _ = points
        return np.hypot(x, y) - self._rim_radius(np.arctan2(y, x)).astype(np.float32)

    def _beyond_mitral_ring(self, points: Floats) -> Floats:
        """The distance, seen along the long axis, to the rim less the aorta's part of it."""
        within_aorta = self._aorta_mm + 1 - lengths(points[:2] - self._root[:2])
        return np.maximum(self._beyond_rim(points), within_aorta)

    def _ventricle(self, points: Floats) -> tuple[Floats, Floats]:
        """The distances to the endocardium and the epicardium, both ending at the mitral plane."""
        shape, unit = self.heart.shape, points / self._radii + _at(0, 0, RIM_HEIGHT)
        radius = lengths(unit)
        rays = unit / radius
        per_mm = shape.units_per_mm(rays) * self.heart.scale + 1e-9
        endo = (radius - shape.endo_radius(rays)) / per_mm
        return endo, np.maximum(endo - shape.wall_depth(rays) / per_mm, points[2])

    def _right_heart(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        girth, size = self._girth, self._right_size
        radii = (8 + 26 * size, girth * 1.08, 1.25 * float(self._radii[2, 0]))
        body = ellipsoid(points, _at(188, 0.88 * girth, -14), radii)
        ventricle = -_smooth_union(-body, -2 - points[2], 12)
        outflow = _at(128, girth + 17, 2)
        ventricle = _smooth_union(
            ventricle, capsule(points, _at(155, girth + 10, -22), outflow, 10)
        )
        atrium = ellipsoid(points, _at(208, girth + 10, 17), (20 * size, 23 * size, 25 * size))
        return ventricle, atrium, capsule(points, outflow, _at(75, girth + 2, 42), 10.5)

    def _left_atrium(self, points: Floats) -> Floats:
        size = self._atrium_size * (self._girth / 34) ** 0.5
        centre = _at(320, 4, 23 * size)
        body = ellipsoid(points, centre, (22 * size, 24 * size, 25 * size))
        neck = np.maximum(self._beyond_mitral_ring(points), np.abs(points[2] - 3) - 6)
        atrium = _smooth_union(
            _smooth_union(body, neck), capsule(points, centre, self._appendage, 5.5)
        )
        for degrees in (20, 250):
            atrium = _smooth_union(
                atrium, capsule(points, centre, centre + _at(degrees, 36, 26), 5)
            )
        return atrium

    def layers(self, ed_points: Points) -> Layers:
        """Every structure but the valve, at LPS points, flattened."""
        points = self._ring_space(ed_points)
        below_valve, beyond_rim = -points[2], self._beyond_rim(points)
        endo, epi = self._ventricle(points)
        right, right_atrium, artery = self._right_heart(points)
        atrium = self._left_atrium(points)
        aorta = capsule(points, self._root, self._arch, self._aorta_mm)
        # The coronary sinus runs in the groove behind the mitral ring.
        sinus = np.hypot(beyond_rim - 5 - self._vein_mm, points[2] - 2 - self._vein_mm)
        sinus -= self._vein_mm * smoothstep(points[1] - 0.4 * points[0], 25, -15) * 1.4 - 1.2
        sinus = np.maximum(sinus, -18 - points[0])
        right_wall = np.minimum(right - 3.5, np.minimum(right_atrium, artery) - 1.8)
        hull = _smooth_union(_smooth_union(epi, right_wall, 14), np.minimum(atrium, aorta) - 1, 24)
        # Blood above the valve reaches just through its plane, so that no seam shows there.
        seam = np.where(endo < 0, below_valve - 3, below_valve)
        return {
            TissueType.FAT: hull - self._fat_mm,
            TissueType.RIGHT_WALL: right_wall,
            TissueType.RIGHT_ATRIUM: right_atrium,
            TissueType.RIGHT_VENTRICLE: right,
            TissueType.VESSEL: np.minimum(artery, sinus),
            TissueType.ATRIAL_WALL: np.maximum(atrium - 2, below_valve - 1),
            TissueType.MYOCARDIUM: epi,
            TissueType.LEFT_ATRIUM: np.maximum(atrium, seam),
            TissueType.AORTIC_WALL: np.maximum(aorta - 2, below_valve),
            TissueType.AORTA: np.maximum(aorta, seam),
            TissueType.CAVITY: np.maximum(endo, points[2]),
            TissueType.PAPILLARY: self.papillary_muscles(ed_points, 0.0),
        }

    def labels(self, grid: Grid) -> LabelMap:
        """The ED mask: 1 for the cavity with its papillary muscles, 2 for the myocardium."""
        box = grid.box_around(self.heart.epi, 2.0)
        part = grid.crop(box)
        endo, epi = self._ventricle(self._ring_space(part.centres()))
        values = np.zeros(grid.shape, np.uint8)
        values[box["z"], box["y"], box["x"]] = ((epi < 0) * (1 + (endo >= 0))).reshape(part.shape)
        return LabelMap(values, grid, cavity=1, myocardium=2)

    def papillary_muscles(self, points: Points, time: float) -> Floats:
        """The signed distance to both muscles as they lie at a share of the cycle."""
        here = self._ring_space(points)
        radius = self._papillary_mm * (1 + 0.1 * self.heart.motion.rhythm.contraction(time))
        ends = np.hsplit(self._ring_space(self.heart.move(self._papillary_ends, time)), 4)
        first, second = (capsule(here, ends[n], ends[n + 2], radius) for n in (0, 1))
        return np.minimum(first, second)

    def leaflets(self, ed_points: Points, time: float) -> Floats:
        """The distance to the mitral leaflets' middle, as they swing about their hinge."""
        points = self._ring_space(ed_points)
        angle = np.radians(20 + 55 * self.heart.motion.rhythm.valve_opening(time))
        section = np.stack([-self._beyond_mitral_ring(points), 0 * points[2], points[2]])
        return capsule(section, _at(0, 0, 0), 19 * _at(0, np.cos(angle), -np.sin(angle)), 0)

    def mitral_ring(self) -> Points:
        """The leaflets' hinge at ED, as a closed line of points."""
        angles = np.radians(np.arange(360))
        radii = np.arange(3, 45, 0.05)[:, np.newaxis]
        fan = np.stack([radii * np.cos(angles), radii * np.sin(angles), 0 * radii * angles])
        fan += _at(OUTFLOW_DEGREES + 180, 5, 0)[..., np.newaxis]
        outside = self._beyond_mitral_ring(fan.reshape(3, -1)).reshape(fan.shape[1:]) > 0
        return self._to_lps(fan[:, outside.argmax(axis=0), np.arange(len(angles))])


def paint(
    layers: Layers,
    values: Mapping[TissueType, Floats | float],
    background: Floats | float,
    edge: float,
) -> Floats:
    """Give each tissue its value, blending over ``edge`` millimetres at the borders."""
    image = np.asarray(background, np.float32)
    for tissue, distance in layers.items():
        image = image + np.clip(0.5 - distance / edge, 0, 1) * (values[tissue] - image)
    return image


def texture(points: Points, grain_mm: float, rng: np.random.Generator) -> Floats:
    """A smooth random field with unit variance."""
    cells = 48
    noise = gaussian_filter(rng.standard_normal((cells,) * 3, np.float32), 1.0, mode="wrap")
    noise = np.pad(noise / noise.std(), (0, 1), mode="wrap")
    return sample(noise, Grid(noise.shape, np.eye(4)), points / grain_mm % cells)
