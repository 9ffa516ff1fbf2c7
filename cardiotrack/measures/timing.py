"""A result's time base, and the waves of filling in it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sequence import times_of

_STEPS_PER_PHASE = 16
FEWEST_PHASES = 6
"""With fewer phases from ED onwards, a curve shows neither its rate nor when it peaks."""
_FEWEST_FOR_WAVES = 16  # The atrium contracts for a sixth of the cycle, which needs three phases.
_ATRIAL_SHARE = 0.22  # The end of the cycle in which late filling peaks.
_MOST_FUSION = 0.6  # The rate at diastasis, as a share of the early peak.
_LEAST_LATE_WAVE = 0.15  # Its rise from diastasis, as a share of the higher peak.


@dataclass(frozen=True, eq=False)
class CycleTiming:
    """A result's time base, with cubic-spline interpolation of curves from ED onwards."""

    phase_count: int
    ed_phase: int
    full_cycle: bool
    time_ms: Floats | None
    cycle_ms: float | None

    @classmethod
    def of(cls, result: xr.Dataset) -> "CycleTiming":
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
        """The time since ED at each step of ``upsampled``, in ms or else in phases."""
        if self.time_ms is None:
            return self._steps
        since_ed = self.time_ms[self.order] - self.time_ms[self.ed_phase]
        if self.full_cycle and self.cycle_ms is not None:
            since_ed = np.append(since_ed % self.cycle_ms, self.cycle_ms)
        return np.interp(self._steps, np.arange(len(since_ed)), since_ed)

    def upsampled(self, curves: Floats) -> Floats:
        """``(phase, ...)`` curves from ED onwards, interpolated between the phases."""
        return self._spline @ curves[self.order]

    def time_to_minimum(self, curves: Floats) -> Floats:
        """When each curve has its minimum, as ``elapsed`` counts it."""
        return self.elapsed[self.upsampled(curves).argmin(axis=0)]

    def upsampled_rate(self, curves: Floats) -> Floats:
        """The time derivative of ``upsampled``, in 1/s where there is a time base."""
        return np.gradient(self.upsampled(curves), self.elapsed / 1000, axis=0)

    def steps_until(self, phase: int) -> slice:
        """The steps of ``upsampled`` from ED to a phase."""
        return slice((len(self.systole(phase)) - 1) * _STEPS_PER_PHASE + 1)

    def rate(self, curves: Floats) -> Floats:
        """The time derivative in 1/s of ``(phase, ...)`` curves. It needs a time base."""
        assert self.time_ms is not None
        if not self.full_cycle:
            return np.gradient(curves, self.time_ms / 1000, axis=0)
        upsampled = self.upsampled_rate(curves)
        upsampled[0] = (upsampled[0] + upsampled[-1]) / 2
        return np.roll(upsampled[:-1:_STEPS_PER_PHASE], self.ed_phase, axis=0)


class PeakRates(NamedTuple):
    """A curve's fastest fall in systole, and its fastest rise: at any time, and in each wave."""

    systolic: Floats
    rising: Floats
    early: Floats
    late: Floats

    @property
    def ratio(self) -> Floats:
        return self.early / np.where(self.late > 0, self.late, np.nan)


class FillingWaves(NamedTuple):
    """The steps of ``CycleTiming.upsampled`` that each wave spans, if it shows."""

    early: slice | None = None
    late: slice | None = None


def filling_waves(timing: CycleTiming, size: Floats) -> FillingWaves:
    """Part diastole at diastasis, where the cavity fills most slowly between its two waves."""
    if len(timing.order) < _FEWEST_FOR_WAVES:
        return FillingWaves()
    rate, es = timing.upsampled_rate(size), int(timing.upsampled(size).argmin())
    end = len(rate) - 1
    atrial = round((1 - _ATRIAL_SHARE) * end) if timing.full_cycle else end
    if es >= atrial:
        return FillingWaves()
    early = es + int(rate[es:atrial].argmax())
    late = atrial + int(rate[atrial:].argmax())
    diastasis = early + int(rate[early : late + 1].argmin())
    if rate[diastasis] > _MOST_FUSION * rate[early] or rate[early] <= 0:
        return FillingWaves()
    rise = rate[late] - max(rate[diastasis], 0)
    is_apart = timing.full_cycle and rise > _LEAST_LATE_WAVE * max(rate[early], rate[late])
    return FillingWaves(slice(es, diastasis + 1), slice(diastasis, None) if is_apart else None)
