"""The probabilistic atlas of the heart's tissues."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.grid import Grid
from cardiotrack.io.source import PathLike
from cardiotrack.io.store import open_arrays, save_arrays
from cardiotrack.messages import InputError
from cardiotrack.segment.region import RIGHT_VENTRICLE

OTHER, TISSUE_COUNT = 0, 4
"""The atlas's channels are a mask's values: other, cavity, myocardium and right ventricle."""
RADIUS_MM, LENGTH_MM = 26.0, 88.0
"""The cavity's greatest radius and its length in the atlas. Each heart is scaled to them."""
GRID = Grid.from_axes((50, 49, 58), 2.5 * np.eye(3), np.array([-52.5, -60.0, -107.5]))
"""In the heart's frame: x towards the septum, y anterior, z from the mitral centre upwards."""
DEFAULT_PATH = Path(__file__).with_name("default_atlas.npz")
_KIND = "segmentation atlas"


@dataclass(frozen=True, eq=False)
class Atlas:
    tissues: Floats
    """``(tissue, z, y, x)`` probabilities on ``GRID``."""
    atria: Floats
    """``(z, y, x)``: the share of the surroundings that is the atria's and arteries' blood."""
    trained_on: str

    @property
    def tissues_for_em(self) -> Floats:
        """With the atria counted as right ventricle, or EM would take their blood for cavity."""
        tissues, blood = self.tissues.copy(), self.atria * self.tissues[OTHER]
        tissues[OTHER] -= blood
        tissues[RIGHT_VENTRICLE] += blood
        return tissues


def average_labels(aligned: Iterable[Array]) -> Floats:
    """Tissue probabilities from label volumes on ``GRID``.

    Each counts with its mirror image too, since headers do not always give the handedness.
    """
    counts = np.zeros((TISSUE_COUNT, *GRID.shape), np.float32)
    for labels in aligned:
        counts += labels == np.arange(TISSUE_COUNT)[:, np.newaxis, np.newaxis, np.newaxis]
    counts = ndimage.gaussian_filter(counts + counts[:, :, ::-1], (0, 0.6, 0.6, 0.6))
    inner = counts[:, 1:-1, 1:-1, 1:-1] / counts.sum(axis=0)[1:-1, 1:-1, 1:-1]
    # The border's values hold for all space beyond it.
    tissues = np.pad(inner, [(0, 0), (1, 1), (1, 1), (1, 1)])
    tissues[OTHER] += 1 - tissues.sum(axis=0)
    return tissues


def save_atlas(atlas: Atlas, path: PathLike) -> None:
    arrays = {"tissues": atlas.tissues, "atria": atlas.atria}
    halves = {name: values.astype(np.float16) for name, values in arrays.items()}
    save_arrays(path, _KIND, {**halves, "trained_on": atlas.trained_on})


def load_atlas(path: PathLike, *, root: PathLike | None = None) -> Atlas:
    """Open an atlas. Earlier files also hold a phantom network's weights, which are not read."""
    stored = open_arrays(path, _KIND, root=root)
    shapes = {"tissues": (TISSUE_COUNT, *GRID.shape), "atria": GRID.shape}
    for name, shape in {**shapes, "trained_on": ()}.items():
        if name not in stored or stored[name].shape != shape:
            raise InputError(f"{Path(path).name} is not a whole atlas: its {name} is damaged.")
    tissues, atria = (stored[name].astype(np.float32) for name in shapes)
    return Atlas(tissues, atria, str(stored["trained_on"]))


@cache
def default_atlas() -> Atlas:
    return load_atlas(DEFAULT_PATH)
