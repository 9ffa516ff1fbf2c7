"""Step 4: find the ED phase and segment the left ventricle at it."""

from cardiotrack.mr.segmentation.atlas import Atlas, default_atlas, load_atlas, save_atlas
from cardiotrack.mr.segmentation.segment import Segmentation, analyse_ed, segment_ed

__all__ = [
    "Atlas",
    "Segmentation",
    "analyse_ed",
    "default_atlas",
    "load_atlas",
    "save_atlas",
    "segment_ed",
]
