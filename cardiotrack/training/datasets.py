"""Real training images: the public sets in the data folder, and a user's own."""

import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage

from cardiotrack.anatomy.contour import CAVITY, LEFT_ATRIUM, MYOCARDIUM, RIGHT_VENTRICLE
from cardiotrack.arrays import Array
from cardiotrack.messages import InputError
from cardiotrack.segment.region import LABELS, Region, heart_region
from cardiotrack.training.samples import Sample, to_bytes


def held_out_names(patients: Iterable[str], count: int) -> set[str]:
    """``count`` patients, evenly spaced by name so that every diagnosis has a share."""
    names = sorted(set(patients))
    return {names[(2 * n + 1) * len(names) // (2 * count)] for n in range(count)}


def hold_out(samples: Sequence[Sample], count: int) -> tuple[list[Sample], list[Sample]]:
    """The samples that train, and those of ``count`` patients that do not."""
    held = held_out_names((sample.patient for sample in samples), count)
    return [s for s in samples if s.patient not in held], [s for s in samples if s.patient in held]


def labelled_series(
    images: Array, labels: Array, *, view: str | None = None, pixel_aspect: float = 1.0
) -> list[Sample]:
    """A user's ``(..., row, column)`` images of one series, with masks of the same shape.

    The masks hold 1 for the cavity, 2 the myocardium, 3 the right ventricle and 4 the left atrium.
    A structure that no mask shows counts as not drawn, rather than as absent.
    """
    if images.shape != labels.shape or images.ndim < 2:
        raise InputError(f"Images of shape {images.shape} do not fit masks of {labels.shape}.")
    if unknown := set(np.unique(labels).tolist()) - set(LABELS.values()):
        raise InputError(f"A training mask holds the labels 0 to 4, not {min(unknown)}.")
    images, labels = (
        ndimage.zoom(values.reshape(-1, *values.shape[-2:]), (1, pixel_aspect, 1), order=order)
        for values, order in ((np.nan_to_num(images).astype("f4"), 1), (labels.astype("u1"), 0))
    )
    region = heart_region(labels)
    if region is None:
        raise InputError("A training mask must show the cavity, as label 1.")
    unlabelled = tuple(value for value in range(2, len(LABELS)) if value not in labels)
    return [
        Sample(to_bytes(image), drawn, region, view, unlabelled)
        for image, drawn in zip(images, labels, strict=True)
    ]


def camus_frames(data: Path) -> list[Sample]:
    """Each view's ED and then its ES frame. They share a region, as they do in prediction."""
    values, samples = np.array([0, CAVITY, MYOCARDIUM, LEFT_ATRIUM], np.uint8), []
    with zipfile.ZipFile(_existing(data / "camus-frames" / "train.zip")) as archive:
        for name in sorted(name for name in archive.namelist() if name.endswith("ED.jpg")):
            patient, view, _ = name.split("_")
            stems = [f"{patient}_{view}_{phase}" for phase in ("ED", "ES")]
            ed, es = (_picture(archive, f"{stem}.jpg") for stem in stems)
            labels = values[np.array([_picture(archive, f"{stem}_gt.png") for stem in stems])]
            if region := heart_region(labels):
                systole = Sample(es, labels[1], region, view.lower(), patient=patient)
                samples += [replace(systole, image=ed, labels=labels[0], systole=systole), systole]
    return samples


def acdc_crops(data: Path) -> list[Sample]:
    """Every slice, with the ED stack before the ES stack."""
    values, samples = np.array([0, RIGHT_VENTRICLE, MYOCARDIUM, CAVITY], np.uint8), []
    for path in sorted(_existing(data / "acdc-crops").glob("*_gt.nii.gz")):
        images = _slices(path.with_name(path.name.replace("_gt", "")))
        labels = values[_slices(path)]
        if region := heart_region(labels):
            samples += [
                Sample(image, drawn, region, "sax", patient=path.name.split("_")[0])
                for image, drawn in zip(images, labels, strict=True)
            ]
    return samples


def sunnybrook_slices(data: Path) -> list[Sample]:
    samples = []
    with zipfile.ZipFile(_existing(data / "sunnybrook-slices" / "train.zip")) as archive:
        names = set(archive.namelist())
        for stem in sorted(name[:-9] for name in names if name.endswith("_endo.png")):
            cavity = _picture(archive, f"{stem}_endo.png") > 0
            labels, has_wall = np.zeros(cavity.shape, np.uint8), f"{stem}_epi.png" in names
            if has_wall:
                labels[_picture(archive, f"{stem}_epi.png") > 0] = MYOCARDIUM
            labels[cavity] = CAVITY
            # The right ventricle was not drawn, but in this set it lies to the upper left, and a
            # region of 160 mm is what both ventricles give in an adult.
            row, column = np.argwhere(cavity).mean(axis=0).tolist()
            region = Region(row - 2, column - 11, 116, -0.55 * np.pi)
            unlabelled = (RIGHT_VENTRICLE,) if has_wall else (RIGHT_VENTRICLE, MYOCARDIUM)
            image = to_bytes(_picture(archive, f"{stem}.png"))
            samples.append(Sample(image, labels, region, "sax", unlabelled, stem.split("_")[0]))
    return samples


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"The training set {path} is missing. The data manifest says where it is.")
    return path


def _picture(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as file:
        return np.asarray(Image.open(file).convert("L"))


def _slices(path: Path) -> Array:
    values = np.asarray(nibabel.Nifti1Image.from_filename(path).dataobj).astype(np.uint8).T
    return values.reshape(-1, *values.shape[-2:])
