"""Classify each series of a study by its geometry and content. Descriptions mislead.

Tagged series are assigned by their spectrum, and any other must show that it is a cine (``cines``).
The short-axis stack is the one that shows a ring, and it locates the ventricle. Long-axis views are
then named by the angle at which they cut that.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import dask
import numpy as np
import scipy
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_DEGREES, HeartFrame
from cardiotrack.anatomy.vectors import across, any_perpendicular, length, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.parallel import map_tasks, serial_algebra
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.planning import (
    REPLANNED,
    UnusedSlice,
    last_acquired,
    of_main_protocol,
    ordered_along,
    parallel_groups,
    same_protocol,
    series_name,
)
from cardiotrack.io.stack import stack_slices
from cardiotrack.io.study import UNTIMED, SortingError, Study
from cardiotrack.messages import InputError
from cardiotrack.mr.cines import has_other_contrast, split_cines
from cardiotrack.segment.mr import predict_first_phase
from cardiotrack.segment.outline import SlicePrediction, long_axis_ends, septum_direction
from cardiotrack.segment.views import TaggedStack, Views, series_table, split_tagged, waves_of

ROLES = ("sa", *sorted(VIEW_DEGREES), "tagged", "unused")

_USUAL_BASE = unit(np.array([-0.62, 0.64, 0.45]))
"""In patient axes, the base lies to the right of the apex, behind it and above it."""
_USUAL_SEPTUM = np.array([-1.0, -1.0, 0.0])
_LEAST_SCORE = 0.5
_LARGEST_TILT = np.sin(np.radians(30))
_LARGEST_MISS = 0.5  # Of the epicardium's radius.

_STACK = 3  # Fewer parallel slices than this may as well be a repeated long-axis view.
_USUAL, _POSSIBLE = 0.7, 0.5  # Cosines between a slice's normal and the usual long axis.

_LARGEST_TURN_DEGREES = 45.0


def views_of_sequence(sequence: xr.DataArray, modality: str = "mr") -> Views:
    """The views of a single sequence: tagged, the long-axis view that it names, or short-axis."""
    sequence = sequence.assign_attrs(modality=modality)
    slices = tuple(sequence.isel(z=[z]) for z in range(sequence.sizes["z"]))
    if modality == "tagged":
        waves = waves_of(sequence, is_tagged=True)
        return Views(sequence, tagged=(TaggedStack(sequence, slices, waves),))
    if (view := sequence.attrs.get("view")) in VIEW_DEGREES and len(slices) == 1:
        return Views(sequence, long_axis={view: sequence})
    return Views(sequence, short_axis=slices)


@serial_algebra
def sort_study(study: Study, *, overrides: Mapping[str, str] | None = None) -> Views:
    """Sort an MR study's slices into short-axis cine, long-axis cines and tagged stacks.

    Parameters
    ----------
    study
        From ``open_study``.
    overrides
        By series number, the role that a series must take: ``"sa"``, ``"2ch"``, ``"3ch"``,
        ``"4ch"``, ``"tagged"`` or ``"unused"``. A series that is named is taken to be a cine.

    Raises
    ------
    InputError
        If no cine shows the ventricle. Its attribute ``series`` holds what ``table`` would.

    Examples
    --------
    >>> ct.sort_study(ct.open_study("study.zip"), overrides={"2": "2ch"})
    <Views of 4 phases: 2ch>
    """
    slices = [piece.assign_attrs(series_name=f"#{n}") for n, piece in enumerate(study.series)]
    unused: list[UnusedSlice] = []
    try:
        return _sort(study, _by_role(slices, study, overrides or {}), unused)
    except InputError as error:
        reasons = {series_name(left.sequence): left.reason for left in unused}
        uses = [
            (piece, "unused", reasons[name])
            if (name := series_name(piece)) in reasons
            else (piece, "unsorted", "")
            for piece in slices
        ]
        raise SortingError(str(error), [*series_table(uses), *study.left_out]) from None


def _sort(
    study: Study, assigned: dict[str, list[xr.DataArray]], unused: list[UnusedSlice]
) -> Views:
    """The views. What is no cine is added to ``unused`` at once, so that a failure can list it."""
    unused += [UnusedSlice(piece, "left out on request") for piece in assigned["unused"]]
    unused += [UnusedSlice(piece, _why_no_cine(piece)) for piece in assigned["no cine"]]
    said_tagged, said_short = ({*map(series_name, assigned[role])} for role in ("tagged", "sa"))
    unknown, short = map(_decoded, ([*assigned["any"], *assigned["tagged"]], assigned["sa"]))
    untagged, tagged, repeats = split_tagged(unknown, said_tagged)
    cine, no_cines = split_cines([*short, *untagged], said_short)
    unused += no_cines
    chosen = {name: _only(assigned[name], name) for name in VIEW_DEGREES if assigned[name]}
    if not (cine or tagged or chosen):
        raise InputError(
            "The study holds no time series that shows a beating heart. Series "
            f"{series_name(unused[0].sequence)} is unused: {unused[0].reason}. "
            "If a series is a cine, name its view with `series`, as in 7=sa."
        )

    stack, location = _find_short_axis(cine, tagged, named=said_short) or (
        _ShortAxis(()),
        _locate_in_long_axis([*chosen.values(), *cine]),
    )
    others = [piece for piece in cine if not stack.holds(piece)]
    named, left_over = _name_long_axis(others, location, stack, taken=chosen)
    long_axis = {name: s.assign_attrs(view=name) for name, s in sorted((chosen | named).items())}
    short_axis = () if stack.tagged else stack.slices
    if stack.tagged:
        tagged = [stack.tagged, *(one for one in tagged if one.slices is not stack.slices)]
    reference = stack.stacked if stack.slices else _fallback(long_axis, tagged)
    notes = list(study.notes)
    if any(UNTIMED in view.attrs["notes"] for view in long_axis.values()):
        notes.append(UNTIMED)
    if named and location.seen_septum is None:
        notes.append("Long-axis views were named from how a heart usually lies in the chest.")
    return Views(
        reference,
        tuple(ordered_along(short_axis, -location.towards_base)),
        long_axis,
        tuple(tagged),
        (*unused, *repeats, *stack.unused, *left_over),
        tuple(notes),
        study.left_out,
    )


def _decoded(slices: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Many steps read each slice, and need not decode it again."""
    return map_tasks(lambda piece: piece.persist(scheduler=dask.get), slices)


def _why_no_cine(piece: xr.DataArray) -> str:
    return "a single image" if len(piece) < 2 else piece.attrs.get("no_cine", "")


def _by_role(
    slices: Sequence[xr.DataArray], study: Study, overrides: Mapping[str, str]
) -> dict[str, list[xr.DataArray]]:
    """The slices under the user's role, ``no cine`` if their headers say so, or ``any``."""
    overrides = {str(name): role for name, role in overrides.items()}
    names = dict.fromkeys(map(series_name, slices))
    unusable = {str(row["series"]): row["reason"] for row in study.left_out}
    unusable = {name: reason for name, reason in unusable.items() if name not in names}
    unusable |= {series_name(piece): "a single image" for piece in slices if len(piece) < 2}
    for name, role in overrides.items():
        if name not in names and name not in unusable:
            raise InputError(f"The study has no series {name}. It has {', '.join(names)}.")
        if role not in ROLES:
            raise InputError(f"Series {name} cannot be {role!r}. Choose {', '.join(ROLES)}.")
        if name in unusable and role != "unused":
            raise InputError(f"Series {name} cannot be used, since it holds {unusable[name]}.")
    roles = defaultdict(list)
    for piece in slices:
        role = "no cine" if _why_no_cine(piece) else "any"
        roles[overrides.get(series_name(piece), role)].append(piece)
    return roles


def _only(slices: list[xr.DataArray], view: str) -> xr.DataArray:
    """The slice that the user named as a view: the middle one, if the series has several."""
    if len(names := dict.fromkeys(map(series_name, slices))) > 1:
        raise InputError(f"Only one series can be {view}, but {' and '.join(names)} were named.")
    return ordered_along(slices, grid_of(slices[0]).normal)[len(slices) // 2]


def _fallback(long_axis: Mapping[str, xr.DataArray], tagged: list[TaggedStack]) -> xr.DataArray:
    """The reference of a study without short-axis slices."""
    if long_axis:
        return next(long_axis[name] for name in VIEW_DEGREES if name in long_axis)
    if tagged:
        return tagged[0].sequence
    raise InputError(
        "No series shows the left ventricle in a short- or long-axis view. "
        "If one does, name its view with `series`, as in 7=4ch."
    )


@dataclass(frozen=True, eq=False)
class VentricleLocation:
    """Where the ventricle lies in LPS mm, roughly. Each slice is judged against it."""

    towards_base: Floats
    centre: Points | None = None
    """None if the ventricle was not seen, and planes can be judged by their direction alone."""
    radius_mm: float = 35.0
    seen_septum: Floats | None = None

    @property
    def septum(self) -> Floats:
        """Where the right ventricle was seen, or else where it usually lies."""
        rough = _USUAL_SEPTUM if self.seen_septum is None else self.seen_septum
        sideways = across(rough, self.towards_base)
        return unit(sideways) if length(sideways) > 0.1 else any_perpendicular(self.towards_base)

    def miss(self, piece: xr.DataArray) -> float:
        """How far a slice passes from the ventricle's centre, in radii."""
        grid = grid_of(piece)
        offset = np.zeros(3) if self.centre is None else self.centre - grid.affine[:3, 3]
        return float(abs(offset @ grid.normal)) / self.radius_mm

    def rejection(self, piece: xr.DataArray) -> str | None:
        """Why a slice is no long-axis view of the left ventricle."""
        if abs(grid_of(piece).normal @ self.towards_base) > _LARGEST_TILT:
            return "neither in the short-axis stack nor along the left ventricle's axis"
        if (miss := self.miss(piece)) > _LARGEST_MISS:
            return f"passes {miss * self.radius_mm:.0f} mm from the left ventricle's centre"
        return None


def _detect(
    sequence: xr.DataArray, waves: Floats | None = None, *, short_axis: bool | None = None
) -> SlicePrediction | None:
    prediction = predict_first_phase(sequence, waves, short_axis=short_axis)
    return prediction if prediction.score > _LEAST_SCORE else None


def _locate_in_short_axis(
    stack: xr.DataArray, detection: SlicePrediction | None
) -> VentricleLocation:
    normal = grid_of(stack).normal
    widening = detection.towards_base if detection else None
    towards_base = (
        normal if normal @ (_USUAL_BASE if widening is None else widening) > 0 else -normal
    )
    if not detection:
        return VentricleLocation(towards_base)
    outlines = detection.found
    centre = np.average([one.centre for one in outlines], 0, [one.area for one in outlines])
    radius = max(one.radius for one in outlines)
    return VentricleLocation(towards_base, centre, radius, septum_direction(outlines))


def _locate_in_long_axis(slices: Sequence[xr.DataArray]) -> VentricleLocation:
    """The axis, seen in one slice, on which most of the others that show a ventricle agree."""
    seen = []
    for piece in slices:
        if found := _detect(piece, short_axis=False):
            outline = found.found[0]
            base, apex = long_axis_ends(outline)
            location = VentricleLocation(unit(base - apex), outline.centre, 0.8 * outline.radius)
            seen.append((piece, found.score, location))

    def support(location: VentricleLocation) -> float:
        return sum(score for piece, score, _ in seen if not location.rejection(piece))

    return max(
        (location for *_, location in seen), key=support, default=VentricleLocation(_USUAL_BASE)
    )


@dataclass(frozen=True, eq=False)
class _ShortAxis:
    """Parallel cine slices or a tagged stack, and the rest of its orientation's slices."""

    slices: Sequence[xr.DataArray]
    unused: Sequence[UnusedSlice] = ()
    tagged: TaggedStack | None = None

    @property
    def cosine_to_usual_axis(self) -> float:
        return float(abs(grid_of(self.slices[0]).normal @ _USUAL_BASE))

    @property
    def is_stack(self) -> bool:
        return len(self.slices) >= _STACK

    def holds(self, piece: xr.DataArray) -> bool:
        return any(piece is own for own in [*self.slices, *(u.sequence for u in self.unused)])

    @cached_property
    def stacked(self) -> xr.DataArray:
        if self.tagged:
            return self.tagged.sequence
        # Joined once, since a task for each slice and phase would slow every later read.
        return stack_slices(self.slices).assign_attrs(view="sa").persist(scheduler=dask.get)


def _find_short_axis(
    cine: list[xr.DataArray], tagged: list[TaggedStack], *, named: Collection[str]
) -> tuple[_ShortAxis, VentricleLocation] | None:
    """The user's choice, else the first candidate that shows a ring, else the likeliest stack."""
    if named:
        return _if_short_axis(_named_by_user(cine, named), is_known=True)
    candidates = [_of_cines(group) for group in parallel_groups(cine, REPLANNED)]
    candidates += [_ShortAxis(stack.slices, tagged=stack) for stack in tagged]
    candidates.sort(
        key=lambda one: (
            not one.is_stack,
            bool(one.tagged),
            -one.cosine_to_usual_axis * min(len(one.slices), 8),
        )
    )
    for one in candidates:
        # A globular ventricle looks round along its axis too, so few slices need a possible angle.
        if one.is_stack or one.cosine_to_usual_axis > _POSSIBLE or len(candidates) == 1:
            is_known = one.is_stack and one.cosine_to_usual_axis > _USUAL and not one.tagged
            if is_known and len(candidates) == 1:
                return one, _locate_in_short_axis(one.stacked, None)  # No view is to be named.
            if found := _if_short_axis(one, is_known=is_known):
                return found
    usual = [one for one in candidates if one.is_stack and one.cosine_to_usual_axis > _POSSIBLE]
    return _if_short_axis(usual[0], is_known=True) if usual else None


def _if_short_axis(
    one: _ShortAxis, *, is_known: bool
) -> tuple[_ShortAxis, VentricleLocation] | None:
    """The candidate and the ventricle's location, if it ``is_known`` or shows a ring."""
    if one.tagged:
        named = one.tagged.sequence.assign_attrs(view="sa")
        one = replace(one, tagged=replace(one.tagged, sequence=named))
    stack = one.stacked
    waves = one.tagged.waves if one.tagged else None
    detection = _detect(stack, waves, short_axis=is_known or None)
    if is_known or (detection and detection.short_axis):
        return one, _locate_in_short_axis(stack, detection)
    return None


def _named_by_user(cine: list[xr.DataArray], named: Collection[str]) -> _ShortAxis:
    """The named slices, with those parallel to them, since a stack may be a series a slice."""
    groups = parallel_groups(cine, REPLANNED)
    group, *others = (one for one in groups if any(series_name(piece) in named for piece in one))
    if others:
        raise InputError("The series that were named sa are not parallel.")
    return _of_cines(group, named)


def _of_cines(group: Sequence[xr.DataArray], named: Collection[str] = ()) -> _ShortAxis:
    """One stack from nearly parallel cines: one protocol, one contrast and the last plan."""
    members, unused = of_main_protocol(group, prefer=named)
    alike = []
    for piece, is_other in zip(members, has_other_contrast(members, members), strict=True):
        if is_other and series_name(piece) not in named:
            unused.append(UnusedSlice(piece, "its contrast is not that of the short-axis cine"))
        else:
            alike.append(piece)
    kept, repeats = last_acquired(alike or members, prefer=named)
    return _ShortAxis(kept, [*repeats, *unused])


def _name_long_axis(
    slices: Sequence[xr.DataArray],
    location: VentricleLocation,
    stack: _ShortAxis,
    *,
    taken: Collection[str],
) -> tuple[dict[str, xr.DataArray], list[UnusedSlice]]:
    """Give each view that is not ``taken`` to the slice that suits it best."""
    unused = [
        UnusedSlice(piece, reason) for piece in slices if (reason := location.rejection(piece))
    ]
    # Of slices that suit equally the first is chosen, and that should be the latest.
    fitting = [piece for piece in slices if not location.rejection(piece)][::-1]
    if not fitting:
        return {}, unused
    names = [name for name in VIEW_DEGREES if name not in taken]
    angles = np.array([_cut_degrees(piece, location) for piece in fitting])
    wanted = np.array([VIEW_DEGREES[name][0] for name in names])
    turns = abs((angles[:, np.newaxis] - wanted + 90) % 180 - 90) / _LARGEST_TURN_DEGREES
    misses = np.array([location.miss(piece) for piece in fitting])[:, np.newaxis]
    # Flow and real-time series are planned on a cine's plane, and lose to one like the stack.
    cines = () if stack.tagged else stack.slices
    is_unlike = np.array(has_other_contrast(fitting, cines), bool)
    if cines:
        is_unlike |= ~same_protocol([cines[0], *fitting])[0, 1:]
    is_unlike |= np.array([piece.attrs.get("derived", False) for piece in fitting], bool)
    costs = turns**2 + misses**2 + 0.5 * is_unlike[:, np.newaxis]
    rows, columns = scipy.optimize.linear_sum_assignment(np.where(turns < 1, costs, 2))
    chosen = {row: names[n] for row, n in zip(rows, columns, strict=True) if turns[row, n] < 1}
    unused += [
        UnusedSlice(piece, "another series is closer to the standard long-axis view")
        for row, piece in enumerate(fitting)
        if row not in chosen
    ]
    return {name: fitting[row] for row, name in chosen.items()}, unused


def _cut_degrees(piece: xr.DataArray, location: VentricleLocation) -> float:
    """The angle about the long axis at which a slice cuts the wall, as in ``VIEW_DEGREES``."""
    frame = HeartFrame(np.zeros(3), np.zeros(3), -location.towards_base, location.septum)
    return float(frame.degrees(np.cross(grid_of(piece).normal, location.towards_base)))
