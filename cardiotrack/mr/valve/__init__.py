"""Detect and track the mitral valve in long-axis cine (paper, section 4)."""

from cardiotrack.mr.valve.detector import Detector, load_detector, save_detector
from cardiotrack.mr.valve.finding import find_valve
from cardiotrack.mr.valve.surface import Detection, Valve

__all__ = ["Detection", "Detector", "Valve", "find_valve", "load_detector", "save_detector"]
