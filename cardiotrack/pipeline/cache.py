"""What each stage has answered for a case, kept by the options that the stage read."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from threading import Lock
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")

_REMEMBERED = {
    "read": 2,
    "classify": 2,
    "survey": 1,
    "beat": 2,
    "other beats": 2,
    "segment": 1,
    "file": 16,
    "contour": 4,
    "flow": 1,
    "align": 1,
    "track": 4,
}
"""How many answers each stage keeps, so that Undo and a change of method are quick."""


class StageCache:
    """Threads may share one. A stage computes one answer at a time, and the others wait for it."""

    def __init__(self) -> None:
        self._answers: dict[str, dict[Hashable, Any]] = {stage: {} for stage in _REMEMBERED}
        self._locks = {stage: Lock() for stage in _REMEMBERED}

    def get(
        self,
        stage: str,
        key: Hashable,
        compute: Callable[[], Value],
        *,
        is_stale: Callable[[Value], bool] | None = None,
    ) -> Value:
        with self._locks[stage]:
            answers = self._answers[stage]
            if is_stale and key in answers and is_stale(answers[key]):
                del answers[key]
            answers[key] = answer = answers.pop(key) if key in answers else compute()
            if len(answers) > _REMEMBERED[stage]:
                del answers[next(iter(answers))]
            return answer

    def copy(self) -> "StageCache":
        twin = StageCache()
        for stage, lock in self._locks.items():
            with lock:
                twin._answers[stage].update(self._answers[stage])
        return twin


def key_of(record: Mapping[str, Any], names: Iterable[str]) -> Hashable:
    """Some options' values as a key. Contours and models count by identity."""

    def frozen(value: Any) -> Hashable:
        if isinstance(value, Mapping):
            return tuple((key, frozen(one)) for key, one in value.items())
        if isinstance(value, tuple):
            return tuple(map(frozen, value))
        return value.tobytes() if isinstance(value, np.ndarray) else value

    return tuple(frozen(record.get(name)) for name in names)
