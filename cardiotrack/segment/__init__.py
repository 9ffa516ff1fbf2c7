"""Images in, anatomy out: find the heart and its borders.

Every input starts in ``phases``, which runs a ``network`` on a square ``region`` around the heart
and gives a ``Segmentation``. From that:

- 2-D echo: ``echo_view`` reads the view, ED and the contour, and ``wall_sides`` names the walls.
- 3-D echo: ``volume`` segments planes through the ``long_axis``, and ``volume_fit`` joins them.
- MR: ``mr`` finds ED and the contour. ``stack`` chooses the slices, and ``coverage`` says what they
  miss. With several ``views``, the ``atlas`` is registered to them, and its ``surface`` is bent
  through each slice's ``outline``.
- ``tracing`` gives the borders of every phase, which ``result.borders`` joins with the track.

``checks`` warns about a starting contour, and ``chamber`` refuses one of another chamber. ``echo``
holds the public functions that find an echo's contour without tracking it.
"""
