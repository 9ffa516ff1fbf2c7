"""The explorer's views as a plain HoloViews DynamicMap, for ``benchmarks.browser`` to compare with.

Its cuts are sampled beforehand, so a phase costs it only what HoloViews and Bokeh do.
"""

import holoviews as hv
import panel as pn

from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.samples import sample
from cardiotrack.plots.bullseye import surface
from cardiotrack.plots.elements import side_by_side
from cardiotrack.plots.images import CutViewer

patient = sample("full-size")
result = patient.case.analyse({"contour": patient.contour, "method": "combined"}).result
cuts = CutViewer(patient.case.images({}).sequence, result)
positions, strain = result["positions"].values, measure(result).maps["longitudinal_percent"].values


def views(phase):
    camera = heart_frame(positions[0])
    wall = surface(positions[phase], strain[phase], frame=camera, limits=(-25, 25), width=240)
    return side_by_side([*cuts.show(phase), wall])


slider = pn.widgets.IntSlider(label="Phase", end=len(positions) - 1)
pn.Column(slider, hv.DynamicMap(pn.bind(views, slider))).servable()
