"""Track any input: the one path that Python, the command line, batches and the app all take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import xarray as xr

from cardiotrack.anatomy.contour import Contour
from cardiotrack.arrays import Points
from cardiotrack.echo.pipeline import track_echo
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError
from cardiotrack.pipeline.images import Images, check_sequence, held_in_memory, one_beat, understand
from cardiotrack.pipeline.start import (
    Direction,
    check_phase,
    found_contour,
    placed_contour,
    with_directions,
)
from cardiotrack.progress import Progress, silent

if TYPE_CHECKING:
    from cardiotrack.segment.atlas import Atlas

ECHO_SETTINGS = ("models", "balance", "exponent", "backward", "phase_weighting")
MR_SETTINGS = ("valve_points", "detector")


def track(
    images: xr.DataArray | Study | Images,
    contour: Contour | None = None,
    *,
    method: str | None = None,
    corrections: Mapping[int, Points] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> xr.Dataset:
    """Follow the left ventricle through a sequence or an MR study.

    Without a ``contour`` the ventricle is found, and without a ``method`` the most accurate tracker
    runs. ``corrections`` are endocardial vertices by phase, which the track must pass through.

    ``options`` are those of ``prepare`` (``modality``, ``ed_phase``, ``clicks``, ``septum``,
    ``towards_base``, ``series``, ``atlas``), of ``track_echo`` (``models``, ``balance``,
    ``exponent``, ``backward``, ``phase_weighting``) and of ``analyse_mr`` (``valve_points``,
    ``detector``).
    """
    settings = {name: options.pop(name, None) for name in (*ECHO_SETTINGS, *MR_SETTINGS)}
    start = prepare(images, contour, method=method, progress=progress, **options)
    return start.track(method=method, corrections=corrections, progress=progress, **settings)


@dataclass(frozen=True, eq=False)
class Start:
    """Checked images, and the contour from which to track them."""

    images: Images
    contour: Contour
    first_phase: int = 0
    """Where the images begin in the input, if one of its beats was chosen."""

    def track(
        self, *, corrections: Mapping[int, Points] | None = None, **settings: Any
    ) -> xr.Dataset:
        """Run the modality's tracker. A setting of None keeps its default."""
        sequence, views, ed_phase = self.images.sequence, self.images.views, self.contour.phase or 0
        settings = {name: value for name, value in settings.items() if value is not None}
        # A setting that has no effect is refused, lest the user think that it had one.
        for name in set(settings).intersection(MR_SETTINGS if views is None else ECHO_SETTINGS):
            raise InputError(f"The option {name} does not apply to {self.images.modality} images.")
        settings["corrections"] = {
            phase - self.first_phase: vertices for phase, vertices in (corrections or {}).items()
        }
        if views is None:
            return track_echo(sequence, self.contour, ed_phase=ed_phase, **settings)
        from cardiotrack.mr.analysis import analyse_mr

        return analyse_mr(views, self.contour, ed_phase=ed_phase, **settings).result


def prepare(
    images: xr.DataArray | Study | Images,
    contour: Contour | None = None,
    *,
    modality: str | None = None,
    ed_phase: int | None = None,
    method: str | None = None,
    clicks: Points | None = None,
    septum: Direction | None = None,
    towards_base: Direction | None = None,
    series: Mapping[str, str] | None = None,
    atlas: "Atlas | None" = None,
    progress: Progress = silent,
) -> Start:
    """Do all that comes before tracking: choose a beat, sort the views and settle the contour.

    ``modality`` is ``"echo"``, ``"mr"`` or ``"tagged"``, where the input does not show it.
    ``ed_phase`` is the contour's phase, by default the one that its file or the images show.
    ``clicks`` are the apex and two mitral hinges, which start an echo in place of a contour.
    ``septum`` and ``towards_base`` are LPS directions. ``series`` overrides a study's sorting.
    ``atlas`` and ``method`` bear on how an MR ventricle is found.
    """
    if contour is not None and (clicks is not None or atlas is not None):
        raise InputError("Clicks and an atlas serve to find a contour, and one is already given.")
    if not isinstance(images, xr.DataArray | Study | Images):
        raise TypeError("track takes what open_sequence, open_study or make_sequence returns.")
    if ed_phase is None and contour is not None:
        ed_phase = contour.phase
    progress("Reading the images", 0.0)
    first_phase = 0
    if isinstance(images, xr.DataArray):
        check_sequence(images)
        check_phase(ed_phase, images)
        anchor = images.attrs.get("ed_phase") if ed_phase is None else ed_phase
        if (beat := one_beat(images, anchor)) is not images:
            first_phase, ed_phase = beat.attrs["first_phase"], None if anchor is None else 0
        images = held_in_memory(beat)
    if not isinstance(images, Images):
        images = understand(images, contour, modality=modality, series=series)
    check_phase(ed_phase, images.sequence)
    if contour is None:
        progress("Finding the ventricle", 0.0)
        contour = found_contour(images, ed_phase, clicks=clicks, atlas=atlas, method=method)
    else:
        contour = placed_contour(contour, images, ed_phase)
    contour = with_directions(contour, septum=septum, towards_base=towards_base)
    return Start(images, contour, first_phase)
