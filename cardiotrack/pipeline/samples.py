"""Simulated patients to open with no file. Each is made once, and shared by every visitor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.pipeline.case import Case
from cardiotrack.progress import Progress, silent
from cardiotrack.simulate.echo import simulate_echo
from cardiotrack.simulate.heart import KINDS
from cardiotrack.simulate.mr import simulate_mr

_ECHO: dict[str, dict] = {
    **{kind: {"kind": kind, "size": "small", "seed": seed} for seed, kind in enumerate(KINDS)},
    "poor-window": {"size": "small", "window": "poor", "seed": 5},
    "full-size": {"size": "paper", "seed": 6},
    "plane": {"size": "plane", "seed": 7},
}
SMALL_ECHOES = tuple(name for name, options in _ECHO.items() if options["size"] == "small")
SAMPLES = {
    **{kind: f"Simulated 3-D echo, {kind}" for kind in KINDS},
    "poor-window": "Simulated 3-D echo, poor window",
    "full-size": "Simulated 3-D echo, full size",
    "plane": "Simulated 2-D echo",
    "mr": "Simulated cine and tagged MR",
}


@dataclass(frozen=True, eq=False)
class SimulatedCase:
    case: Case
    contour: Contour
    """The true one at ED."""
    truth: Points

    def own_case(self, roots: Sequence[Path], progress: Progress = silent) -> Case:
        """A copy for one visitor. Samples are for teaching, so weights must answer at once."""
        record = self.case.analyse({"contour": self.contour}, progress).record
        if self.case.images(record).modality == "echo":
            self.case.combination(record, progress).result()
        return self.case.copy(roots=roots)


_made: dict[str, SimulatedCase] = {}
_locks: dict[str, Lock] = defaultdict(Lock)


def sample(name: str, progress: Progress = silent) -> SimulatedCase:
    with _locks[name]:
        if name not in _made:
            _made[name] = _make(name, progress)
        return _made[name]


def _make(name: str, progress: Progress) -> SimulatedCase:
    if name in _ECHO:
        echo = simulate_echo(**_ECHO[name], progress=progress)
        return SimulatedCase(Case(echo.sequence, name=SAMPLES[name]), echo.contour, echo.positions)
    mr = simulate_mr(size="small", progress=progress)
    return SimulatedCase(Case(mr.study, name=SAMPLES[name]), mr.contour, mr.positions)
