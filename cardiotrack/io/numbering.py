"""Find the frames of a sequence among files, by the numbers in their names."""

import re
from collections import defaultdict
from collections.abc import Iterable

from cardiotrack.io.source import Source

_DIGITS = re.compile(r"(\d+)")
_EXTENSION = re.compile(r"(\.[a-z][a-z0-9]*)+$")


def natural_key(name: str) -> list[str | int]:
    """Sorts ``frame2`` before ``frame10``, in any case.

    >>> sorted(["F10", "f2"], key=natural_key)
    ['f2', 'F10']
    """
    return [int(part) if n % 2 else part for n, part in enumerate(_DIGITS.split(name.casefold()))]


def without_extension(name: str) -> str:
    """The name in lower case, without extensions such as ``.nii.gz``."""
    return _EXTENSION.sub("", name.casefold())


def numbers_in(source: Source) -> list[int]:
    return [int(digits) for digits in _DIGITS.findall(without_extension(source.name))]


def numbered_series(sources: Iterable[Source]) -> list[list[Source]]:
    """Group files of one folder whose names differ only in their last number that varies."""
    alike = defaultdict(list)
    for source in sources:
        alike[
            source.path.parent,
            _DIGITS.sub("#", without_extension(source.name)),
            source.path.suffix.lower(),
        ].append(source)
    series = defaultdict(list)
    for pattern, group in alike.items():
        counter = _counter_position(group)
        for source in sorted(group, key=numbers_in):
            series[pattern, *numbers_in(source)[:counter]].append(source)
    return list(series.values())


def frame_numbers(series: list[Source]) -> list[int]:
    """The number that counts the files of a series."""
    counter = _counter_position(series)
    return [numbers_in(source)[counter] for source in series]


def _counter_position(group: list[Source]) -> int:
    columns = zip(*map(numbers_in, group), strict=True)
    return max((n for n, column in enumerate(columns) if len(set(column)) > 1), default=0)
