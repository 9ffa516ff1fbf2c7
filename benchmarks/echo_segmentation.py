"""Score 2-D echo with no contour through ``ct.track``, on CAMUS patients that trained nothing.

python -m benchmarks.echo_segmentation [--set pairs sequences video] [--view 4CH]
"""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Literal

import av
import cyclopts
import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

import cardiotrack as ct
from benchmarks.camus import camus_cases
from benchmarks.tables import print_table
from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.geometry import dice, enclosed_volume
from cardiotrack.arrays import Array
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import InputError
from cardiotrack.result.dataset import contour_of, image_grid_of

PIXEL_MM = 0.616
VIDEO_PIXELS = 112
HEADER = (
    "Data",
    "Cases",
    "Refused",
    "Cavity Dice ED / ES",
    "Wall",
    "Atrium",
    "EF error (bias)",
    "EDV error, %",
    "View right / wrong",
    "Walls right / wrong",
    "CPU s",
)
Set = Literal["pairs", "sequences", "video"]


@dataclass
class Example:
    group: str
    view: str
    images: xr.DataArray | Path
    labels: Array
    """The experts' ``(ED or ES, 1, y, x)`` masks: 1 cavity, 2 myocardium, 3 left atrium."""
    grid: Grid
    phases: tuple[int, int]


def pairs(view: str) -> Iterator[Example]:
    path = Path(os.environ["CARDIOTRACK_DATA"]) / "camus-frames" / "test.zip"
    with zipfile.ZipFile(path) as archive:

        def both(stem: str, ending: str) -> Array:
            files = (archive.open(f"{stem}{phase}{ending}") for phase in ("ED", "ES"))
            return np.array([Image.open(file) for file in files])[:, np.newaxis]

        for name in sorted(name for name in archive.namelist() if f"{view}_ED.jpg" in name):
            stem, affine = name.removesuffix("ED.jpg"), np.diag([PIXEL_MM, PIXEL_MM, 1, 1])
            sequence = ct.make_sequence(both(stem, ".jpg"), affine)
            labels = both(stem, "_gt.png")
            yield Example(f"ED/ES pairs, {view}", view, sequence, labels, grid_of(sequence), (0, 1))


def sequences() -> Iterator[Example]:
    """Neither the view nor ED is given."""
    for case in camus_cases():
        grid, labels = (
            grid_of(case.sequence),
            np.array([case.ed.labels.values, case.es.labels.values]),
        )
        bare = ct.make_sequence(case.sequence.data, grid.affine)
        phases = case.ed_phase, case.es_phase
        yield Example("Half cycles", case.name[-3:], bare, labels, grid, phases)


def as_video(example: Example, path: Path) -> Example:
    """The same heart as a dark, small and compressed MP4 with no spacing."""

    def shrunk(frame: Array, resampling: Image.Resampling) -> Array:
        side = max(frame.shape)
        square = np.pad(frame, [((side - n) // 2, (side - n + 1) // 2) for n in frame.shape])
        return np.array(
            Image.fromarray(square.astype("u1")).resize((VIDEO_PIXELS,) * 2, resampling)
        )

    with av.open(path, "w") as video:
        size = {"width": VIDEO_PIXELS, "height": VIDEO_PIXELS}
        stream = video.add_stream("libx264", rate=50, options={"crf": "28"}, **size)
        for frame in example.images.values[:, 0]:
            dark = shrunk(200 * (frame / 255) ** 1.8, Image.Resampling.BICUBIC)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(dark, format="gray")))
        video.mux(stream.encode())
    labels = np.array([[shrunk(one[0], Image.Resampling.NEAREST)] for one in example.labels])
    grid = Grid(labels.shape[1:], np.eye(4))
    return Example("Half cycles as dark video", example.view, path, labels, grid, example.phases)


def scores(example: Example) -> dict[str, float]:
    began = process_time()
    try:
        result = ct.track(example.images)
    except InputError:
        return {"refused": 1}
    seconds, summary = process_time() - began, ct.measure(result).summary
    ours, experts = ct.move_labels(result).values[list(example.phases)], example.labels
    edv, esv = (
        enclosed_volume(
            ct.fit_mask(one, example.grid, cavity=1, myocardium=2, geometry="apical").endo
        )
        for one in experts
    )
    contour, view = contour_of(result), result.attrs["view"].upper()
    frame, side = heart_frame(contour.endo, contour.septum), 0
    if contour.septum is not None:
        # CAMUS shows the septal or inferior wall on the left.
        named = frame.septum if view == "4CH" else -frame.anterior
        side = -np.sign(named @ image_grid_of(result).directions[:, 0])
    return {
        "refused": 0,
        "ed": dice(ours[0] == 1, experts[0] == 1),
        "es": dice(ours[1] == 1, experts[1] == 1),
        "wall": np.mean([dice(ours[n] == 2, experts[n] == 2) for n in (0, 1)]),
        "atrium": np.mean([dice(ours[n] == 4, experts[n] == 3) for n in (0, 1)])
        if (ours == 4).any()
        else np.nan,
        "ef": summary.get("ef_percent", np.nan) - 100 * (1 - esv / edv),
        "edv": 100 * (enclosed_volume(contour.endo) / edv - 1),
        "view": 0 if not view else 1 if view == example.view else -1,
        "side": side,
        "seconds": seconds,
    }


def table_row(group: str, part: pd.DataFrame) -> list[object]:
    return [
        group,
        len(part),
        part.refused.sum(),
        f"{part.ed.mean():.3f} / {part.es.mean():.3f}",
        f"{part.wall.mean():.3f}",
        f"{part.atrium.mean():.3f} ({part.atrium.count()})",
        f"{part.ef.abs().mean():.1f} ({part.ef.mean():+.1f})",
        f"{part.edv.abs().mean():.1f}",
        *(f"{(part[name] > 0).sum()} / {(part[name] < 0).sum()}" for name in ("view", "side")),
        f"{part.seconds.median():.1f}",
    ]


def main(
    *,
    set: tuple[Set, ...] = ("pairs", "sequences", "video"),
    view: tuple[str, ...] = ("4CH", "2CH"),
) -> None:
    with TemporaryDirectory() as folder:
        sources = {
            "pairs": (example for one in view for example in pairs(one)),
            "sequences": sequences(),
            "video": (as_video(one, Path(folder) / "clip.mp4") for one in sequences()),
        }
        rows = [{"group": one.group, **scores(one)} for name in set for one in sources[name]]
    groups = pd.DataFrame(rows).groupby("group", sort=False)
    print_table(HEADER, (table_row(str(group), part) for group, part in groups))


if __name__ == "__main__":
    cyclopts.run(main)
