"""Plan and acquire a simulated cine and tagged MR study, and write it as DICOM."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import xarray as xr
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.contour import SURFACE, Contour, LabelMap
from cardiotrack.anatomy.vectors import across, unit
from cardiotrack.arrays import Floats, Points
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.study import Study
from cardiotrack.messages import InputError
from cardiotrack.progress import Progress, silent
from cardiotrack.simulate.heart import SimulatedPatient, choose, cycle_fractions, make_heart
from cardiotrack.simulate.mr_signal import MrPhantom, scan_slice
from cardiotrack.simulate.tissue import HeartAnatomy

SERIES = ("sa", "2ch", "3ch", "4ch", "tags3d", "tags2d")


@dataclass(frozen=True)
class MrProtocol:
    pixel_mm: float
    field_mm: float
    slice_mm: float
    slice_step_mm: float
    tag_pixel_mm: float
    tag_slice_mm: float
    tag_spacing_mm: float
    phases: int


PROTOCOLS = {
    "paper": MrProtocol(1.25, 280, 8, 8, 1.25, 3.5, 7, 25),
    "small": MrProtocol(2.0, 208, 8, 10, 2.0, 5.0, 9, 12),
}


@dataclass(frozen=True, eq=False)
class PlannedSeries:
    """The parallel slices of one series."""

    name: str
    grid: Grid
    thickness_mm: float
    tag_waves: Floats
    """``(direction, 3)``: each tag direction's LPS normal in tags per mm. Cine has none."""

    def slice(self, index: int, shift: Floats | float = 0.0) -> Grid:
        """One slice's grid, which is as deep as the slice is thick."""
        steps = np.column_stack([self.grid.affine[:3, :2], self.thickness_mm * self.grid.normal])
        origin = self.grid.to_lps(np.array([0, 0, index])) + shift
        return Grid.from_axes((1, *self.grid.shape[1:]), steps, origin)


def _centred(centre: Points, normal: Floats, row: Floats, counts: Floats, steps: Floats) -> Grid:
    along = unit(across(row, normal))
    axes = np.column_stack([along, np.cross(normal, along), normal]) * steps
    x, y, z = (round(count) for count in counts)
    return Grid.from_axes((z, y, x), axes, centre - axes @ (np.array([x, y, z]) - 1) / 2)


def plan(
    anatomy: HeartAnatomy, protocol: MrProtocol, rng: np.random.Generator
) -> Iterator[PlannedSeries]:
    """Every series in ``SERIES``, planned nearly, but not exactly, on the heart's axes.

    ``tags3d`` has three stacks.
    """
    heart, base = anatomy.heart, anatomy.mitral_ring().mean(axis=0)
    scale, apex = heart.scale, heart.endo[SURFACE.apex]
    length, middle = float(np.linalg.norm(apex - base)), (base + apex) / 2
    down = unit(unit(apex - base) + rng.normal(0, 0.03, 3))
    pixel, step, thick = scale * np.array(
        [protocol.pixel_mm, protocol.slice_step_mm, protocol.slice_mm]
    )
    pixels, untagged = protocol.field_mm / protocol.pixel_mm, np.empty((0, 3))
    left_back = np.array([0.65, 0.75, 0.0])

    centre = middle + scale * rng.normal(0, 8, 3)
    centre = middle + across(centre - middle, down) + down * step * rng.uniform(-0.5, 0.5)
    counts = np.array([pixels, pixels, length / step + 3])
    # Seen from the apex, and ordered from the base.
    short = _centred(centre, -down, left_back, counts, np.array([pixel, pixel, -step]))
    yield PlannedSeries("sa", short, thick, untagged)

    for name, (degrees, _) in VIEW_DEGREES.items():
        turn = np.radians(degrees + rng.normal(0, 4))
        planned = heart.axes @ [np.sin(turn), -np.cos(turn), 0]
        normal = unit(across(planned, unit(apex - base)) + rng.normal(0, 0.015, 3))
        centre = base + 0.25 * (apex - base) + across(scale * rng.normal(0, 6, 3), normal)
        counts, steps = np.array([pixels, pixels, 1]), np.array([pixel, pixel, 0.75 * thick])
        grid = _centred(centre, normal, np.array([1.0, 0.1, 0.1]), counts, steps)
        yield PlannedSeries(name, grid, steps[2], untagged)

    frequency = 1 / (scale * protocol.tag_spacing_mm)
    steps = scale * np.array([protocol.tag_pixel_mm, protocol.tag_pixel_mm, protocol.tag_slice_mm])
    box = np.ptp(heart.epi @ short.directions, axis=0) + 24 * scale
    for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1]):
        row, _, normal = short.directions.T[order]
        grid = _centred(heart.epi.mean(0) / 2 + middle / 2, normal, row, box[order] / steps, steps)
        yield PlannedSeries("tags3d", grid, steps[2], frequency * row[np.newaxis])

    counts = np.array([pixels, pixels, 5])
    grid = _centred(middle, -down, left_back, counts, np.array([pixel, pixel, length / 5.5]))
    diagonals = np.array([[1, 1, 0], [1, -1, 0]]) @ grid.directions.T / np.sqrt(2)
    yield PlannedSeries("tags2d", grid, thick, frequency * diagonals)


_BREATHING = np.array([0.35, 0.55, 1.0])  # The heart follows the diaphragm: mostly head to foot.


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedStudy(SimulatedPatient):
    """An MR study and its truth, which has the short-axis cine's phases and no breath-hold shift.

    The contour's labels are drawn on the short-axis slices as acquired.
    """

    study: Study
    names: tuple[str, ...]
    """For each of ``study.series``, which of ``SERIES`` it belongs to."""
    shifts: Floats
    """For each of ``study.series``, the true position less the one in its header, in mm."""

    def shift_of(self, piece: xr.DataArray) -> Floats:
        """The true shift of a slice of the study, also after it was written and read back."""
        grid = grid_of(piece)
        return next(
            shift
            for own, shift in zip(self.study.series, self.shifts, strict=True)
            if own.attrs["series_number"] == piece.attrs["series_number"]
            and grid_of(own).matches(grid)
        )

    def valve_points(self, view: str, times: Floats) -> Points:
        """Where a long-axis view shows the mitral hinges, ``(time, 2, 3)``, in its header's frame.

        The first hinge is the anterior, anteroseptal or lateral one. Times are shares of the cycle.
        """
        index = self.names.index(view)
        grid = grid_of(self.study.series[index])
        rings = (
            self.heart.trajectories(HeartAnatomy(self.heart).mitral_ring(), times)
            - self.shifts[index]
        )
        turn = np.radians(VIEW_DEGREES[view][0])
        side = self.heart.axes @ [np.cos(turn), np.sin(turn), 0]
        hinges = []
        for ring in rings:
            height, following = grid.to_index(ring)[:, 2], np.roll(np.arange(len(ring)), -1)
            crosses = np.flatnonzero((height > 0) != (height[following] > 0))
            share = height[crosses] / (height[crosses] - height[following[crosses]])
            points = ring[crosses] + share[:, np.newaxis] * (ring[following] - ring)[crosses]
            hinges.append(points[[np.argmax(points @ side), np.argmin(points @ side)]])
        return np.array(hinges)


def simulate_mr(
    kind: str = "normal",
    *,
    seed: int = 0,
    size: str = "paper",
    series: Collection[str] = ("sa", "2ch", "3ch", "4ch", "tags3d"),
    phases: int | None = None,
    shift_mm: float = 2.5,
    scale: float = 1.0,
    traits: Collection[str] = (),
    progress: Progress = silent,
) -> SimulatedStudy:
    """Simulate a cine and tagged MR study, whose true motion is known.

    Parameters
    ----------
    kind, seed, scale, traits
        The heart, as in ``make_heart``. ``scale`` also shrinks the pixels.
    size
        "paper" (1.25 mm pixels, 25 phases) or "small" (2 mm, 12 phases).
    series
        Any of "sa", "2ch", "3ch", "4ch", "tags3d" and "tags2d".
    phases
        Frames of the short-axis cine. Long-axis views have a fifth more. Tagging has a quarter
        fewer, and stops before the cycle does.
    shift_mm
        The standard deviation of the heart's head-to-foot position between breath-holds, from 0
        to 6. 3-D tagging is navigated, and has no shift.
    progress
        Called with the step's name and the fraction done.

    Examples
    --------
    >>> simulate_mr(size="small", series=["4ch"], phases=5).study.series[0].shape
    (6, 1, 104, 104)
    """
    if not series or not set(series) <= set(SERIES):
        raise InputError(f"Choose series from {', '.join(SERIES)}, not {', '.join(series)!r}.")
    if not 0 <= shift_mm <= 6:
        raise InputError(f"The breath-hold shift must lie between 0 and 6 mm, not {shift_mm}.")
    protocol, heart = (
        choose("size", size, PROTOCOLS),
        make_heart(kind, seed=seed, scale=scale, traits=traits),
    )
    cine_times = cycle_fractions(protocol.phases if phases is None else phases)
    anatomy = HeartAnatomy(heart)
    phantom = MrPhantom(anatomy, protocol.pixel_mm, np.random.default_rng([seed, 3]))
    stacks = list(plan(anatomy, protocol, np.random.default_rng([seed, 4])))
    slices, names, shifts = [], [], []
    for number, stack in enumerate(stacks, start=1):
        progress("Simulating MR", (number - 1) / len(stacks))
        for index in range(stack.grid.shape[0] if stack.name in series else 0):
            # A stream for each slice, so that it is the same whichever other series are asked for.
            rng = np.random.default_rng([seed, 5, number, index])
            held = stack.name != "tags3d"
            shift = held * shift_mm * scale * _BREATHING * rng.standard_normal(3)
            cycle_ms = round(heart.cycle_ms * (1 + held * rng.uniform(-0.05, 0.05)))
            times = _times(stack, cine_times)
            frames = scan_slice(phantom, stack.slice(index, shift), times, stack.tag_waves, rng)
            sequence = make_sequence(
                frames,
                stack.slice(index).affine,
                time_ms=(times * cycle_ms).round(2),
                orientation="patient",
                spacing_supplied=True,
                modality="mr",
                description=stack.name,
                series_number=number,
                cycle_ms=float(cycle_ms),
            )
            slices.append(sequence)
            names.append(stack.name)
            shifts.append(shift)
    short_axis_shifts = [shift for name, shift in zip(names, shifts, strict=True) if name == "sa"]
    labels = _drawn_labels(anatomy, stacks[0], short_axis_shifts) if "sa" in series else None
    return SimulatedStudy(
        heart,
        Contour(heart.endo, heart.epi, labels, phase=0, septum=heart.septum),
        heart.trajectories(heart.endo, cine_times),
        heart.trajectories(heart.epi, cine_times),
        Study(tuple(slices)),
        tuple(names),
        np.array(shifts),
    )


def _times(stack: PlannedSeries, cine_times: Floats) -> Floats:
    """A series' phases as shares of the cycle."""
    if stack.name == "sa":
        return cine_times
    if stack.name in VIEW_DEGREES:
        count = round(1.2 * len(cine_times))
        return np.arange(count) / count
    return np.linspace(0.01, 0.82, max(2, round(0.75 * len(cine_times))))


def _drawn_labels(anatomy: HeartAnatomy, stack: PlannedSeries, shifts: list[Floats]) -> LabelMap:
    """On the grid that reading the stack gives: its z follows the slices' normal, to the base."""
    masks = [anatomy.labels(stack.slice(n, shift)) for n, shift in enumerate(shifts)]
    last = stack.slice(len(masks) - 1).affine[:3, 3]
    grid = Grid.from_axes(stack.grid.shape, stack.grid.affine[:3, :3] * [1, 1, -1], last)
    return replace(
        masks[0], values=np.concatenate([mask.values for mask in masks[::-1]]), grid=grid
    )


def write_dicom(simulated: SimulatedStudy, folder: str | os.PathLike[str]) -> None:
    """Write a subfolder a series and a file an image. Existing files are never replaced."""
    patient = f"simulated-{simulated.heart.kind}-{simulated.heart.seed}"
    study = sha256(simulated.study.series[0].values.tobytes()).hexdigest()
    written: dict[int, int] = {}
    for piece in simulated.study.series:
        number = piece.attrs["series_number"]
        series_folder = Path(folder) / f"{number:02d}-{piece.attrs['description']}"
        series_folder.mkdir(parents=True, exist_ok=True)
        image = _slice_header(piece, patient, study)
        for pixels, trigger_ms in zip(piece.values[:, 0], piece["time_ms"].values, strict=True):
            image.InstanceNumber = written[number] = written.get(number, 0) + 1
            image.SOPInstanceUID = _uid(study, number, written[number])
            image.TriggerTime = f"{trigger_ms:.2f}"
            image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
            path = series_folder / f"{written[number]:04d}.dcm"
            image.save_as(path, enforce_file_format=True, overwrite=False)


def _uid(*parts: object) -> UID:
    """The same for the same study, so that a rerun writes the same bytes."""
    return generate_uid(entropy_srcs=[repr(parts)])


def _slice_header(piece: xr.DataArray, patient: str, study: str) -> Dataset:
    grid, image = grid_of(piece), Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID, image.Modality = MRImageStorage, "MR"
    image.ImageType = ["ORIGINAL", "PRIMARY", "M"]
    image.Manufacturer = "cardiotrack simulator"
    image.PatientName = image.PatientID = patient
    image.PatientPosition = "HFS"
    image.StudyInstanceUID = _uid(study)
    image.FrameOfReferenceUID = _uid(study, "frame")
    image.SeriesInstanceUID = _uid(study, piece.attrs["series_number"])
    image.SeriesNumber = piece.attrs["series_number"]
    image.SeriesDescription = piece.attrs["description"]
    image.ScanningSequence, image.SequenceVariant, image.MRAcquisitionType = "GR", "SS", "2D"
    image.ScanOptions = "CG"
    image.NominalInterval = round(piece.attrs["cycle_ms"])
    image.CardiacNumberOfImages = piece.sizes["phase"]
    image.ImagePositionPatient = [f"{value:.5f}" for value in grid.affine[:3, 3]]
    image.ImageOrientationPatient = [f"{value:.8f}" for value in grid.directions.T[:2].flat]
    image.PixelSpacing = [f"{value:.6f}" for value in grid.spacing[1::-1]]
    image.SliceThickness = f"{grid.spacing[2]:.4f}"
    return image
