"""Steps 4 and 5: the ventricle at ED, and where each image counts."""

import holoviews as hv
import numpy as np

from cardiotrack.mr.analysis import MrAnalysis
from cardiotrack.plots.cuts import cut_on_slice, to_grey
from cardiotrack.plots.mr_steps.motion import tracking
from cardiotrack.plots.mr_steps.panels import in_rows
from cardiotrack.plots.overlays import cut_drawing, with_map
from cardiotrack.plots.palette import ColourScale
from cardiotrack.segment.mr import Segmentation
from cardiotrack.segment.slices import MYOCARDIUM

_SHARE = ColourScale(0, 1)
_FAINT = 0.03


def segmentation(analysis: MrAnalysis, stages: Segmentation | None = None) -> hv.Layout:
    """The ED contour in every view.

    Given the ``stages`` that ``segment.mr.analyse_ed`` returns, it shows instead the
    probability of myocardium: in the registered atlas, and once the image has refined it.
    """
    if stages is None:
        return tracking(analysis, int(analysis.result.attrs["ed_phase"]))
    drawings = []
    labelling = stages.labelling
    for title, readings in {"Atlas": labelling.priors, "After EM": labelling.posteriors}.items():
        for reading in readings:
            cut = cut_on_slice(analysis.result, reading.grid, title)
            muscle = cut.image(reading.tissues[..., MYOCARDIUM], reading.grid)
            picture = cut_drawing(cut, to_grey(cut.image(reading.images, reading.grid)), {})
            drawings.append(with_map(picture, np.where(muscle > _FAINT, muscle, np.nan), _SHARE))
    return in_rows(drawings, len(labelling.priors))


def weights(analysis: MrAnalysis) -> hv.Layout:
    """Each kind of image as it was compared, with its weights as shares of the greatest."""
    ed_phase = int(analysis.result.attrs["ed_phase"])
    centre = analysis.contour.endo.mean(axis=0)
    farthest_first = sorted(
        analysis.images, key=lambda one: -np.linalg.norm(one.grid.corners().mean(axis=0) - centre)
    )
    nearest = {image.name: image for image in farthest_first}
    drawings = []
    for name in dict.fromkeys(image.name for image in analysis.images):
        image = nearest[name]
        cut = cut_on_slice(analysis.result, image.grid, name.capitalize())
        frame = image.frames[ed_phase if image.present[ed_phase] else image.present.argmax()]
        share = cut.image(image.weights, image.grid) / image.weights.max()
        picture = cut_drawing(cut, to_grey(cut.image(frame, image.grid)), {})
        drawings.append(
            with_map(picture, np.where(share > _FAINT, share, np.nan), _SHARE, opacity=0.6)
        )
    return in_rows(drawings, 5)
