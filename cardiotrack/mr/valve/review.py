"""Check the tracked hinges against the detector all through the cycle.

At ED the leaflets are closing and hardly show, so it is the hardest phase to detect in. Tracking
keeps whatever offset the ED detection had, and the other phases can measure that offset.
"""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import shift

from cardiotrack.arrays import Floats
from cardiotrack.mr.valve.detection import choose_pairs, hypotheses
from cardiotrack.mr.valve.detector import Detector

_FRAMES = 8


def review_track(
    movies: Mapping[str, Floats], track: Floats, detector: Detector, *, ed_frame: int
) -> tuple[Floats, Floats]:
    """Each hinge's median step from its track to its detections, and each view's mean margin."""
    frames = np.unique((ed_frame + np.arange(_FRAMES) * len(track) // _FRAMES) % len(track))
    offsets, margins = [], []
    for frame in frames:
        # The prior on position holds at ED, so the ring's descent is taken out of the pictures.
        descent = np.rint((track[frame] - track[ed_frame])[:, 1].mean())
        chosen = choose_pairs(
            {
                view: hypotheses(
                    shift(movie[frame], (-descent, 0), order=0, mode="nearest"),
                    view,
                    detector[view],
                )
                for view, movie in movies.items()
            }
        )
        pairs, votes = zip(*chosen.values(), strict=True)
        offsets.append(np.concatenate(pairs) + np.array([0, descent]) - track[frame])
        margins.append(votes)
    return np.median(offsets, axis=0), np.mean(margins, axis=0)
