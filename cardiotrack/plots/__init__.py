"""HoloViews figures for the app and the notebooks, and the report and movie made from them.

The bull's-eye, the curves and the cuts are also in the report, which cannot afford to import
HoloViews (see ``svg``). Their geometry, colours and labels are therefore in modules that do not
import it: ``bullseye_layout``, ``curve_layout`` and ``cuts``.
"""
