"""Other scans beside a real study's cines, with every telling header field removed."""

import numpy as np
import pytest
from scipy import ndimage

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.study import Study, open_study
from cardiotrack.mr.sorting import sort_study

RANDOM = np.random.default_rng(0)
CINES = dict.fromkeys(map(str, range(7001, 12002, 1000)), "sa")
CINES |= {"14001": "4ch", "16001": "3ch", "17001": "2ch"}


def noisy(frames):
    return np.abs(frames + RANDOM.normal(0, 4, frames.shape))


def scaled(frame, factors):
    return noisy(frame * np.reshape(factors, (-1, 1, 1, 1)))


def perfusion(cine):
    """Only the heart takes up contrast, and the patient breathes."""
    heart = ndimage.gaussian_filter(np.ptp(cine, axis=0), 6)
    bolus = np.exp(-(((np.arange(50) - 18) / 7) ** 2)).reshape(-1, 1, 1, 1)
    frames = cine[-1] * (0.3 + bolus * (heart > 0.4 * heart.max()))
    return noisy(np.array([np.roll(f, n % 5, axis=1) for n, f in enumerate(frames)]))


SCANS = {
    "perfusion": (perfusion, None),
    "T1 map": (lambda cine: scaled(cine[-1], [0.8, 0.7, 0.1, 0.2, 0.5, 0.6, 0.8, 0.9]), None),
    "T2 map": (lambda cine: scaled(cine[-1], [1, 0.7, 0.45]), None),
    "inversion scout": (lambda cine: cine * scaled(1000, abs(np.linspace(-0.5, 1, 25))) / 1000, 33),
    "late enhancement, twice": (lambda cine: noisy(cine[[-1, -3]]), None),
    "still": (lambda cine: scaled(cine[-1], np.ones(25)), 33),
    "fading": (lambda cine: scaled(cine[-1], np.linspace(1, 0.75, 13)), 66),
    "flow anatomy": (lambda cine: 9 * np.sqrt(cine), 33),
    "flow speed": (lambda cine: 2 * abs(cine - cine.mean(axis=0)), 33),
    "flow phase": (lambda cine: 2048 + 4 * (cine - cine.mean(axis=0)), 33),
    "real time": (lambda cine: noisy(cine[np.arange(75) % 25]), 33),
    "two short beats": (lambda cine: noisy(cine[2 * np.arange(25) % 25]), 66),
}


@pytest.fixture(scope="module")
def uses(real_data):
    """Each scan follows the cines, on a short-axis plane and on the 4-chamber one."""
    cines = [one.persist() for one in open_study(real_data / "bivme" / "study.zip").series]
    series = list(cines)
    for cine in (one for one in cines if one.series_number in (9001, 14001)):
        for name, (make, frame_ms) in SCANS.items():
            frames = make(cine.values.astype(np.float32)).astype(np.float32)
            times = frame_ms and frame_ms * np.arange(len(frames))
            facts = {"series_number": 30000 + len(series), "description": name}
            series.append(make_sequence(frames, grid_of(cine).affine, time_ms=times, **facts))
    return sort_study(Study(tuple(series))).table()


def test_the_cines_keep_their_places(uses):
    assert {row["series"]: row["view"] for row in uses if row["view"] != "unused"} == CINES


@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        ("T1 map", "brightness changes"),
        ("T2 map", "brightness changes"),
        ("inversion scout", "brightness changes"),
        ("still", "nothing in it moves"),
        ("fading", "nothing in it moves"),
        ("real time", "not gated"),
        ("two short beats", "not gated"),
        ("flow phase", "phase images"),
    ],
)
def test_the_others_are_unused_for_what_they_show(uses, scan, reason):
    assert [reason in row["reason"] for row in uses if row["description"] == scan] == [True, True]
