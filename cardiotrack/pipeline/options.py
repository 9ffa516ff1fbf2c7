"""What can be set for one case: the options of ``track``, and the columns of a case list.

The command line imports this to print its help, so it must stay free of numerical libraries.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from cardiotrack.messages import InputError

_IMAGES, _START, _ECHO, _MR, _OUTPUT = (
    Parameter(group=Group.create_ordered(name))
    for name in ("Images", "Starting contour", "Echo", "MR", "Measures and files")
)
_NEGATIVE_NUMBERS = Parameter(allow_leading_hyphen=True)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings as a user types them. Positions are in LPS mm, and phases count from 0."""

    modality: Annotated[Literal["echo", "mr", "tagged"] | None, _IMAGES] = None
    """Needed only where the input does not show it."""
    view: Annotated[Literal["4ch", "2ch", "3ch", "sa"] | None, _IMAGES] = None
    """The view that a single plane shows."""
    spacing: Annotated[str | None, _IMAGES] = None
    """The voxel size in mm, as one number or X,Y,Z. Replaces the header's."""
    frame_ms: Annotated[float | None, _IMAGES] = None
    """The time between phases. Replaces the header's."""
    beat: Annotated[int | None, _IMAGES] = None
    """The heartbeat to take from a long recording, from 0."""
    cycle: Annotated[Literal["full", "partial"] | None, _IMAGES] = None
    """Whether the last phase leads back to the first. By default the images decide."""
    mirrored: Annotated[bool | None, _IMAGES, Parameter(negative="`no_mirrored`")] = None
    """Whether the header's axes show a mirror image, where it cannot be trusted to say."""
    method: Annotated[str | None, _IMAGES] = None
    """The tracker, by default the most accurate. Echo has joint, combined, local and global."""

    contour: Annotated[Path | None, _START] = None
    """A mask, mesh or point list at ED, or a saved result. Without it the ventricle is found."""
    labels: Annotated[str | None, _START] = None
    """The mask's values, as in cavity=3,myocardium=2."""
    ed_phase: Annotated[int | None, _START] = None
    """The contour's phase. By default the one that its file or the images show."""
    correction: Annotated[tuple[str, ...], _START] = ()
    """PHASE=FILE, a contour that the track must pass through. Repeat it for more phases."""
    septum: Annotated[str | None, _START, _NEGATIVE_NUMBERS] = None
    """X,Y,Z, the direction from the long axis to the mid-septum."""
    towards_base: Annotated[str | None, _START, _NEGATIVE_NUMBERS] = None
    """X,Y,Z, the direction from apex to base, which one short-axis slice cannot show."""

    clicks: Annotated[Path | None, _ECHO] = None
    """A point list of the apex and two opposite mitral hinges, in place of a contour."""
    model: Annotated[tuple[Path, ...], _ECHO] = ()
    """A motion model for the combined tracker. Of several, the best fit wins."""
    balance: Annotated[float | None, _ECHO] = None
    """The combined tracker's mix, from 0 (global) to 1 (local). 0.5 by default."""
    exponent: Annotated[float | None, _ECHO] = None
    """How sharply the combined tracker's weights follow the gradient. 2 by default."""
    forward_only: Annotated[bool, _ECHO] = False
    """Leave out the combined tracker's backward pass."""
    phase_weighting: Annotated[float | None, _ECHO] = None
    """How much more the combined tracker trusts the model far from ED. 0 by default."""

    series: Annotated[tuple[str, ...], _MR] = ()
    """NUMBER=VIEW, to correct the sorting that inspect shows. Repeat it for more series."""
    valve_points: Annotated[Path | None, _MR] = None
    """A point list of the mitral hinges at ED, in place of the detected ones."""
    atlas: Annotated[Path | None, _MR] = None
    """An atlas from train atlas."""
    valve_model: Annotated[Path | None, _MR] = None
    """A detector from train valve."""

    points: Annotated[Path | None, _OUTPUT] = None
    """A CSV file with columns x,y,z at ED. Their tracks are written as points.csv."""
    bsa: Annotated[float | None, _OUTPUT] = None
    """The body surface area in square metres, to index volumes."""
    exclude: Annotated[str | None, _OUTPUT] = None
    """AHA segments to leave out of global strain, as in 1,7."""
    field: Annotated[bool, _OUTPUT] = False
    """Also write every voxel's displacement as motion.nii.gz."""
    movie: Annotated[bool, _OUTPUT] = False
    """Also write the tracked loop as movie.gif."""


def parse_numbers(text: str | None, option: str, *counts: int) -> tuple[float, ...] | None:
    """Numbers between commas, of which there must be one of ``counts``."""
    if text is None:
        return None
    try:
        numbers = tuple(float(part) for part in text.split(","))
    except ValueError:
        numbers = ()
    if len(numbers) not in counts or not all(map(math.isfinite, numbers)):
        wanted = " or ".join(map(str, counts))
        raise InputError(f"{option} takes {wanted} numbers between commas, not {text!r}.")
    return numbers


def parse_whole(text: str, option: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"{option} needs a whole number where it has {text!r}.") from None


def parse_pairs(texts: tuple[str, ...], option: str, example: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"{option} takes the form {example}, not {text!r}.")
        if key in pairs:
            raise InputError(f"{option} names {key} twice.")
        pairs[key] = value
    return pairs


def parse_corrections(texts: tuple[str, ...]) -> dict[int, Path]:
    pairs = parse_pairs(texts, "`correction`", "PHASE=FILE")
    return {parse_whole(phase, "`correction`"): Path(file) for phase, file in pairs.items()}
