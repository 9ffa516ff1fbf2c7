"""Motion tracking in cine and tagged MR, a file for each step of the paper.

``sorting`` turns a study into views. ``analysis.analyse_mr`` then runs the rest, in this order:

1. ``image.timing``: which frame of each series belongs to each phase.
2. ``alignment``: undo shifts between breath-holds, by ``slice_registration`` and ``tag_images``.
3. ``weights``: crop and normalise each image, and choose where it counts.
4. ``valve``: follow the mitral hinges that ``valve_detection`` finds.
5. ``tracking``: one deformation for all images, regularised by ``priors``.
"""
