"""The one way from images to results, which every interface takes. Start reading at ``case.py``."""
