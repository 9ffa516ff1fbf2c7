"""Simulated cine and tagged MR of a heart whose motion is known."""

from cardiotrack.simulate.mr.dicom import write_dicom
from cardiotrack.simulate.mr.protocol import SERIES, SIZES
from cardiotrack.simulate.mr.study import SimulatedStudy, simulate_mr

__all__ = ["SERIES", "SIZES", "SimulatedStudy", "simulate_mr", "write_dicom"]
