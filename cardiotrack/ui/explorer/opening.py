"""From the chosen study and contour to a review that is ready to track."""

from dataclasses import dataclass

import xarray as xr

from cardiotrack.arrays import Points
from cardiotrack.io.contour import open_contour
from cardiotrack.io.store import open_result
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import open_case
from cardiotrack.pipeline.images import Images, one_beat, understand
from cardiotrack.pipeline.review import open_reference
from cardiotrack.pipeline.review.edits import Edits
from cardiotrack.pipeline.review.state import Review
from cardiotrack.pipeline.samples import sample
from cardiotrack.pipeline.track import prepare
from cardiotrack.progress import Progress
from cardiotrack.ui.explorer.state import AUTOMATIC, Settings
from cardiotrack.ui.library import CLICKS, Library, clicks_of, is_result, sample_name


@dataclass(frozen=True, eq=False)
class Opening:
    review: Review
    saved: xr.Dataset | None = None
    """The result that was reopened, whose settings the page takes on."""
    problem: InputError | None = None
    """Why the images are open without a contour."""


def open_review(library: Library, settings: Settings, progress: Progress) -> Opening:
    progress("Reading the images", 0.0)
    if is_result(settings.study):
        saved = saved_result(library, settings.study)
        return Opening(Review.reopened(None, saved), saved)
    opened: xr.DataArray | Images
    if name := sample_name(settings.study):
        made = sample(name, progress)
        if not settings.contour:
            return Opening(Review(made.images, made.tracking.edits, made.tracking))
        opened = made.images
    else:
        path, root = library.locate(settings.study)
        opened = open_case(path, settings.options(), root=root)
    try:
        return _started(opened, library, settings, progress)
    except InputError as problem:
        return Opening(Review(_images(opened)), problem=problem)


def saved_result(library: Library, key: str) -> xr.Dataset:
    path, root = library.locate(key)
    return open_result(path, root=root)


def reference_track(library: Library, settings: Settings, images: Images | None) -> Points | None:
    if is_result(settings.reference):
        other = saved_result(library, settings.reference)
        Review.reopened(images, other)  # Refuses the result of other images.
        return other["positions"].values
    if settings.reference and images is not None:
        path, root = library.locate(settings.reference)
        return open_reference(path, images, labels=settings.labels or None, root=root)
    name = sample_name(settings.study)
    return sample(name).truth if name else None


def _started(
    opened: xr.DataArray | Images, library: Library, settings: Settings, progress: Progress
) -> Opening:
    if is_result(settings.contour):
        saved = saved_result(library, settings.contour)
        if isinstance(opened, xr.DataArray):
            opened = opened.assign_attrs(modality=saved.attrs["modality"])
        return Opening(Review.reopened(_images(opened), saved), saved)
    contour, clicks, ed_phase = None, None, settings.ed_phase
    if settings.contour.startswith(CLICKS):
        clicked_phase, clicks = clicks_of(settings.contour)
        ed_phase = clicked_phase if ed_phase is None else ed_phase
    elif settings.contour not in ("", AUTOMATIC):
        path, root = library.locate(settings.contour)
        sequence = opened.sequence if isinstance(opened, Images) else opened
        labels = settings.labels or None
        contour = open_contour(path, sequence, labels=labels, phase=ed_phase, root=root)
    start = prepare(opened, contour, ed_phase=ed_phase, clicks=clicks, progress=progress)
    return Opening(Review(start.images, Edits.starting_from(start.contour)))


def _images(opened: xr.DataArray | Images) -> Images:
    return opened if isinstance(opened, Images) else understand(one_beat(opened, None))
