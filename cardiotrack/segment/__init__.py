"""Images in, anatomy out: find the heart and its borders.

``echo`` and ``mr`` hold the entry points, and ``checks`` the warnings about their contours.
"""
