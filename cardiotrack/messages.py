"""What cardiotrack tells its user: errors, warnings, and the options that they name.

A message names an option as Python's keyword between backticks, such as `frame_ms`. The command
line shows that as a flag, and a page in plain words.
"""

import re
from dataclasses import dataclass

_OPTION = re.compile(r"`([a-z_]+)`")
_FLAG = re.compile(r"(?<![^ (])--([a-z][a-z-]+)")
_FOLDERS = re.compile(
    r"""(?<![^\s'"(=\[])(?:[A-Za-z]:\\|/)(?:[^\s/\\'"](?:(?![.,:] | /)[^/\\'"\n])*[/\\])+"""
)
"""An absolute path up to its last name. A folder's name may hold spaces, but no clause's end."""
_PLAIN_WORDS = {
    "bsa": "Body surface",
    "clicks": "Three clicks",
    "ed_phase": "ED phase",
    "frame_ms": "Frame time",
    "model": "Motion model",
    "valve_model": "Valve detector",
}

_AT_ED = ("edv_ml", "ed_area_mm2")
_EMPTYING = ("esv_ml", "sv_ml", "ef_percent", "es_area_mm2", "fac_percent")
_ALONG = ("gls_percent", "gls_mid_percent", "mapse_mm")
_MOTION = (*_ALONG, "gcs_percent", "gcs_mid_percent", "grs_percent")
_ALL = (*_AT_ED, "mass_g", *_EMPTYING, *_MOTION)
CONCERNS = {
    "contour-misfit": _ALL,
    "mask-in-pieces": _ALL,
    "mask-shape": _ALL,
    "no-wall": _ALL,
    "several-hearts": _ALL,
    "too-few-slices": _ALL,
    "views-disagree": _ALL,
    "unclassified": _ALL,
    "uncertain-contour": _ALL,
    "contour-from-tags": (*_AT_ED, "mass_g", *_EMPTYING),
    "not-end-diastole": _ALL,
    "low-confidence": (*_EMPTYING, *_MOTION),
    "no-emptying": (*_EMPTYING, *_MOTION),
    "too-few-phases": (*_EMPTYING, *_MOTION),
    "wall-folds": (*_EMPTYING, *_MOTION),
    "uncertain-valve": (*_EMPTYING, *_ALONG),
    "valve-lost": (*_EMPTYING, *_ALONG),
    "wide-interval": _EMPTYING,
    "apex-moves": _ALONG,
}
"""By a warning's code, the main measures that it concerns."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause."""


@dataclass(frozen=True)
class CaseWarning:
    """A reason why a result may be wrong."""

    code: str
    """For scripts, such as ``"contour-misfit"``. Codes stay the same when wording changes."""
    cause: str
    remedy: str = ""
    measures: tuple[str, ...] = ()
    """The summary's keys that it concerns, by default those of its code in ``CONCERNS``."""

    def __post_init__(self) -> None:
        measures = tuple(self.measures) or CONCERNS.get(self.code, _ALL)  # JSON gives a list.
        object.__setattr__(self, "measures", measures)

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


def with_flags(message: object) -> str:
    """For the command line.

    >>> with_flags("Give it with `frame_ms`.")
    'Give it with --frame-ms.'
    """
    return _OPTION.sub(lambda option: "--" + option[1].replace("_", "-"), str(message))


def from_flags(text: str) -> str:
    """The message behind text that was stored in the command line's wording.

    >>> from_flags("Give it with --frame-ms.")
    'Give it with `frame_ms`.'
    """
    return _FLAG.sub(lambda flag: f"`{flag[1].replace('-', '_')}`", text)


def with_plain_words(message: object) -> str:
    """For a page, where each option is a labelled control.

    >>> with_plain_words("Give it with `frame_ms`.")
    'Give it with “Frame time”.'
    """
    return _OPTION.sub(lambda option: f"“{label_of(option[1])}”", str(message))


def without_folders(message: object) -> str:
    """For pages and outputs, which travel beyond the computer whose paths a message may name.

    >>> without_folders("/srv/my data/a.nii is not '/tmp/x1/b.raw': Input/output error, 3 mL/m2.")
    "a.nii is not 'b.raw': Input/output error, 3 mL/m2."
    """
    return _FOLDERS.sub("", str(message))


def label_of(option: str) -> str:
    return _PLAIN_WORDS.get(option, option.replace("_", " ").capitalize())
