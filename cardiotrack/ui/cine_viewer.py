"""The viewer that plays, cuts and edits in the browser. ``ui.scene`` fills it."""

import param
from panel.custom import JSComponent

from cardiotrack.ui.assets import STATIC, asset, import_map


class CineViewer(JSComponent):
    """Image views and a 3-D surface that share a phase.

    Each edit arrives through ``on_msg`` as a ``kind`` (outline, mark or clicks), the ``name`` of
    what was dragged, the ``phase`` and the new ``points``.
    """

    views = param.List(doc="Named stacks of planes, each with its frames.")
    camera = param.Dict({}, doc="Where the 3-D view looks. Without it there is no 3-D view.")
    timing = param.Dict({}, doc="When each phase shows. Nothing is painted without it.")
    outlines = param.List(doc="Surfaces and curves, at every phase.")
    marks = param.List(doc="Single points, at every phase.")
    shading = param.List(doc="For each view and plane, a weight map to tint it with.")
    grids = param.List(doc="For each view and plane, lines that move with the tissue.")
    colouring = param.Dict({}, doc="Values by phase and vertex for the 3-D surface.")
    vertex_segments = param.Parameter(doc="The AHA segment of each vertex.")

    autoplay = param.Boolean(False)
    phase = param.Integer(0, bounds=(0, None))
    segment = param.Integer(0, bounds=(0, 17), doc="The segment to highlight, or 0.")
    tool = param.String("move", regex="^(move|contrast|edit|clicks)$")
    look = param.List(item_type=(int, float), doc="Zoom, contrast, slices, panning and turning.")

    _esm = STATIC / "viewer.js"
    _importmap = import_map("cut_tile", "dom", "geometry", "gestures", "player", "surface_tile")
    _stylesheets = [asset("viewer.css")]  # noqa: RUF012
