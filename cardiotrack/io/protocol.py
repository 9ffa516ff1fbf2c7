"""What an MR image's header says of how it was acquired. Descriptions mislead, and are not read.

Anonymisers remove many of these fields, so silence proves nothing: ``mr.cines`` asks the pixels.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from pydicom.tag import Tag

_NOT_MAGNITUDE = {"P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY", "VELOCITY"}
_IMAGE_TYPES = {
    "a flow measurement": {"MAG", "PCA", "M_PCA", "VELOCITY", "VELOCITY MAP", "FLOW_ENCODED"},
    "a perfusion scan": {"PERFUSION"},
    "a diffusion scan": {"DIFFUSION", "ADC"},
    "a relaxation map": {"T1 MAP", "T2 MAP", "T2_STAR MAP", "T1_MAP", "T2_MAP", "T2_STAR_MAP"},
}
_SIEMENS_FLOW = re.compile(r"_v\d+|^\*?pc[23]d")  # As in *fl2d1_v150in, for 150 cm/s.
_VELOCITY_ENCODINGS = (
    ("GEMS_ACQU_01", 0x0019, 0xCC),
    ("Philips Imaging DD 001", 0x2001, 0x1A),
)
_CHANGED = 0.1  # Of a setting's largest value.
_tag_of = cache(Tag)


def _values(dataset: Any, keyword: str) -> Any:
    """An element's values, if any. A study asks for thousands, which by keyword is much slower."""
    if (element := dataset.get(_tag_of(keyword))) is None or element.is_empty:
        return ()
    return element.value if element.VM > 1 else (element.value,)


def number(dataset: Any, *keywords: str) -> float | None:
    """The first value of the first of these elements that holds a number, if any does."""
    for keyword in keywords:
        with suppress(KeyError, IndexError, TypeError, ValueError):
            if isfinite(value := float(_values(dataset, keyword)[0])):
                return value
    return None


class Protocol:
    """One image's settings, from the ``elements`` of its frame and its file's ``header``."""

    def __init__(self, header: Any, elements: Any) -> None:
        def words(*keywords: str) -> list[str]:
            stated = (_values(one, keyword) for keyword in keywords for one in (elements, header))
            return [str(word) for word in next(filter(None, stated), [])]

        origin_and_kinds = words("FrameType", "ImageType")
        kinds = {*origin_and_kinds[2:], *words("AcquisitionContrast")}
        self.is_magnitude = _NOT_MAGNITUDE.isdisjoint([*kinds, *words("ComplexImageComponent")])
        self.is_derived = origin_and_kinds[:1] == ["DERIVED"]
        self.echo_ms = number(elements, "EchoTime", "EffectiveEchoTime")
        self.inversion_ms = number(elements, "InversionTime", "InversionTimes")
        self.flip_degrees = number(elements, "FlipAngle")
        self.purpose = next((name for name, marks in _IMAGE_TYPES.items() if kinds & marks), None)
        if (
            "YES" in words("PhaseContrast")
            or "VASCPC_GEMS" in words("ScanOptions")
            or any(map(_SIEMENS_FLOW.search, words("SequenceName", "PulseSequenceName")))
            or _encodes_velocity(header)
        ):
            self.purpose = "a flow measurement"
        elif "IR" in words("ScanningSequence") or "YES" in words("InversionRecovery"):
            self.purpose = self.purpose or (
                "prepared by an inversion or saturation pulse, as late enhancement, mapping and "
                "perfusion are"
            )


def _encodes_velocity(header: Any) -> bool:
    # Listing a group's creators sorts the whole header, so the element is looked for first.
    in_any_block = {tag & 0xFFFF00FF for tag in header.keys()}  # noqa: SIM118
    for creator, group, offset in _VELOCITY_ENCODINGS:
        if group << 16 | offset in in_any_block and creator in header.private_creators(group):
            block = header.private_block(group, creator)
            # A file with implicit types gives raw bytes, which are all 0 if the numbers are.
            value = block[offset].value if offset in block else None
            if any(value) if isinstance(value, bytes) else np.any(value):
                return True
    return False


def why_no_cine(images: Sequence[Protocol]) -> str | None:
    """What the headers of one slice's images show them to be, if that is no cine."""
    for name, values in {
        "inversion": [image.inversion_ms or 0 for image in images],
        "echo": [image.echo_ms or 0 for image in images],
    }.items():
        if min(values) > 0 and np.ptp(values) > _CHANGED * max(values):
            return f"its images differ in {name} time, as a relaxation map's do"
    return next((image.purpose for image in images if image.purpose), None)
