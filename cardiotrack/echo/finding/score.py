"""How much the images around a shape look like a left ventricle at end-diastole.

Lengths are shares of the shape's long axis, and grey levels are in units of the image's contrast.
"""

import numpy as np

from cardiotrack.arrays import Floats
from cardiotrack.echo.finding.scene import BRIGHTENING, ED, POOL, SEEN, Cues
from cardiotrack.echo.finding.shape import WIDTH, Wall, wall_of

WEIGHTS = {
    "size": 0.25,
    "wall": 1.0,
    "pool_edge": 1.2,
    "wall_moves_in": 0.4,
    "clutter": -1.15,
    "unseen": -1.0,
    "leaflets": 0.15,
    "closed_base": 0.15,
    "valve_descends": 0.2,
    "ring_descends": 0.15,
    "wall_ends": 0.2,
    "motion_ends": 0.15,
}
"""What each sign counts for. No one of the valve's is needed, since many images lack it."""

# The beam's width and the trabeculae both put the visible edge a little inside the endocardium.
_INSIDE, _OUTSIDE = 0.042, 0.033
_CLEAR_STEP = 0.6
_USUAL_SIZE = 0.16  # The widest radius, as a share of the sector's depth.


def score_shapes(parameters: Floats, cues: Cues) -> Floats:
    """One number for each row of ``parameters``."""
    signs = signs_of(parameters, cues)
    return np.sum([WEIGHTS[name] * values for name, values in signs.items()], axis=0)


def signs_of(parameters: Floats, cues: Cues) -> dict[str, Floats]:
    """How strongly each shape shows each sign, from about -1 to 1."""
    wall = wall_of(parameters.astype(np.float32), *search_grid(is_plane=cues.is_plane))
    # The other signs are means, and a large wall holds more evidence than a small one.
    size = {"size": np.log(wall.length) + parameters[:, WIDTH] - np.log(_USUAL_SIZE)}
    return size | _wall_signs(wall, cues) | _cavity_signs(wall, cues) | _valve_signs(wall, cues)


def search_grid(*, is_plane: bool) -> tuple[Floats, Floats]:
    """The levels and angles at which a shape is judged."""
    levels, meridians = (14, 2) if is_plane else (7, 8)
    return np.linspace(0.1, 1, levels), np.arange(meridians) * 2 * np.pi / meridians


def _vote(step: Floats, seen: Floats) -> Floats:
    """A mean in which each place has one vote, so that no single bright echo decides."""
    return (np.tanh(step / _CLEAR_STEP) * seen).mean(axis=(1, 2))


def _wall_signs(wall: Wall, cues: Cues) -> dict[str, Floats]:
    outwards = wall.length[:, None, None, None] * wall.normals
    inner, outer = (cues.at(wall.points + reach * outwards) for reach in (-_INSIDE, _OUTSIDE))
    rise, seen = outer - inner, outer[SEEN] * inner[SEEN]
    return {
        "wall": _vote(rise[ED], seen),
        "pool_edge": _vote(rise[POOL], seen),
        "wall_moves_in": _vote(-rise[BRIGHTENING], seen),
    }


def _cavity_signs(wall: Wall, cues: Cues) -> dict[str, Floats]:
    """A shape that takes in the septum is not evenly dark. Gain changes with depth, so each level
    is compared only with itself."""
    points = wall.points[:, 1:-1]
    centres = points.mean(axis=2, keepdims=True)
    rings = [centres + share * (points - centres) for share in (0.35, 0.7)]
    inside = cues.at(np.concatenate([centres, *rings], axis=2))
    darkest = np.where(inside[SEEN] > 0.5, inside[POOL], np.inf).min(axis=2, keepdims=True)
    return {
        "clutter": _vote(np.maximum(inside[POOL] - darkest, 0) / 2, inside[SEEN]),
        "unseen": 1 - inside[SEEN].mean(axis=(1, 2)),
    }


def _valve_signs(wall: Wall, cues: Cues) -> dict[str, Floats]:
    rim = wall.points[:, -1:]
    centre = rim.mean(axis=2, keepdims=True)
    to_atrium = (wall.length[:, None] * wall.axis)[:, None, None]

    def disc(spans: list[float], height: float) -> Floats:
        return cues.at(
            centre
            + np.array(spans, np.float32)[:, None, None] * (rim - centre)
            + height * to_atrium
        )

    # Closed leaflets are tented a little into the ventricle.
    orifice = [0.1, 0.3, 0.5, 0.7] if cues.is_plane else [0.25, 0.6]
    cavity, leaflets, atrium = (disc(orifice, height) for height in (-0.1, -0.025, 0.04))
    seen = cavity[SEEN] * atrium[SEEN]
    before, beyond = (disc([0.95, 1.25], height) for height in (-0.055, 0.045))
    change, ring_seen = beyond - before, before[SEEN] * beyond[SEEN]
    muscle = np.s_[:, 1:]
    return {
        "leaflets": _vote((leaflets[ED] - np.maximum(cavity[ED], atrium[ED])).clip(0), seen),
        "closed_base": _vote(np.maximum(leaflets[ED], atrium[ED]) - cavity[ED], seen),
        "valve_descends": _vote((cavity - leaflets)[BRIGHTENING], seen),
        "ring_descends": _vote(-change[BRIGHTENING], ring_seen),
        # The ring may be brighter than the muscle or darker.
        "wall_ends": np.abs(_vote(change[ED][muscle], ring_seen[muscle])),
        "motion_ends": np.abs(_vote(change[BRIGHTENING][muscle], ring_seen[muscle])),
    }
