"""All that a person can say about a case. Images plus this record give the result.

Each option is declared here once. Python's keywords, the command's flags, a case list's columns
and the app's links all come from these declarations, and ``parse_record`` checks them all.

The command line imports this to print its help, so it must stay free of numerical libraries.
"""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, TypeVar, cast, get_origin

from cardiotrack.messages import InputError

if TYPE_CHECKING:
    import xarray as xr

    from cardiotrack.anatomy.contour import Contour
    from cardiotrack.arrays import Floats, Points
    from cardiotrack.echo.motion_model import MotionModel
    from cardiotrack.mr.valve_detection import ValveDetector
    from cardiotrack.segment.atlas import Atlas
    from cardiotrack.segment.network import Network

FilePath = str | PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kind:
    """How an option's value is checked, whether it comes as text or as a Python value."""

    parse: Callable[[Any], Any]
    expects: str
    """Completes the sentence "It takes ..."."""
    as_text: Any = str
    """The type that a command line or a table's cell gives."""


def _number(value: Any) -> float:
    # Many spreadsheets write a decimal comma.
    number = float(value.replace(",", ".") if isinstance(value, str) else value)
    if not math.isfinite(number):
        raise ValueError
    return number


def _whole(value: Any) -> int:
    if not (number := _number(value)).is_integer():
        raise ValueError
    return int(number)


def _switch(value: Any) -> bool:
    words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    return words[str(value).lower()]


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [part for part in re.split(r"[,;\s]+", value.strip("()[] ")) if part]
    return list(value) if isinstance(value, Iterable) else [value]


def numbers_kind(*counts: int) -> Kind:
    def parse(value: Any) -> tuple[float, ...]:
        if len(numbers := tuple(map(_number, _items(value)))) not in counts:
            raise ValueError
        return numbers

    return Kind(parse, f"{' or '.join(map(str, counts))} numbers between commas")


def _direction(value: Any) -> tuple[float, ...]:
    if not any(direction := numbers_kind(3).parse(value)):
        raise ValueError
    return direction


def _choice(*choices: str, **synonyms: str) -> Kind:
    by_word = {choice: choice for choice in choices} | synonyms
    return Kind(lambda word: by_word[word.lower()], ", ".join(choices), cast(Any, Literal)[choices])


def _file(value: Any) -> Any:
    return Path(value) if isinstance(value, str | PathLike) else value


def _files(value: Any) -> tuple[Any, ...]:
    return tuple(map(_file, value if isinstance(value, list | tuple) else [value]))


def _pairs(form: str, key_of: Callable[[Any], Any], value_of: Callable[[Any], Any]) -> Kind:
    def parse(given: Any) -> dict[Any, Any]:
        if isinstance(given, Mapping):
            return {key_of(key): value_of(value) for key, value in given.items()}
        texts = [given] if isinstance(given, str) else given
        pairs = [[part.strip() for part in text.split("=", 1)] for text in texts]
        parsed = {key_of(key): value_of(value) for key, value in pairs if key and value}
        if len(parsed) < len(pairs):
            raise ValueError
        return parsed

    return Kind(parse, f"{form}, with none named twice", tuple[str, ...])


def _slice_at_phase(name: Any) -> str:
    if not re.fullmatch(r"[0-9]+(@[0-9]+)?", str(name)):
        raise ValueError
    return str(name)


_EDIT = re.compile(r"ed@\d+|(endo|epi|septum|valve\d+)@\d+(:-?\d{1,5}(\.\d+)?){6}")


def _edits(value: Any) -> tuple[str, ...]:
    edits = tuple(edit for text in _items(value) for edit in _items(str(text)))
    if not all(map(_EDIT.fullmatch, edits)):
        raise ValueError
    return edits


def _per_loop(given: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(given, Mapping):
        texts, given = [given] if isinstance(given, str) else given, {}
        for text in texts:
            loop, name, value = (part.strip() for part in re.split("[:=]", text, maxsplit=2))
            name, own = SPELLINGS[name.replace("-", "_")], given.setdefault(loop, {})
            repeats = get_origin(OPTIONS[name].kind.as_text) is tuple
            own[name] = [*own.get(name, ()), value] if repeats else value
    parsed = {str(loop): parse_record(own) for loop, own in given.items()}
    if any(
        name in own for own in parsed.values() for name in (*OF_AN_EXAM, *OF_THE_PATIENT, "view")
    ):
        raise ValueError
    return parsed


PER_LOOP = Kind(
    _per_loop, "LOOP:OPTION=VALUE with one loop's option, as in 2ch:ed_phase=3", tuple[str, ...]
)
EDITS = Kind(_edits, "PART@PHASE:X:Y:Z:DX:DY:DZ or ed@PHASE", tuple[str, ...])
NUMBER = Kind(_number, "a number")
WHOLE = Kind(_whole, "a whole number")
SWITCH = Kind(_switch, "true or false", bool)
WORD = Kind(str.lower, "a name")
LABELS = Kind(lambda names: names if isinstance(names, str) else dict(names), "NAME=VALUE")
DIRECTION = Kind(_direction, "3 numbers between commas, not all zero")
SEGMENTS = Kind(lambda value: tuple(map(_whole, _items(value))), "whole numbers between commas")
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
SEX = Kind(lambda word: _SEXES[word.lower()], "female or male")
FILE = Kind(_file, "a file", Path)
FILES = Kind(_files, "files", tuple[Path, ...])
FILE_BY_PHASE = _pairs("PHASE=FILE", _whole, _file)


@dataclass(frozen=True)
class Option:
    group: Literal["Images", "Starting contour", "Echo", "MR", "Measures and files"]
    """An option of the groups Echo and MR is refused for the other's images."""
    kind: Kind
    help: str
    also: tuple[str, ...] = ()
    """Other names for it, in Python and in a case list."""


# fmt: off
class Options(TypedDict, total=False):
    """The keywords of ``track``. Positions are in LPS mm, and phases count from 0."""

    modality: Annotated["Literal['echo', 'mr', 'tagged'] | None", Option(
        "Images", _choice("echo", "mr", "tagged"), "Needed only where the input does not show it.")]
    view: Annotated["Literal['4ch', '2ch', '3ch', 'sa'] | None", Option(
        "Images", _choice("4ch", "2ch", "3ch", "sa", a4c="4ch", a2c="2ch", a3c="3ch", sax="sa"),
        "The view that a single plane shows.")]
    spacing: Annotated["float | Sequence[float] | None", Option(
        "Images", numbers_kind(1, 2, 3),
        "The voxel size in mm, as one number or X,Y,Z. Replaces the header's.",
        also=("spacing_mm", "voxel_size_mm"))]
    frame_ms: Annotated["float | None", Option(
        "Images", NUMBER, "The time between phases in ms. Replaces the header's.",
        also=("frame_time", "frame_time_ms"))]
    beat: Annotated["int | None", Option(
        "Images", WHOLE,
        "One heartbeat of a long recording, from 0. By default measures are the beats' mean.")]
    cycle: Annotated["Literal['full', 'partial'] | None", Option(
        "Images", _choice("full", "partial"),
        "Whether the last phase leads back to the first. By default the images decide.")]
    mirrored: Annotated["bool | None", Option(
        "Images", SWITCH,
        "Whether the header's axes show a mirror image, where it cannot be trusted to say.")]
    series: Annotated["Mapping[str, str] | Mapping[int, str] | None", Option(
        "Images", _pairs("SERIES=VIEW", str, str),
        "SERIES=VIEW, to correct how inspect sorts an MR study or an echo exam. May repeat.")]
    method: Annotated["str | None", Option(
        "Images", WORD,
        "The tracker, by default the most accurate. Echo has joint, combined, local and global.")]

    labels: Annotated["Mapping[str, int] | str | None", Option(
        "Starting contour", LABELS, "The mask's values, as in cavity=3,myocardium=2.")]
    ed_phase: Annotated["int | None", Option(
        "Starting contour", WHOLE,
        "The contour's phase. By default the one that its file or the images show.")]
    network: Annotated["FilePath | Network | None", Option(
        "Starting contour", FILE, "A network from train network, in place of the shipped one.")]
    correction: Annotated["Mapping[int, FilePath | Contour | Points] | None", Option(
        "Starting contour", FILE_BY_PHASE,
        "PHASE=FILE, a contour that the track must pass through. Give several for more phases.",
        also=("corrections",))]
    edits: Annotated["Sequence[str] | None", Option(
        "Starting contour", EDITS,
        "The explorer's drags in order, as its address holds them: PART@PHASE:X:Y:Z:DX:DY:DZ.")]
    septum: Annotated["Sequence[float] | Floats | None", Option(
        "Starting contour", DIRECTION,
        "X,Y,Z, the direction from the long axis to the mid-septum.")]
    towards_base: Annotated["Sequence[float] | Floats | None", Option(
        "Starting contour", DIRECTION,
        "X,Y,Z, the direction from apex to base, which one short-axis slice cannot show.")]

    clicks: Annotated["FilePath | Points | None", Option(
        "Echo", FILE,
        "A point list of the apex and two opposite mitral hinges, in place of a contour.")]
    per_loop: Annotated["Mapping[str, Mapping[str, Any]] | None", Option(
        "Echo", PER_LOOP,
        "LOOP:OPTION=VALUE, an option for one loop of an exam, as in 2ch:ed_phase=3. May repeat.")]
    standard_display: Annotated["bool | None", Option(
        "Echo", SWITCH,
        "An apical view is not flipped, so each wall is known from its side of the screen.")]
    model: Annotated["FilePath | MotionModel | Sequence[FilePath | MotionModel] | None", Option(
        "Echo", FILES, "A motion model for the combined tracker. Of several, the best fit wins.",
        also=("models",))]
    balance: Annotated["float | None", Option(
        "Echo", NUMBER,
        "The combined tracker's mix, from 0 (global) to 1 (local). 0.5 by default.")]
    exponent: Annotated["float | None", Option(
        "Echo", NUMBER,
        "How sharply the combined tracker's weights follow the gradient. 2 by default.")]
    forward_only: Annotated["bool | None", Option(
        "Echo", SWITCH, "Leave out the combined tracker's backward pass.")]
    phase_weighting: Annotated["float | None", Option(
        "Echo", NUMBER,
        "How much more the combined tracker weights the model far from ED. 0 by default.")]

    slices: Annotated["Mapping[str, str] | Mapping[int, str] | None", Option(
        "MR", _pairs("SLICE=in, SLICE=out or SLICE@PHASE=in", _slice_at_phase,
                     _choice("in", "out").parse),
        "SLICE=in or SLICE=out, to decide a basal slice; SLICE@PHASE=in around one phase only.")]
    valve_points: Annotated["FilePath | Points | None", Option(
        "MR", FILE, "A point list of the mitral hinges at ED, in place of the detected ones.")]
    atlas: Annotated["FilePath | Atlas | None", Option(
        "MR", FILE, "An atlas from train atlas.")]
    valve_model: Annotated["FilePath | ValveDetector | None", Option(
        "MR", FILE, "A detector from train valve.", also=("detector",))]

    points: Annotated["FilePath | Points | None", Option(
        "Measures and files", FILE,
        "A CSV file with columns x,y,z at ED. Their tracks are written as points.csv.")]
    bsa: Annotated["float | None", Option(
        "Measures and files", NUMBER, "The body surface area in square metres, to index volumes.",
        also=("bsa_m2", "body_surface_area", "body_surface_area_m2"))]
    height: Annotated["float | None", Option(
        "Measures and files", NUMBER, "In cm. With the weight it gives the body surface area.",
        also=("height_cm",))]
    weight: Annotated["float | None", Option(
        "Measures and files", NUMBER, "In kg.", also=("weight_kg",))]
    sex: Annotated["Literal['female', 'male'] | None", Option(
        "Measures and files", SEX, "Female or male, for the report's normal ranges.")]
    exclude: Annotated["Sequence[int] | None", Option(
        "Measures and files", SEGMENTS, "AHA segments to leave out of global strain, as in 1,7.")]
    field: Annotated["bool | None", Option(
        "Measures and files", SWITCH, "Also write every voxel's displacement as motion.nii.gz.")]
    movie: Annotated["bool | None", Option(
        "Measures and files", SWITCH, "Also write the tracked loop as movie.gif.")]
    dicom: Annotated["bool | None", Option(
        "Measures and files", SWITCH,
        "For DICOM input, also write SEG and SR in dicom/. They carry the patient's identifiers.")]


class Record(Options, total=False):
    """The options and the starting contour. What nobody has said is left out."""

    contour: Annotated["FilePath | Contour | xr.Dataset | None", Option(
        "Starting contour", FILE,
        "A mask, mesh or point list at ED. Without it the ventricle is found. A saved result "
        "brings back all that it was tracked with.",
        also=("mask", "ed_mask", "segmentation", "ed_segmentation", "ed_contour"))]
# fmt: on


_DECLARED: dict[str, Any] = {"contour": None} | Record.__annotations__
OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in _DECLARED.items()}
SPELLINGS = {other: name for name, option in OPTIONS.items() for other in (name, *option.also)}
OF_AN_EXAM = ("series", "per_loop")
OF_THE_PATIENT = ("bsa", "height", "weight", "sex")
OF_ONE_LOOP = (
    *("contour", "labels", "clicks", "ed_phase", "correction", "edits", "septum"),
    *("view", "beat", "points"),
)
"""An echo exam takes these in ``per_loop`` only."""


def parse_record(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked values of one form each, from text or from Python's. None counts as not given.

    >>> parse_record({"septum": "1,0,0", "exclude": [3], "bsa": "1,9", "view": None})
    {'septum': (1.0, 0.0, 0.0), 'exclude': (3,), 'bsa': 1.9}
    """
    record = {}
    for spelling, value in given.items():
        if spelling == "backward" and value is not None:  # As the combination's own weights say it.
            spelling, value = "forward_only", not value
        if spelling not in SPELLINGS:
            meant = "".join(f" Is it {name!r}?" for name in get_close_matches(spelling, OPTIONS, 1))
            raise TypeError(f"There is no option {spelling!r}.{meant}")
        if value is not None:
            record[SPELLINGS[spelling]] = parse_value(SPELLINGS[spelling], value)
    return record


def parse_value(name: str, value: Any, kind: Kind | None = None) -> Any:
    kind = kind or OPTIONS[name].kind
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        return kind.parse(value)
    raise InputError(f"`{name}` takes {kind.expects}, not {value!r}.")


def map_files(record: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """The record with ``change(option, value)`` in place of each file, or what stands for one."""
    changed = dict(record)
    for name, value in record.items():
        if OPTIONS[name].kind is FILE:
            changed[name] = change(name, value)
        elif OPTIONS[name].kind is FILES:
            changed[name] = tuple(change(name, one) for one in value)
        elif OPTIONS[name].kind is FILE_BY_PHASE:
            changed[name] = {phase: change(name, one) for phase, one in value.items()}
        elif OPTIONS[name].kind is PER_LOOP:
            changed[name] = {loop: map_files(own, change) for loop, own in value.items()}
    return changed


def lists_options(function: Function) -> Function:
    """Name each option in the signature and docstring, where notebooks and ``help`` look."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=type_name)
        for name, hint in Record.__annotations__.items()
        if name not in signature.parameters and (type_name := hint.__origin__.__forward_arg__)
    ]
    entries = "".join(f"\n{keyword.name}\n    {OPTIONS[keyword.name].help}" for keyword in keywords)
    function.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------{entries}"
    function.__signature__ = signature.replace(parameters=[*own, *keywords])  # type: ignore[attr-defined]
    return function
