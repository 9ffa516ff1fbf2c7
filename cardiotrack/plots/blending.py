"""Spread values from vertices to pixels."""

from cardiotrack.arrays import Floats

NEIGHBOURS = 16


def blend(places: Floats, values: Floats, pixels: Floats) -> Floats:
    """At each of ``pixels``, a mean of the ``values`` at the nearest ``places``."""
    from scipy.spatial import KDTree

    distance, nearest = KDTree(places).query(pixels, k=NEIGHBOURS)
    # Weights that fade to nothing at the farthest neighbour leave no seams where neighbours change.
    weights = (1 - distance / (distance[..., -1:] + 1e-9)) ** 2 + 1e-9
    return (values[nearest] * weights).sum(axis=-1) / weights.sum(axis=-1)
