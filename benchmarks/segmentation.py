"""Automatic ED segmentation against experts, a peer's answer and simulated truth.

python -m benchmarks.segmentation [acdc] [studies] [simulated]
"""

import sys
import time
import zipfile
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.mr_cases import Case, acdc_cases, cmac_case, data_folder, sunnybrook_cases
from benchmarks.simulated import cached_mr
from benchmarks.tables import print_table
from cardiotrack.anatomy.axes import heart_frame
from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.anatomy.geometry import enclosed_volume, surface_distance
from cardiotrack.anatomy.voxelise import dice, voxelise
from cardiotrack.arrays import Array, Floats
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import Study, open_study
from cardiotrack.mr.sorting import sort_study, views_of_sequence
from cardiotrack.segment.atlas_registration import STAGES
from cardiotrack.segment.mr import analyse_ed, segment_ed
from cardiotrack.segment.outline import draw_outlines
from cardiotrack.segment.phases import Segmentation
from cardiotrack.segment.stack import ventricle_slices
from cardiotrack.segment.views import Views
from cardiotrack.simulate.heart import KINDS

LONG_AXIS = ("2ch", "3ch", "4ch")
SUBSETS = {
    "Short and long axis": ("sa", *LONG_AXIS),
    "Short axis": ("sa",),
    "Long axis": LONG_AXIS,
    "3-D tagging": ("tags3d",),
}


def degrees_between(one: Floats | None, other: Floats) -> float:
    return np.nan if one is None else float(np.degrees(np.arccos(np.clip(one @ other, -1, 1))))


def scores(labels: Array, truth: LabelMap) -> list[float]:
    """Dice of cavity and myocardium, then the signed error of each one's volume in percent."""
    pairs = [
        (labels == 1, truth.values == truth.cavity),
        (labels == 2, truth.values == truth.myocardium),
    ]
    return [dice(*pair) for pair in pairs] + [100 * (a.sum() / b.sum() - 1) for a, b in pairs]


def score_row(name: str, found: list[list[float]]) -> list[str]:
    mean, least, spread = np.mean(found, axis=0), np.min(found, axis=0), np.std(found, axis=0)
    overlaps = [f"{mean[n]:.3f} ({least[n]:.2f})" for n in (0, 1)]
    return [name, *overlaps, *(f"{mean[n]:+.0f} ± {spread[n]:.0f}" for n in (2, 3))]


def variants(views: Views, default: Segmentation) -> Iterator[tuple[str, Array]]:
    """The labels with and without each part of the method."""
    yield "Default", default.contour.labels.values
    rings = list(ventricle_slices(default.predictions[0]).values())
    yield "Network without the atlas", draw_outlines(rings, default.contour.labels.grid)
    for count, stage in enumerate(STAGES, start=1):
        published = analyse_ed(views, refine=False, stages=STAGES[:count]).contour
        yield f"Atlas up to {stage}, and EM", published.labels.values


def acdc() -> None:
    found: dict[str, list[list[float]]] = {}
    seconds, turns, doubted, wrong_phase = [], [], [], []
    for for_tuning in (False, True):
        for case in acdc_cases(for_tuning=for_tuning):
            views = views_of_sequence(case.sequence)
            views.reference.attrs.pop("ed_phase", None)  # Finding it is part of the task.
            start = time.process_time()
            analysis = analyse_ed(views)
            seconds.append(time.process_time() - start)
            contour = analysis.contour
            turns.append(degrees_between(contour.septum, case.contour.septum))
            doubted += [case.name] * bool(contour.warnings)
            wrong_phase += [case.name] * (contour.phase != 0)
            tuned = [("Default, on the tuning half", contour.labels.values)]
            for name, labels in tuned if for_tuning else variants(views, analysis):
                found.setdefault(name, []).append(scores(labels, case.contour.labels))
    header = ["`acdc`", "Cavity Dice (worst)", "Myocardium Dice (worst)", "EDV, %", "Mass, %"]
    print_table(header, [score_row(name, found[name]) for name in found])
    print(f"All {len(seconds)} patients: {np.median(seconds):.1f} CPU-seconds each (median);")
    print(f"septum off by {np.mean(turns):.0f} degrees, at worst {np.max(turns):.0f};")
    print(f"ES taken for ED in {wrong_phase or 'none'}; warnings in {doubted or 'none'}.\n")


def stack_row(case: Case) -> list[object]:
    """Scored at the reference's ED phase, in the slices that the reference covers."""
    views, ed_phase = views_of_sequence(case.sequence), case.contour.phase or 0
    contour = segment_ed(views, ed_phase=ed_phase)
    if (labels := case.contour.labels) is None:
        truth = voxelise(case.contour.endo, grid_of(case.sequence))
    else:
        truth = labels.values == labels.cavity
    drawn = truth.any(axis=(1, 2))
    overlap = dice(contour.labels.values[drawn] == 1, truth[drawn])
    phases = f"{segment_ed(views).phase} ({ed_phase}) of {len(case.sequence)}"
    return [case.name, f"{overlap:.3f}", phases, volumes(contour, case.contour)]


def volumes(found: Contour, reference: Contour) -> str:
    return "{:.0f} ({:.0f})".format(*(enclosed_volume(c.endo) / 1000 for c in (found, reference)))


def studies() -> None:
    header = ["Study", "Cavity Dice", "ED phase (reference)", "EDV, mL (reference)"]
    print_table(header, map(stack_row, [*sunnybrook_cases(), cmac_case()]))
    study = open_study(data_folder() / "bivme" / "study.zip")
    start = time.process_time()
    contour = segment_ed(sort_study(study))
    seconds = time.process_time() - start
    guide = zipfile.Path(data_folder() / "bivme" / "guidepoints.zip", "GPFile_000.txt").read_text()
    rows = [line.split() for line in guide.splitlines()]
    mitral, apex = (
        np.array([row[:3] for row in rows if row[3] == name], float).mean(axis=0)
        for name in ("MITRAL_VALVE", "APEX_POINT")
    )
    frame = heart_frame(contour.endo)
    print(f"bivme, sorted and segmented in {seconds:.1f} CPU-seconds. Along the axis, the base is")
    print(f"{abs(frame.to_local(mitral)[2]):.1f} mm from the mitral guide points' centre, and the")
    print(
        f"epicardial apex {abs((contour.epi[0] - apex) @ frame.towards_apex):.1f} mm from theirs.\n"
    )


def simulated() -> None:
    errors: dict[str, list[list[float]]] = {name: [] for name in SUBSETS}
    for seed, kind in enumerate(KINDS):
        case = cached_mr(kind=kind, seed=seed)
        for name, subset in SUBSETS.items():
            pairs = zip(case.study.series, case.names, strict=True)
            found = segment_ed(sort_study(Study(tuple(s for s, n in pairs if n in subset))))
            truth = case.contour
            errors[name].append(
                [
                    surface_distance(found.endo, truth.endo),
                    surface_distance(found.epi, truth.epi),
                    100 * (enclosed_volume(found.endo) / enclosed_volume(truth.endo) - 1),
                ]
            )
    header = ["Simulated views", "Endocardium, mm", "Epicardium, mm", "EDV, %"]
    means = {name: np.mean(values, axis=0) for name, values in errors.items()}
    print_table(
        header, [[n, f"{m[0]:.1f}", f"{m[1]:.1f}", f"{m[2]:+.0f}"] for n, m in means.items()]
    )


PARTS: dict[str, Callable[[], None]] = {"acdc": acdc, "studies": studies, "simulated": simulated}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
