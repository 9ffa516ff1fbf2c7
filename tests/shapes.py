"""Ventricles and motions whose measures are known in closed form."""

import numpy as np
from scipy.spatial.transform import Rotation

from cardiotrack.anatomy.axes import COLUMN_DEGREES, bullseye_coordinates, segment_at
from cardiotrack.anatomy.contour import CAP_RINGS, LEVELS, Contour, template_of
from cardiotrack.anatomy.vectors import resample_line
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.registration.bspline import Deformation
from cardiotrack.result.dataset import build_result
from cardiotrack.simulate.tissue import HeartAnatomy

# In these ventricles x is lateral, y anterior and z runs from the mitral centre to the apex.
SEPTUM = np.array([-1.0, 0.0, 0.0])


def meridian(radius, length):
    angle = np.linspace(0, np.pi / 2, 2000)
    return resample_line(np.c_[radius * np.sin(angle), length * np.cos(angle)], LEVELS + 1).T


def half_ellipsoid(radius=25.0, length=80.0):
    r, z = meridian(radius, length)
    r = np.r_[r[1:], np.linspace(radius, 0, CAP_RINGS + 2)[1:-1]][:, None]
    z = np.r_[z[1:], np.zeros(CAP_RINGS)][:, None]
    angle = np.radians(COLUMN_DEGREES)
    rings = np.stack([r * np.cos(angle), r * np.sin(angle), z + 0 * angle], axis=-1)
    return np.vstack([[0, 0, length], rings.reshape(-1, 3), [0, 0, 0]])


def half_ellipse(radius=25.0, length=80.0):
    r, z = meridian(radius, length)
    return np.c_[np.r_[-r[:0:-1], r], np.zeros(2 * LEVELS + 1), np.r_[z[:0:-1], z]]


def circle(radius=25.0):
    angle = np.radians(COLUMN_DEGREES)
    return radius * np.c_[np.cos(angle), np.sin(angle), 0 * angle]


def turn(seed):
    return Rotation.random(random_state=seed).as_matrix()


def centred_grid(spacing, extent=130.0, axes=None):
    spacing = np.broadcast_to(spacing, 3).astype(float)
    size = np.maximum(np.ceil(extent / spacing), 1).astype(int)
    steps = (np.eye(3) if axes is None else axes) * spacing
    return Grid.from_axes(tuple(size[::-1]), steps, -steps @ (size - 1) / 2)


def bullet_labels(grid, rotation=None, *, scale=1.0, radius=25.0, cut=0.5, right=True):
    """Cavity 3, wall 2 and RV 1: an ellipsoid cut ``cut`` half-axes past its middle."""
    local = grid.centres() @ (np.eye(3) if rotation is None else rotation) / scale
    x, y, z = np.moveaxis(local + np.array([0, 0, 14.0]), -1, 0)

    def inside(radius, length, shift=0):
        return ((x - shift) ** 2 + y**2) / radius**2 + (z / length) ** 2 < 1

    regions = [inside(radius, 56), inside(radius + 9, 64), inside(26, 48, -radius) & right]
    return (np.select(regions, [3, 2, 1], 0) * (z > -56 * cut)).astype(np.uint8)


def squeeze(phases=20, *, delay=0.0):
    """From 0 at ED smoothly to 1 at mid-cycle and back."""
    return np.sin(np.pi * (np.arange(phases) / phases - delay)) ** 2


def scaled(vertices, amount, radial=0.3, longitudinal=0.15):
    """Contract towards the long axis and towards the apex."""
    apex = np.array([0, 0, 80.0 * (np.ptp(vertices[:, 2]) > 0)])
    factors = 1 - amount[:, None, None] * np.array([radial, radial, longitudinal])
    return apex + (vertices - apex) * factors


def twisted(positions, degrees):
    """Turn each ``(phase, vertex)`` counter-clockwise as seen from the apex."""
    xy = (positions[..., 0] + 1j * positions[..., 1]) * np.exp(1j * np.radians(degrees))
    return np.stack([xy.real, xy.imag, positions[..., 2]], axis=-1)


def result_of(
    positions,
    epi=None,
    *,
    ed_phase=0,
    septum=SEPTUM,
    towards_base=None,
    frame_ms=50.0,
    full_cycle=True,
    evidence=None,
    spacing=(1, 1, 1),
    **facts,
):
    """A result that holds exactly these positions."""
    count = len(positions)
    facts = {"orientation": "handed", "modality": "echo"} | facts
    times = None if frame_ms is None else frame_ms * np.arange(count)
    affine = np.diag([*spacing, 1.0])
    sequence = make_sequence(np.zeros((count, 2, 2, 2)), affine, time_ms=times, **facts)
    result = build_result(
        sequence,
        Contour(positions[ed_phase], septum=septum, towards_base=towards_base),
        Deformation(np.zeros((count, 2, 2, 2, 3)), centred_grid(65)),
        ed_phase=ed_phase,
        modality=facts["modality"],
        method="exact",
        full_cycle=full_cycle,
        confidence=np.ones(positions.shape[1]),
        parameters={},
        positions=positions,
        evidence=evidence,
    )
    return result if epi is None else result.assign(epi_positions=(result["positions"].dims, epi))


def vertex_segments(ed_vertices, septum):
    """Each vertex's AHA segment, and 0 across the valve."""
    segments = segment_at(*bullseye_coordinates(ed_vertices, septum))
    return np.where(template_of(ed_vertices).is_wall, segments, 0)


def tissue_at(heart, ed_points):
    """The simulated ``TissueType`` at each of ``(..., 3)`` LPS points at ED."""
    labels = np.zeros(ed_points.size // 3, np.uint8)
    for tissue, distance in HeartAnatomy(heart).layers(ed_points).items():
        labels[distance < 0] = tissue
    return labels.reshape(ed_points.shape[:-1])
