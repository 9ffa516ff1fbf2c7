"""Score 2-D echo with no contour through ``ct.track``, on CAMUS patients that trained nothing.

python -m benchmarks.echo_segmentation [--set pairs sequences video hidden] [--view 4CH] [--peer]

``--held-out`` takes the pairs from the patients that are kept for tuning. ``--peer`` scores
``benchmarks.plain_unet`` instead, on the experts' own ED and ES frames.
"""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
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
from scipy.ndimage import gaussian_filter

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
from cardiotrack.segment.echo_view import hides_a_wall, one_sided_doubt, segment_view
from cardiotrack.segment.network import load_network
from cardiotrack.training.datasets import held_out_names

PIXEL_MM = 0.616
VIDEO_PIXELS = 112
HEADER = (
    "Data",
    "Cases",
    "No EF",
    "Cavity Dice ED / ES",
    "Wall",
    "Atrium",
    "EF error (bias)",
    "EDV error, %",
    "View right / wrong",
    "Walls right / wrong",
    "CPU s",
)
Set = Literal["pairs", "sequences", "video", "hidden"]


@dataclass
class Example:
    group: str
    view: str
    images: xr.DataArray | Path
    labels: Array
    """The experts' ``(ED or ES, 1, y, x)`` masks: 1 cavity, 2 myocardium, 3 left atrium."""
    grid: Grid
    phases: tuple[int, int]


def pairs(view: str, held_out: bool = False) -> Iterator[Example]:
    folder = Path(os.environ["CARDIOTRACK_DATA"]) / "camus-frames"
    with zipfile.ZipFile(folder / ("train.zip" if held_out else "test.zip")) as archive:

        def both(stem: str, ending: str) -> Array:
            files = (archive.open(f"{stem}{phase}{ending}") for phase in ("ED", "ES"))
            return np.array([Image.open(file) for file in files])[:, np.newaxis]

        names = sorted(name for name in archive.namelist() if f"{view}_ED.jpg" in name)
        for name in sorted(held_out_names(names, 34)) if held_out else names:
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


def with_hidden_wall(example: Example, number: int) -> Example:
    """The same heart with its left or right wall wholly under a shadow or static clutter."""
    images, cavity = example.images.values, example.labels[0, 0] == 1
    (rows, columns), (y, x) = np.nonzero(cavity), np.indices(cavity.shape)
    height = np.ptp(rows)
    widths = (x - np.polyval(np.polyfit(rows, columns, 1), y)) * height / len(rows) * (-1) ** number
    is_covered = (abs(widths - 0.7) < 0.6) & (abs(y - rows.min() - 0.55 * height) < height / 2)
    grain = gaussian_filter(np.random.default_rng(number).normal(size=y.shape), height / 130)
    cover = 1 + 0.25 * grain / grain.std() if number // 2 % 2 else 0.3
    cover = cover * images[0, 0][cavity].mean() * images.any(axis=0)
    hidden = images + gaussian_filter(1.0 * is_covered, height / 40) * (cover - images)
    sequence = ct.make_sequence(hidden.clip(0, 255).astype("u1"), example.grid.affine)
    return replace(example, group="Half cycles, a wall hidden", images=sequence)


def _volumes(labels: Array, grid: Grid) -> Array:
    fit = partial(ct.fit_mask, grid=grid, cavity=1, myocardium=2, geometry="apical")
    return np.array([enclosed_volume(fit(one).endo) for one in labels])


def _errors(example: Example, ours: Array, edv: float, ef: float) -> dict[str, float]:
    experts, true = example.labels, _volumes(example.labels, example.grid)
    return {
        "ed": dice(ours[0] == 1, experts[0] == 1),
        "es": dice(ours[1] == 1, experts[1] == 1),
        "wall": np.mean([dice(ours[n] == 2, experts[n] == 2) for n in (0, 1)]),
        "atrium": np.mean([dice(ours[n] == 4, experts[n] == 3) for n in (0, 1)])
        if (ours == 4).any()
        else np.nan,
        "ef": ef - 100 * (1 - true[1] / true[0]),
        "edv": 100 * (edv / true[0] - 1),
    }


def peer_scores(example: Example) -> dict[str, float]:
    from benchmarks.plain_unet import segment  # It needs torch.

    images = example.images
    frames = (ct.open_sequence(images) if isinstance(images, Path) else images).values
    began = process_time()
    ours = segment(frames[list(example.phases)])
    seconds = process_time() - began
    try:
        edv, esv = _volumes(ours * (ours < 3), example.grid)
    except InputError:
        edv = esv = np.nan
    return _errors(example, ours, edv, 100 * (1 - esv / edv)) | {"seconds": seconds}


def scores(example: Example) -> dict[str, float]:
    began = process_time()
    try:
        result = ct.track(example.images)
    except InputError:
        return {}
    seconds, summary = process_time() - began, ct.measure(result).summary
    # A sequence that was taken for several beats is scored on the nearest phases that it kept.
    phases = np.subtract(example.phases, result.attrs.get("first_phase", 0))
    ours = ct.move_labels(result)[phases.clip(0, result.sizes["phase"] - 1)].values
    contour, view = contour_of(result), result.attrs["view"].upper()
    frame, side = heart_frame(contour.endo, contour.septum), 0
    if contour.septum is not None:
        # CAMUS shows the septal or inferior wall on the left.
        named = frame.septum if view == "4CH" else -frame.anterior
        side = -np.sign(named @ image_grid_of(result).directions[:, 0])
    ef = summary.get("ef_percent", np.nan)
    edv = np.nan if np.isnan(ef) else enclosed_volume(contour.endo)
    return _errors(example, ours, edv, ef) | {
        "view": 0 if not view else 1 if view == example.view else -1,
        "side": side,
        "seconds": seconds,
    }


def table_row(group: str, part: pd.DataFrame) -> list[object]:
    return [
        group,
        len(part),
        part.ef.isna().sum(),
        f"{part.ed.mean():.3f} / {part.es.mean():.3f}",
        f"{part.wall.mean():.3f}",
        f"{part.atrium.mean():.3f} ({part.atrium.count()})",
        f"{part.ef.abs().mean():.1f} ({part.ef.mean():+.1f})",
        f"{part.edv.abs().mean():.1f}",
        *(f"{(part[name] > 0).sum()} / {(part[name] < 0).sum()}" for name in ("view", "side")),
        f"{part.seconds.median():.1f}",
    ]


def print_doubts(examples: list[Example]) -> None:
    """What ``echo_view.hides_a_wall`` goes by, for the pairs as they are and with a wall hidden."""
    hidden = [with_hidden_wall(one, number) for number, one in enumerate(examples)]
    for name, some in {"Whole": examples, "Hidden": hidden}.items():
        seen = [segment_view(one.images, load_network("echo")) for one in some]
        doubts = np.quantile([one_sided_doubt(one) for one in seen], np.linspace(0, 1, 5)).round(3)
        print(f"{name}: {sum(map(hides_a_wall, seen))} of {len(seen)} withheld; quartiles {doubts}")


def main(
    *,
    set: tuple[Set, ...] = ("pairs", "sequences", "video", "hidden"),
    view: tuple[str, ...] = ("4CH", "2CH"),
    held_out: bool = False,
    peer: bool = False,
) -> None:
    score = peer_scores if peer else scores
    with TemporaryDirectory() as folder:
        sources = {
            "pairs": (example for one in view for example in pairs(one, held_out)),
            "sequences": sequences(),
            "video": (as_video(one, Path(folder) / "clip.mp4") for one in sequences()),
            "hidden": (with_hidden_wall(one, number) for number, one in enumerate(sequences())),
        }
        rows = [{"group": one.group, **score(one)} for name in set for one in sources[name]]
    groups = pd.DataFrame([{"view": 0, "side": 0} | row for row in rows]).groupby(
        "group", sort=False
    )
    print_table(HEADER, (table_row(str(group), part) for group, part in groups))
    if "hidden" in set and not peer:
        print_doubts([example for one in view for example in pairs(one, held_out)])


if __name__ == "__main__":
    cyclopts.run(main)
