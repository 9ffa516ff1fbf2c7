"""Reasons to distrust a contour that was found automatically."""

from cardiotrack.arrays import Points
from cardiotrack.echo.finding.scene import Scene
from cardiotrack.echo.finding.search import Crowd

ASK_FOR_CLICKS = "Check it, or click the apex and the two mitral hinges (--clicks)."


def wall_doubts(endo: Points, scene: Scene, phase: int) -> list[str]:
    return []


def search_doubts(crowd: Crowd, scene: Scene) -> list[str]:
    return []
