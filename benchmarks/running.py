"""Run a command as a user does, and take its time and memory."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import psutil

from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.simulate.echo import SimulatedEcho

CARDIOTRACK = (sys.executable, "-m", "cardiotrack")
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    """The most that the command and its child processes held at once."""


def run(*command: object, environment: Mapping[str, str] | None = None) -> Run:
    began, peak = perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([str(part) for part in command], env=environment, **quiet)
    while True:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with suppress(psutil.TimeoutExpired):
            if status := process.wait(_SAMPLE_SECONDS):
                raise subprocess.CalledProcessError(status, command)
            return Run(perf_counter() - began, peak / 2**20)


def write_case(echo: SimulatedEcho, images: Path) -> Path:
    """Write the images, and beside them the ED mask, whose path is returned."""
    mask = images.with_name(f"ed_{images.name}")
    write_sequence(images, echo.sequence)
    write_nifti(mask, echo.contour.labels.values, echo.contour.labels.grid)
    return mask
