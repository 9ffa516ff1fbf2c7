"""Contours, marks, colours and timing, in the form that the viewer draws."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour, template_of
from cardiotrack.anatomy.vectors import area_vector, length, unit
from cardiotrack.arrays import Array, Floats, Points
from cardiotrack.plots.style import ColourScale, KnownWalls, line_colour, wall_name
from cardiotrack.result.chambers import aligned_chambers
from cardiotrack.result.corrections import REACH
from cardiotrack.result.dataset import image_grid_of

UNTIMED_FRAME_MS = 50.0
VALVE_COLOUR = "#e69f00"

_DASHES = {"local": [2, 4], "global": [9, 4], "combined": [9, 4, 2, 4], "reference": [5, 5]}
_LABELS = {"endo": "endocardium", "epi": "epicardium"}
_WALL_DEGREES = {"lateral": 0, "anterior": 90, "septal": 180, "inferior": 270}


def _layer(name: str, label: str, colour: str, positions: Points) -> dict[str, Any]:
    """What every outline and mark tells the viewer. It cannot be dragged."""
    positions = np.ascontiguousarray(positions, np.float32)
    look = {"label": label, "colour": colour, "dash": _DASHES.get(name, [])}
    return {"name": name, "positions": positions, "editable_at": [], **look}


def outline(name: str, positions: Points, *, editable_at: Iterable[int] = ()) -> dict[str, Any]:
    """A ``(phase, vertex, 3)`` track. It is absent at phases that hold NaN."""
    template, label = template_of(positions), _LABELS.get(name, name)
    layer, count = _layer(name, label, line_colour(label), positions), template.vertex_count
    if template.geometry == "surface":
        layer["faces"] = template.faces.astype(np.int32).ravel()
    else:
        layer["order"] = [n % count for n in range(count + (template.geometry == "ring"))]
    size = np.nanmax(np.ptp(positions, axis=1))
    reach = REACH | {name: float(REACH[name] * size) for name in ("least", "most")}
    return layer | {"editable_at": list(editable_at), "reach": reach}


def chamber_outlines(result: xr.Dataset) -> list[dict[str, Any]]:
    """The other chambers. Each outline is a band as deep as its slice, which the viewer cuts."""
    drawn: list[dict[str, Any]] = []
    for chamber in aligned_chambers(result):
        # The viewer hides a layer whose first point is NaN, so the most constant outline leads.
        presence = np.isfinite(chamber.outlines[..., 0, 0]).sum(axis=0)
        outlines = chamber.outlines[:, np.argsort(-presence)[: np.count_nonzero(presence)]]
        normal = unit(area_vector(chamber.outlines_at(0)[0]))
        half = 0.49 * image_grid_of(result).spacing[2] if chamber.view == "sa" else 0.3
        bands = np.stack([outlines - half * normal, outlines + half * normal], axis=2)
        low, high = np.arange(bands[0, ..., 0].size).reshape(bands.shape[1:4]).swapaxes(0, 1)
        next_low, next_high = np.roll(low, -1, axis=1), np.roll(high, -1, axis=1)
        faces = np.stack([low, next_low, next_high, low, next_high, high], axis=-1)
        label = "" if any(one["label"] == chamber.name for one in drawn) else chamber.name
        positions, colour = bands.reshape(len(bands), -1, 3), line_colour(chamber.name)
        layer = _layer(f"{chamber.name} {chamber.view}", label, colour, positions)
        drawn.append(layer | {"faces": faces.astype(np.int32).ravel()})
    return drawn


def valve_outline(points: Points, faces: Array) -> dict[str, Any]:
    """The open surface between ``(phase, hinge, 3)`` points."""
    layer = _layer("valve", "valve", VALVE_COLOUR, points)
    return layer | {"faces": faces.astype(np.int32).ravel()}


def mark(
    name: str, positions: Points, editable_at: Iterable[int], *, label: str = "", view: str = ""
) -> dict[str, Any]:
    """A ``(phase, 3)`` point. With a ``view``, it shows in each plane of that view and no other."""
    layer = _layer(name, label, "#ffffff" if label else VALVE_COLOUR, positions)
    return layer | {"view": view, "editable_at": list(editable_at)}


def septum_position(contour: Contour) -> Points:
    """A point just outside the wall, towards the septum or where the vertex order would put it."""
    frame = heart_frame(contour.endo, contour.septum, towards_base=contour.towards_base)
    middle = (frame.base + frame.apex) / 2
    return middle + 1.45 * ((contour.endo - middle) @ frame.septum).max() * frame.septum


def camera(contour: Contour, walls: KnownWalls) -> dict[str, Any]:
    """The surface with its apex up and its septum on the left, as in the long-axis cuts."""
    if contour.template.geometry != "surface":
        return {}
    frame = heart_frame(contour.endo, contour.septum)
    centre = (frame.base + frame.apex) / 2
    right, down = frame.lateral, -frame.towards_apex
    reach = 1.25 * np.abs((contour.endo - centre) @ right).max()
    return {
        "centre": centre.tolist(),
        "axes": [right.tolist(), down.tolist(), np.cross(right, down).tolist()],
        "radius": float(length(contour.endo - centre).max()),
        "walls": [
            {"label": wall, "position": (centre + reach * frame.direction(degrees)).tolist()}
            for wall, degrees in _WALL_DEGREES.items()
            if wall_name(wall, walls) == wall
        ],
    }


def colouring(values: Floats, scale: ColourScale, label: str) -> dict[str, Any]:
    """``(phase, vertex)`` values for the surface."""
    return {
        "values": np.ascontiguousarray(values, np.float32),
        "low": float(scale.low),
        "high": float(scale.high),
        "palette": scale.palette(),
        "label": label,
    }


def timing(times: Floats | None, count: int, events: Mapping[int, str]) -> dict[str, Any]:
    """When each phase shows during playback, and what to call it."""
    is_timed = times is not None and bool((np.diff(times) > 0).all())
    starts = times if times is not None and is_timed else UNTIMED_FRAME_MS * np.arange(count)
    return {
        "times": (starts - starts[0]).tolist(),
        "period": float(np.ptp(starts) * count / (count - 1)),
        "timed": is_timed,
        "events": [events.get(phase, "") for phase in range(count)],
    }
