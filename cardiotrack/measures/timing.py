"""Curves between their phases: slopes and the times of peaks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sequence import times_of

_STEPS_PER_PHASE = 16
FEWEST_PHASES = 6
"""With fewer phases from ED onwards, a curve shows neither its slope nor when it peaks."""


@dataclass(frozen=True, eq=False)
class Clock:
    """A result's phases in the order of a beat that starts at ED."""

    phase_count: int
    ed_phase: int
    full_cycle: bool
    time_ms: Floats | None
    cycle_ms: float | None

    @classmethod
    def of(cls, result: xr.Dataset) -> "Clock":
        count, full_cycle = result.sizes["phase"], bool(result.attrs["full_cycle"])
        times = times_of(result)
        if times is not None and not (np.diff(times) > 0).all():
            times = None
        cycle_ms = float(result.attrs["cycle_ms"])
        if full_cycle and times is not None and not cycle_ms > np.ptp(times):
            cycle_ms = float(np.ptp(times)) * count / (count - 1)
        known_cycle = cycle_ms if cycle_ms > 0 else None
        return cls(count, int(result.attrs["ed_phase"]), full_cycle, times, known_cycle)

    @property
    def order(self) -> Array:
        """The phases from ED onwards. A full cycle comes round to those before ED."""
        count = self.phase_count if self.full_cycle else self.phase_count - self.ed_phase
        return (self.ed_phase + np.arange(count)) % self.phase_count

    def systole(self, es_phase: int) -> Array:
        """The phases from ED to ES; backwards where a partial cycle has ES before ED."""
        if es_phase in self.order:
            return self.order[: self.order.tolist().index(es_phase) + 1]
        return np.arange(self.ed_phase, es_phase - 1, -1)

    @cached_property
    def _steps(self) -> Floats:
        """Fractional places in ``order``. A full cycle ends on ED again."""
        last = len(self.order) - (not self.full_cycle)
        return np.arange(last * _STEPS_PER_PHASE + 1) / _STEPS_PER_PHASE

    @cached_property
    def _spline(self) -> Floats:
        """The matrix that takes a curve's values in ``order`` to a cubic spline's at ``_steps``."""
        impulses, margin = np.eye(len(self.order)), 0
        if not self.full_cycle:
            margin = 8  # Continuing an open curve in a straight line keeps the slope at its ends.
            impulses = np.pad(impulses, ((0, 0), (margin, margin)), "reflect", reflect_type="odd")
        places = [self._steps + margin]
        return np.column_stack(
            [ndimage.map_coordinates(row, places, order=3, mode="grid-wrap") for row in impulses]
        )

    @cached_property
    def elapsed(self) -> Floats:
        """The time since ED at each step of ``fine``: in ms, or in phases without a time base."""
        if self.time_ms is None:
            return self._steps
        since_ed = self.time_ms[self.order] - self.time_ms[self.ed_phase]
        if self.full_cycle and self.cycle_ms is not None:
            since_ed = np.append(since_ed % self.cycle_ms, self.cycle_ms)
        return np.interp(self._steps, np.arange(len(since_ed)), since_ed)

    def fine(self, curves: Floats) -> Floats:
        """``(phase, ...)`` curves from ED onwards, in many small steps."""
        return self._spline @ curves[self.order]

    def time_to_least(self, curves: Floats) -> Floats:
        """When each curve is least, as ``elapsed`` counts it."""
        return self.elapsed[self.fine(curves).argmin(axis=0)]

    def least_slope(self, curves: Floats, phases: int | None = None) -> Floats:
        """Each curve's most negative slope per second, within the first ``phases`` from ED."""
        stop = None if phases is None else (phases - 1) * _STEPS_PER_PHASE + 1
        return np.gradient(self.fine(curves), self.elapsed / 1000, axis=0)[:stop].min(axis=0)

    def slope(self, curves: Floats) -> Floats:
        """The slope per second of ``(phase, ...)`` curves at each phase. It needs a time base."""
        assert self.time_ms is not None
        if not self.full_cycle:
            return np.gradient(curves, self.time_ms / 1000, axis=0)
        fine = np.gradient(self.fine(curves), self.elapsed / 1000, axis=0)
        fine[0] = (fine[0] + fine[-1]) / 2
        return np.roll(fine[:-1:_STEPS_PER_PHASE], self.ed_phase, axis=0)
