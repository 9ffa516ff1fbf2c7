"""Whether a sequence holds a whole heartbeat, where its header does not say."""

import numpy as np

from cardiotrack.arrays import Array, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sampling import sample


def ends_where_it_began(frames: Array, grid: Grid, endo: Points) -> bool:
    """Whether the last frame is about as like the first as neighbouring frames are alike."""
    if len(frames) < 4:
        return False
    centre = endo.mean(axis=0)
    around = np.concatenate([centre + reach * (endo - centre) for reach in (0.6, 0.8, 1.0, 1.2)])
    looks = np.array([sample(frame, grid, around) for frame in frames])
    from_first = (looks - looks[0]).std(axis=1)
    steps = np.diff(looks, axis=0).std(axis=1)
    return bool(from_first[-1] <= min(1.6 * steps.max(), 0.8 * from_first.max()))
