"""Where a plane cuts the ventricle's surface."""

import numpy as np

from cardiotrack.anatomy.template import SURFACE
from cardiotrack.arrays import Floats, Points


def section(vertices: Points, origin: Points, normal: Floats) -> list[Points]:
    """The closed lines in which a plane cuts one phase's surface, the longest first.

    Each is ``(point, 3)`` and ends on its first point. A plane that misses gives none.
    """
    height = (vertices - origin) @ normal
    starts, ends = SURFACE.faces, np.roll(SURFACE.faces, -1, axis=1)
    above = height > 0
    # A cut face has one edge that rises through the plane and one that falls. Its neighbour runs
    # along the falling edge the other way, and so rises there.
    rising, falling = ~above[starts] & above[ends], above[starts] & ~above[ends]
    entries = zip(starts[rising].tolist(), ends[rising].tolist(), strict=True)
    exits = zip(ends[falling].tolist(), starts[falling].tolist(), strict=True)
    following = dict(zip(entries, exits, strict=True))
    lines = []
    while following:
        edges = [next(iter(following))]
        while edges[-1] in following:
            edges.append(following.pop(edges[-1]))
        low, high = np.transpose(edges)
        share = (height[low] / (height[low] - height[high]))[:, np.newaxis]
        lines.append(vertices[low] + share * (vertices[high] - vertices[low]))
    return sorted(lines, key=len, reverse=True)
