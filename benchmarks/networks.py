"""Print the model card's figures: the networks alone, on patients that trained nothing.

Usage: CARDIOTRACK_DATA=FOLDER python -m benchmarks.networks [ECHO.onnx [MR.onnx]]
"""

import io
import os
import sys
import time
import zipfile
from itertools import groupby
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image, ImageDraw
from scipy import ndimage

from benchmarks.prediction import predict
from cardiotrack.segment.network import load_network
from cardiotrack.training import datasets

DATA = Path(os.environ["CARDIOTRACK_DATA"])
FIELDS = ("image", "labels")


def dice(first, second):
    return 2 * (first & second).sum() / max(first.sum() + second.sum(), 1)


def unchanged(images, labels):
    return images, labels


def apex_down(images, labels):
    return images[:, ::-1, ::-1], labels[:, ::-1, ::-1]


def dark_video(images, labels):
    frames = []
    for image in np.clip((images / 255 - 0.12) / 0.88, 0, 1) ** 1.6 * 200:
        frame = Image.fromarray(image.astype(np.uint8)).resize((136, 112))
        ImageDraw.Draw(frame).text((14, 2), "HR 71\n50 Hz", fill=220, font_size=7)
        frame.save(buffer := io.BytesIO(), "JPEG", quality=35)
        frames.append(np.asarray(Image.open(buffer)))
    masks = [Image.fromarray(mask).resize((136, 112), Image.Resampling.NEAREST) for mask in labels]
    return np.stack(frames)[..., 12:-12], np.stack(masks)[..., 12:-12]


def shadowed_wall(images, labels):
    y, x = np.indices(images.shape[1:])
    bearing = np.arctan2(x - images.shape[2] / 2, y + 1)
    wall = np.percentile(bearing[(labels[0] == 2) & (y > 0.3 * images.shape[1])], 85)
    return images * (1 - 0.9 * np.exp(-(((bearing - wall) / 0.12) ** 4))), labels


def degraded(images, labels):
    """Flatter contrast, blur, shading and noise; mirrored, turned and off centre."""
    noise = np.random.default_rng(0).normal(0, 0.05, (2, *images.shape))
    images = ndimage.gaussian_filter((images / 255) ** 0.6, (0, 0.9, 0.9))
    images = np.hypot(images * np.linspace(0.6, 1.4, images.shape[2]) + noise[0], noise[1])
    margins = ((0, 0), (images.shape[1] // 2, 0), (0, images.shape[1] // 2))
    return [
        np.pad(ndimage.rotate(values[:, ::-1], 130, (1, 2), order=order), margins)
        for values, order in ((images, 1), (labels, 0))
    ]


def score(network, name, samples, change, chamber):
    """Each patient's first half of images is ED, and the second ES."""
    rows = []
    for _, group in groupby(samples, lambda sample: sample.patient):
        series = list(group)
        images, truth = change(*(np.stack([getattr(s, k) for s in series]) for k in FIELDS))
        prediction = predict(network, images)
        labels, ed, es = prediction.labels, slice(len(truth) // 2), slice(len(truth) // 2, None)
        parts = [(1, ed), (1, es), (2, ...), (chamber, ed), (chamber, es)]
        scores = [dice(labels[part] == label, truth[part] == label) for label, part in parts]
        rows.append([*scores, prediction.view == series[0].view])
    print(name, change.__name__, *(f"{mean:.3f}" for mean in np.mean(rows, axis=0)), sep=" | ")


def sunnybrook(network):
    rows = []
    held = datasets.hold_out(datasets.sunnybrook_slices(DATA), 5)[1]
    for _, group in groupby(held, lambda sample: sample.patient):
        series = list(group)
        images, truth = (np.stack([getattr(s, k) for s in series]) for k in FIELDS)
        labels, walled = predict(network, images).labels, (truth == 2).any(axis=(1, 2))
        ratio = (labels == 1).sum() / (truth == 1).sum()
        rows.append([dice(labels == 1, truth == 1), dice(labels[walled] == 2, truth[walled] == 2)])
        rows[-1].append(ratio)
    print("Sunnybrook cavity, wall, volume ratio:", np.mean(rows, axis=0).round(3))


def long_axis(network):
    """Against biv-me's automatic contours, joined in order of their angle about the centre."""
    study, guides = (zipfile.ZipFile(DATA / "bivme" / f"{n}.zip") for n in ("study", "guidepoints"))
    borders = ("LAX_LV_ENDOCARDIAL", "MITRAL_VALVE", "AORTA_VALVE")
    for folder, number in (("/Se6/", "7"), ("/Se7/", "8"), ("/Se8/", "9")):
        names = [name for name in study.namelist() if folder in name and name.endswith(".dcm")]
        files = sorted((pydicom.dcmread(study.open(n)) for n in names), key=lambda f: f.TriggerTime)
        axes = np.reshape(files[0].ImageOrientationPatient, (2, 3)) / files[0].PixelSpacing[0]
        images, start = np.stack([file.pixel_array for file in files]), time.process_time()
        prediction, scores = predict(network, images), []
        ms = 1000 * (time.process_time() - start) / len(images)
        for phase, labels in enumerate(prediction.labels):
            lines = map(str.split, guides.read(f"GPFile_{phase:03}.txt").decode().splitlines())
            points = np.array([f[:3] for f in lines if f[4] == number and f[3] in borders], float)
            points = (points - files[0].ImagePositionPatient) @ axes.T
            points = points[np.argsort(np.arctan2(*(points - points.mean(axis=0)).T))]
            mask = Image.new("1", (4 * labels.shape[1], 4 * labels.shape[0]))
            ImageDraw.Draw(mask).polygon((4 * points + 2.5).ravel().tolist(), fill=1)
            scores.append(dice(labels == 1, np.asarray(mask)[2::4, 2::4]))
        print(
            f"bivme {prediction.view}: {np.mean(scores):.3f}, least {min(scores):.3f}, {ms:.1f} ms"
        )


if __name__ == "__main__":
    echo, mr = map(load_network, [*sys.argv[1:], *["echo", "mr"][len(sys.argv) - 1 :]])
    print("set | images | cavity ED | ES | wall | atrium or right ventricle ED | ES | view")
    camus = datasets.hold_out(datasets.camus_frames(DATA), 34)[1]
    score(echo, "CAMUS 2ch", [s for s in camus if s.view == "2ch"], unchanged, 4)
    for change in (unchanged, apex_down, dark_video, shadowed_wall):
        score(echo, "CAMUS 4ch", [s for s in camus if s.view == "4ch"], change, 4)
    for change in (unchanged, degraded):
        score(mr, "ACDC", datasets.hold_out(datasets.acdc_crops(DATA), 6)[1], change, 3)
    sunnybrook(mr)
    long_axis(mr)
