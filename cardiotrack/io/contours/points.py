"""Read points: 3D Slicer's markups, tables, and Sunnybrook's contours in pixels."""

import csv
import json
import re

import numpy as np

from cardiotrack.arrays import Points
from cardiotrack.io.header import MM_PER_UNIT
from cardiotrack.io.mesh import Mesh
from cardiotrack.io.source import Source, reading
from cardiotrack.io.tables import points_in

POINT_SUFFIXES = (".json", ".fcsv", ".csv", ".tsv", ".txt")


def read_point_list(source: Source) -> Mesh:
    with reading(source, "a list of points"):
        if source.has_suffix(".json"):
            points, space = _markups(json.loads(source.text()))
        elif source.has_suffix(".fcsv"):
            points, space = _fiducials(source.text())
        else:
            points, space = points_in(source), "LPS"
        return Mesh(points.reshape(-1, 3), np.empty((0, 3), int), space)


def _markups(document: dict) -> tuple[Points, str]:
    """Several curves, as one a slice, make one contour."""
    markups = document["markups"]
    points = [
        np.array(point["position"], float) * MM_PER_UNIT.get(str(markup.get("coordinateUnits")), 1)
        for markup in markups
        for point in markup.get("controlPoints", [])
        if point.get("positionStatus", "defined") == "defined"
    ]
    return np.array(points), markups[0].get("coordinateSystem", "LPS")


def _fiducials(text: str) -> tuple[Points, str]:
    """Older files name their coordinate system by a number, of which 0 is RAS."""
    is_lps = re.search(r"^# *CoordinateSystem *= *(LPS|1)", text, re.MULTILINE)
    rows = csv.reader(line for line in text.splitlines() if line and not line.startswith("#"))
    return np.array([row[1:4] for row in rows], float), "LPS" if is_lps else "RAS"
