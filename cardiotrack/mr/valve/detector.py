"""The trained detector: for each view, a two-layer cascade and a prior on position."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.arrays import Floats
from cardiotrack.io.source import PathLike
from cardiotrack.io.store import open_arrays, save_arrays
from cardiotrack.messages import InputError
from cardiotrack.mr.valve.boosting import Boosted

SHIPPED = Path(__file__).with_name("detector.npz")
_KIND = "valve detector"


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian over a pair's four pixel coordinates in the search box."""

    mean: Floats
    covariance: Floats

    def log_density(self, pairs: Floats) -> Floats:
        """0 at the mean."""
        offsets = pairs.reshape(-1, 4) - self.mean
        return -0.5 * np.sum(offsets @ np.linalg.inv(self.covariance) * offsets, axis=1)


@dataclass(frozen=True, eq=False)
class Cascade:
    hinge: Boosted
    """The first layer, on one hinge's Haar-like features."""
    pair: Boosted
    """The second layer, on the steerable features of pairs that the first lets through."""
    prior: Prior


Detector = Mapping[str, Cascade]


def save_detector(detector: Detector, path: PathLike) -> None:
    arrays = {
        f"{view}.{part}.{name}": values
        for view, cascade in detector.items()
        for part, members in asdict(cascade).items()
        for name, values in members.items()
    }
    save_arrays(path, _KIND, arrays)


def load_detector(path: PathLike) -> Detector:
    arrays = open_arrays(path, _KIND)

    def members(view: str, part: str, kind: type) -> list[Floats]:
        return [arrays[f"{view}.{part}.{member.name}"] for member in fields(kind)]

    try:
        return {
            view: Cascade(
                Boosted(*members(view, "hinge", Boosted)),
                Boosted(*members(view, "pair", Boosted)),
                Prior(*members(view, "prior", Prior)),
            )
            for view in VIEW_DEGREES
        }
    except KeyError as missing:
        raise InputError(f"{path} is not a whole {_KIND}: it lacks {missing}.") from None


@cache
def default_detector() -> Detector:
    return load_detector(SHIPPED)
