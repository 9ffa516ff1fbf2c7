"""How often a right mask is refused, and a wrong one accepted, on patients that tuned nothing.

CARDIOTRACK_DATA=... python -m benchmarks.chambers
"""

import os
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image

import cardiotrack as ct
from cardiotrack.anatomy.fit import fit_mask
from cardiotrack.arrays import Array
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.frames import read_image
from cardiotrack.io.source import file_source
from cardiotrack.simulate.heart import KINDS

Patient = tuple[str, xr.DataArray, Array, tuple[int, int, int]]
"""A set's name, ED and ES images, the ED mask, and its cavity, wall and other chamber."""


def patients(data: Path) -> Iterator[Patient]:
    with zipfile.ZipFile(data / "camus-frames" / "test.zip") as frames:
        for stem in (name[:-9] for name in frames.namelist() if name.endswith("ED_gt.png")):
            pair = [Image.open(frames.open(f"{stem}{n}.jpg")).convert("L") for n in ("ED", "ES")]
            images = np.array(pair)[:, np.newaxis]
            mask = np.array(Image.open(frames.open(f"{stem}ED_gt.png")))[np.newaxis]
            turns = {"CAMUS": 1, "CAMUS, apex down": -1} if "0_" in stem else {"CAMUS": 1}
            for name, step in turns.items():
                affine = np.diag([0.616, 0.616, 1, 1])
                sequence = ct.make_sequence(images[:, :, ::step], affine, modality="echo")
                yield name, sequence, mask[:, ::step], (1, 2, 3)
    for folder in sorted((data / "acdc").iterdir()):
        images = [read_image(file_source(p)) for p in sorted(folder.glob("*frame??.nii.gz"))]
        mask = read_image(file_source(min(folder.glob("*_gt.nii.gz")))).frame(0)
        pair = np.array([image.frame(0) for image in images])
        yield "ACDC", ct.make_sequence(pair, images[0].affine, modality="mr"), mask, (3, 2, 1)
    for seed, kind in enumerate(KINDS):
        for window in ("good", "poor"):
            echo = ct.simulate_echo(kind, window=window, size="plane", phases=6, seed=100 + seed)
            yield "Simulated echo", echo.sequence, echo.contour.labels.values, (1, 2, 3)


def main() -> None:
    tried: Counter = Counter()
    refused: Counter = Counter()
    for name, sequence, mask, (cavity, wall, other) in patients(
        Path(os.environ["CARDIOTRACK_DATA"])
    ):
        case = ct.Case(sequence)
        masks = {
            "Right: all labels": mask,
            "Right: cavity alone": mask == cavity,
            "Wrong: other chamber alone": mask == other,
            "Wrong: wall and cavity as one": np.isin(mask, [cavity, wall]),
        }
        for kind, values in masks.items():
            tried[name, kind] += int(values.any())
            try:
                contour = fit_mask(values.astype(np.uint8), grid_of(sequence))
                case.contour({"contour": contour, "ed_phase": 0})
            except ct.InputError:
                refused[name, kind] += int(values.any())
    print("| Set | Mask | Refused |\n|---|---|---|")
    for key in filter(tried.get, tried):
        print(f"| {key[0]} | {key[1]} | {refused[key]} of {tried[key]} |")


if __name__ == "__main__":
    main()
