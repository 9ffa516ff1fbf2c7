"""Read the files that a record names, once each, and only from the allowed folders."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.contour import open_contour
from cardiotrack.io.source import confine, consulted_paths, file_source, stamp
from cardiotrack.io.store import open_result
from cardiotrack.io.tables import read_points
from cardiotrack.messages import InputError
from cardiotrack.pipeline.cache import StageCache, key_of
from cardiotrack.pipeline.saved import (
    MODELS,
    model_format,
)


class RecordFiles:
    def __init__(self, roots: Sequence[Path], cache: StageCache) -> None:
        self.roots, self._cache = roots, cache

    def open_saved(self, start: Any) -> xr.Dataset | None:
        """The result that a record's ``contour`` is, or names. None for any other contour."""
        if isinstance(start, Path) and start.suffix == ".nc":
            return open_result(start, root=self.root_of(start))
        return start if isinstance(start, xr.Dataset) else None

    def open_small(self, option: str, value: Any) -> Any:
        """A point list or a trained model. Contours wait for the images."""
        if option in ("contour", "correction"):
            return value
        if not isinstance(value, Path):
            return value if option in MODELS else np.asarray(value, float)
        file_source(value, self.root_of(value))  # Refuses a file outside the roots.
        load = model_format(option)[0] if option in MODELS else read_points
        return self._read(value, option, partial(load, value))

    def open_contours(self, record: dict[str, Any], sequence: xr.DataArray) -> None:
        """Replace the record's contour files by what they hold on ``sequence``."""
        labels = record.get("labels")
        if labels is not None and not {"contour", "correction"} & set(record):
            raise InputError("`labels` names the values of a mask, so it needs `contour`.")

        def opened(path: Any, phase: int | None) -> Any:
            if not isinstance(path, Path):
                return path
            key = phase, key_of(record, ("labels", "spacing", "beat", "view", "series"))
            root = self.root_of(path)
            load = partial(open_contour, path, sequence, labels=labels, phase=phase, root=root)
            return self._read(path, key, load)

        if "contour" in record:
            record["contour"] = opened(record["contour"], record.get("ed_phase"))
            if not isinstance(record["contour"], Contour):
                raise TypeError("A contour is a file, a result, or what open_contour returns.")
        if "correction" in record:
            drawn = {phase: opened(one, phase) for phase, one in record["correction"].items()}
            record["correction"] = {
                phase: np.asarray(getattr(one, "endo", one), float) for phase, one in drawn.items()
            }

    def root_of(self, path: Path) -> Path | None:
        """The root that holds the path, or else any root, with which the reader refuses it."""
        holding = [root for root in self.roots if path.is_relative_to(root)]
        return next(iter([*holding, *self.roots]), None)

    def _read(self, path: Path, key: Hashable, load: Callable[[], Any]) -> Any:
        """What ``load`` gives. It is read anew once any file that it looked for has changed."""

        def read() -> tuple[Any, dict[Path, str]]:
            with consulted_paths() as stamps:
                confine(path, self.root_of(path))
                return load(), stamps

        def is_stale(answer: tuple[Any, dict[Path, str]]) -> bool:
            return any(stamp(one) != text for one, text in answer[1].items())

        return self._cache.get("file", (path, key), read, is_stale=is_stale)[0]


def check_points(points: Points, sequence: xr.DataArray) -> None:
    """Points in RAS or in voxels would get tracks that look real."""
    grid = grid_of(sequence)
    # Tissue may lie a slice or two beyond a stack.
    reach = 0.55 * grid.size + [0, 0, 2]
    off = np.flatnonzero((np.abs(grid.to_index(points) - (grid.size - 1) / 2) > reach).any(axis=1))
    if len(off):
        raise InputError(f"In `points`, point {off[0]} lies off the image. Give them in LPS mm.")
