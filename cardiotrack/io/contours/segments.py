"""Flatten a 3D Slicer segmentation, whose segments have names and may lie in several layers."""

import re

import numpy as np

from cardiotrack.arrays import Array
from cardiotrack.io.recording import Recording

_MYOCARDIUM = re.compile(r"myo|wall|epi")
_CAVITY = re.compile(r"(?<![a-z])lv(?![a-z])|left.?ventric|cavity|blood|endo")
_ELSEWHERE = re.compile(r"(?<![a-z])(rv|la|ra)(?![a-z])|right|atri|aort|papil")


def merge_segments(segmentation: Recording) -> tuple[Array, dict[str, int]]:
    """One mask, and the labels of cavity and myocardium where the names leave no doubt."""
    segments = segmentation.facts["segments"]
    layers = [segmentation.frame(layer) for layer in range(segmentation.phases)]
    stored = [value for _, _, value in segments]
    labels = stored if len(set(stored)) == len(stored) else range(1, len(stored) + 1)
    regions = {
        label: layers[layer] == value
        for label, (_, layer, value) in zip(labels, segments, strict=True)
    }
    merged = np.zeros(segmentation.shape[1:], np.min_scalar_type(max(labels)))
    # The largest first, so that a filled epicardium does not hide the cavity.
    for label in sorted(regions, key=lambda label: -np.count_nonzero(regions[label])):
        merged[regions[label]] = label
    names = {label: name.casefold() for label, (name, _, _) in zip(labels, segments, strict=True)}
    left = {
        label: name
        for label, name in names.items()
        if regions[label].any() and not _ELSEWHERE.search(name)
    }
    walls = [label for label, name in left.items() if _MYOCARDIUM.search(name)]
    cavities = [
        label for label, name in left.items() if _CAVITY.search(name) and label not in walls
    ]
    roles = {"cavity": cavities, "myocardium": walls}
    return merged, {role: found[0] for role, found in roles.items() if len(found) == 1}
