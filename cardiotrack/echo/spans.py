"""The runs of phases between those at which the contour is known."""

from dataclasses import dataclass
from itertools import pairwise

from cardiotrack.echo.scene import Scene


@dataclass(frozen=True)
class Span:
    """Successive phases. The ends of a partial cycle are the only ones that may be unknown."""

    phases: list[int]
    starts_known: bool = True
    ends_known: bool = True


def spans_of(scene: Scene) -> list[Span]:
    count, known = scene.phase_count, sorted(scene.anchors)
    ends = [*known, known[0] + count] if scene.full_cycle else sorted({0, *known, count - 1})
    return [
        Span([p % count for p in range(first, last + 1)], first in known, last % count in known)
        for first, last in pairwise(ends)
    ]
