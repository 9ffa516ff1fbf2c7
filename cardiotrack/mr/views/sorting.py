"""Decide what each series of a study shows. Descriptions are never read, since they mislead."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import xarray as xr

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.image.parallel import serial_algebra
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError
from cardiotrack.mr.views.bearings import (
    long_axis_bearings,
)
from cardiotrack.mr.views.grouping import ordered_along, split_tagged, waves_of
from cardiotrack.mr.views.model import Tagged, Unused, Views, series_name
from cardiotrack.mr.views.naming import name_long_axis
from cardiotrack.mr.views.short_axis import ShortAxis, find_short_axis

ROLES = ("sa", *sorted(VIEW_DEGREES), "tagged", "unused")


def views_of_sequence(sequence: xr.DataArray, modality: str = "mr") -> Views:
    """The views of a single sequence: tagged, the long-axis view that it names, or short-axis."""
    sequence = sequence.assign_attrs(modality=modality)
    slices = tuple(sequence.isel(z=[z]) for z in range(sequence.sizes["z"]))
    if modality == "tagged":
        waves = waves_of(sequence, is_tagged=True)
        return Views(sequence, tagged=(Tagged(sequence, slices, waves),))
    if (view := sequence.attrs.get("view")) in VIEW_DEGREES and len(slices) == 1:
        return Views(sequence, long_axis={view: sequence})
    return Views(sequence, short_axis=slices)


@serial_algebra
def sort_study(study: Study, *, overrides: Mapping[str, str] | None = None) -> Views:
    """Sort a study's slices. ``overrides`` gives series one of ``ROLES``: ``{"7": "3ch"}``."""
    told = _by_role(study.series, {str(name): role for name, role in (overrides or {}).items()})
    unused = [Unused(piece, "left out on request") for piece in told["unused"]]
    unused += [Unused(piece, "a single image") for piece in told["still"]]
    said_tagged = {series_name(piece) for piece in told["tagged"]}
    cine, tagged, repeats = split_tagged([*told["any"], *told["tagged"]], said_tagged)
    chosen = {name: _only(told[name], name) for name in VIEW_DEGREES if told[name]}
    if not (cine or tagged or chosen or told["sa"]):
        raise InputError("The study holds no time series of the heart, only single images.")

    across, bearings = find_short_axis(cine, tagged, told=told["sa"]) or (
        ShortAxis(()),
        long_axis_bearings([*chosen.values(), *cine]),
    )
    others = [piece for piece in cine if not across.holds(piece)]
    named, left_over = name_long_axis(others, bearings, taken=chosen)
    long_axis = {name: s.assign_attrs(view=name) for name, s in sorted((chosen | named).items())}
    short_axis = () if across.tagged else across.slices
    if across.tagged:
        tagged = [across.tagged, *(stack for stack in tagged if stack.slices is not across.slices)]
    reference = across.stacked() if across.slices else _fallback(long_axis, tagged)
    notes = list(study.notes)
    if named and bearings.seen_septum is None:
        notes.append("Long-axis views were named from how a heart usually lies in the chest.")
    return Views(
        reference,
        tuple(ordered_along(short_axis, -bearings.towards_base)),
        long_axis,
        tuple(tagged),
        (*unused, *repeats, *across.unused, *left_over),
        tuple(notes),
    )


def _by_role(
    slices: Sequence[xr.DataArray], overrides: Mapping[str, str]
) -> dict[str, list[xr.DataArray]]:
    """The slices under the user's role, ``still`` for single images, or ``any``."""
    slices = [piece.assign_attrs(series_name=f"#{n}") for n, piece in enumerate(slices)]
    names = dict.fromkeys(map(series_name, slices))
    for name, role in overrides.items():
        if name not in names:
            raise InputError(f"The study has no series {name}. It has {', '.join(names)}.")
        if role not in ROLES:
            raise InputError(f"Series {name} cannot be {role!r}. Choose {', '.join(ROLES)}.")
    roles = defaultdict(list)
    for piece in slices:
        role = overrides.get(series_name(piece), "any")
        if piece.sizes["phase"] < 2 and role not in ("any", "unused"):
            raise InputError(
                f"Series {series_name(piece)} is a single image, so it cannot be used."
            )
        roles["still" if piece.sizes["phase"] < 2 else role].append(piece)
    return roles


def _only(slices: list[xr.DataArray], view: str) -> xr.DataArray:
    """The slice that the user named as a view: the middle one, if the series has several."""
    if len(names := dict.fromkeys(map(series_name, slices))) > 1:
        raise InputError(f"Only one series can be {view}, but {' and '.join(names)} were named.")
    return ordered_along(slices, grid_of(slices[0]).normal)[len(slices) // 2]


def _fallback(long_axis: Mapping[str, xr.DataArray], tagged: list[Tagged]) -> xr.DataArray:
    """The reference of a study without short-axis slices."""
    if long_axis:
        return next(long_axis[name] for name in VIEW_DEGREES if name in long_axis)
    if tagged:
        return tagged[0].sequence
    raise InputError(
        "No series shows the left ventricle in a short- or long-axis view. "
        "If one does, name its view with `series`, as in 7=4ch."
    )
