"""MR from the images alone, and from the experts' ED mask, scored through the public pipeline.

python -m benchmarks.segmentation [acdc] [plain] [sunnybrook] [long-axis] [paper] [simulated] [base]

``plain`` needs the weights from ``python -m benchmarks.plain_unet mr --minutes 8``.
"""

import sys
import time
import zipfile
from collections.abc import Callable, Iterable

import numpy as np
from scipy import ndimage

import cardiotrack as ct
from benchmarks.mr_cases import Case, acdc_cases, data_folder, sunnybrook_cases
from benchmarks.simulated import cached_mr
from benchmarks.tables import print_table
from cardiotrack.anatomy.geometry import dice, enclosed_volume, surface_distance, voxelise_polygon
from cardiotrack.arrays import Array
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.study import Study
from cardiotrack.result.dataset import warnings_of
from cardiotrack.simulate.heart import KINDS

LONG_AXIS = ("2ch", "3ch", "4ch")
SUBSETS = {
    "Short and long axis": ("sa", *LONG_AXIS),
    "Short axis": ("sa",),
    "Long axis": LONG_AXIS,
    "3-D tagging": ("tags3d",),
}
HEADER = ["Cavity Dice ED", "ES", "Wall Dice", "RV Dice", "EF error", "EDV error, %", "CPU s"]


def scores(case: Case, *, from_mask: bool = False, **options: object) -> list[float]:
    """The columns of ``HEADER``, with signed errors. Those that the experts lack are NaN."""
    start = time.process_time()
    result = ct.track(case.sequence, case.contour if from_mask else None, **options)
    seconds, summary = time.process_time() - start, ct.measure(result).summary
    ed, found = case.contour.labels, ct.move_labels(result)
    drawn = np.array([ed.values, case.es_labels])
    found = found[[case.contour.phase or 0, case.es_phase]].values
    values = (ed.cavity, ed.myocardium, 1 if ed.cavity == 3 else -1)
    own = values if from_mask else (1, 2, 3)

    def overlap(n: int, phases: Iterable[int]) -> float:
        pairs = [(found[p] == own[n], drawn[p] == values[n]) for p in phases]
        if n == 1 and ed.cavity != 3:  # Sunnybrook has the wall in some slices only.
            pairs = [(a & b.any(axis=(1, 2), keepdims=True), b) for a, b in pairs]
        scored = [dice(*pair) for pair in pairs if pair[1].any()]
        return float(np.mean(scored)) if scored else np.nan

    edv, esv = (drawn == ed.cavity).sum(axis=(1, 2, 3)) * ed.grid.voxel_volume / 1000
    errors = [
        summary.get("ef_percent", np.nan) - 100 * (1 - esv / edv),
        100 * (summary.get("edv_ml", np.nan) / edv - 1),
    ]
    phases = [1] if from_mask else [0, 1]
    row = [overlap(0, [0]), overlap(0, [1]), overlap(1, phases), overlap(2, phases), *errors]
    print(case.name, np.round(row, 3), [one.code for one in warnings_of(result)], file=sys.stderr)
    return [*row, seconds]


def mean_row(name: str, rows: list[list[float]]) -> list[str]:
    """Errors are mean absolute ones, with the bias in brackets."""
    size, mean = np.nanmean(np.abs(rows), axis=0), np.nanmean(rows, axis=0)
    errors = [f"{size[n]:.1f} ({mean[n]:+.1f})" for n in (4, 5)]
    return [name, *(f"{value:.3f}" for value in mean[:4]), *errors, f"{mean[6]:.1f}"]


def all_acdc() -> list[Case]:
    """Each pair's ED is left for the product to find."""
    cases = [*acdc_cases(for_tuning=False), *acdc_cases(for_tuning=True)]
    for case in cases:
        for name in ("ed_phase", "es_phase"):
            case.sequence.attrs.pop(name, None)
    return cases


def acdc() -> None:
    cases = all_acdc()
    starts = {"No contour": False, "The experts' ED mask": True}
    rows = [
        mean_row(name, [scores(c, from_mask=own) for c in cases]) for name, own in starts.items()
    ]
    print_table([f"`acdc`, {len(cases)} patients", *HEADER], rows)


def plain() -> None:
    """It is told where the heart is, and its volumes are its voxels' count."""
    from benchmarks.plain_unet import segment

    rows = []
    for case in all_acdc():
        drawn, ed = np.array([case.contour.labels.values, case.es_labels]), case.contour.labels
        heart = np.argwhere(drawn.any(axis=(0, 1)))
        half = round(96 / ed.grid.spacing[0])
        y, x = (heart.min(axis=0) + heart.max(axis=0)) // 2
        margins = ((0, 0), (0, 0), (half, half), (half, half))
        images, drawn = (
            np.pad(one, margins)[..., y : y + 2 * half, x : x + 2 * half]
            for one in (case.sequence.values, drawn)
        )
        start = time.process_time()
        found = segment(np.minimum(images, np.percentile(images, 99.5)), "mr")
        overlaps = [[dice(found[p] == n, drawn[p] == 4 - n) for p in (0, 1)] for n in (1, 2, 3)]
        (edv, esv), (true_edv, true_esv) = np.sum([found == 1, drawn == 3], axis=(2, 3, 4))
        errors = [100 * (true_esv / true_edv - esv / edv), 100 * (edv / true_edv - 1)]
        means = np.mean(overlaps[1:], axis=1)
        rows.append([*overlaps[0], *means, *errors, time.process_time() - start])
    print_table(["`acdc`", *HEADER], [mean_row("A plain U-Net", rows)])


def paper() -> None:
    rows = [scores(case, method="paper") for case in all_acdc()]
    print_table(["`acdc`", *HEADER], [mean_row("`--method paper`", rows)])


def sunnybrook() -> None:
    rows = [
        mean_row(f"{case.name}, {name}", [scores(case, from_mask=own)])
        for case in sunnybrook_cases()
        for name, own in (("no contour", False), ("the expert's ED contour", True))
    ]
    print_table(["`sunnybrook`", *HEADER], rows)


def four_chamber() -> tuple[Array, Array, float]:
    """``bivme``'s 4-chamber frames, the cavity within its guide points, and the pixels' size."""
    cine = ct.sort_study(ct.open_study(data_folder() / "bivme" / "study.zip")).long_axis["4ch"]
    guides, grid, masks = data_folder() / "bivme" / "guidepoints.zip", grid_of(cine), []
    for phase in range(len(cine)):
        lines = map(
            str.split, zipfile.Path(guides, f"GPFile_{phase:03}.txt").read_text().splitlines()
        )
        kinds = ("LAX_LV_ENDOCARDIAL", "MITRAL_VALVE")
        points = np.array([f[:3] for f in lines if f[4] == "7" and f[3] in kinds], float)
        x, y, _ = (grid.to_index(points) - grid.to_index(points.mean(axis=0))).T
        masks.append(voxelise_polygon(points[np.argsort(np.arctan2(y, x))], grid))
    return cine.values, np.array(masks), float(grid.spacing[0])


def long_axis() -> None:
    """As a bare array with no view named. The reference's EF is by the same method of discs."""
    frames, masks, mm = four_chamber()
    es, rows = int(masks.sum(axis=(1, 2, 3)).argmin()), []
    changes: dict[str, Callable[[Array], Array]] = {
        "As acquired": lambda a: a,
        "Turned by 130°": lambda a: ndimage.rotate(a, 130, (2, 3), order=1),
        "Mirrored, turned by 220°": lambda a: ndimage.rotate(a[..., ::-1], 220, (2, 3), order=1),
    }
    centre = np.argwhere(masks[0, 0]).mean(axis=0).astype(int)
    box = [slice(max(n - round(65 / mm), 0), n + round(65 / mm)) for n in centre]
    changes["Cropped to 130 mm"] = lambda a: a[..., box[0], box[1]]
    for name, change in changes.items():
        sequence = ct.make_sequence(change(frames), np.diag([mm, mm, 6, 1]), modality="mr")
        drawn = (change(masks.astype("f4")) > 0.5).astype(np.uint8)
        ed, least = (ct.fit_mask(drawn[p], grid_of(sequence), geometry="apical") for p in (0, es))
        ef = 100 * (1 - enclosed_volume(least.endo) / enclosed_volume(ed.endo))
        for start, contour in (("no contour", None), ("its ED mask", ed))[: 1 + (not rows)]:
            result = ct.track(sequence, contour)
            found, summary = ct.move_labels(result).values == 1, ct.measure(result).summary
            overlaps = [f"{dice(found[p], drawn[p] > 0):.3f}" for p in (0, es)]
            edv = 1e5 * summary["edv_ml"] / enclosed_volume(ed.endo) - 100
            rows.append(
                [f"{name}, {start}", *overlaps, f"{summary['ef_percent'] - ef:+.1f}", f"{edv:+.0f}"]
            )
    print_table(["`bivme`, 4-chamber view alone", *HEADER[:2], *HEADER[4:6]], rows)


def simulated() -> None:
    errors: dict[str, list[list[float]]] = {name: [] for name in SUBSETS}
    for seed, kind in enumerate(KINDS):
        case = cached_mr(kind=kind, seed=seed)
        for name, subset in SUBSETS.items():
            pairs = zip(case.study.series, case.names, strict=True)
            found = ct.segment_ed(ct.sort_study(Study(tuple(s for s, n in pairs if n in subset))))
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


def base() -> None:
    """Lone stacks, whose base is known to a slice, against the true surfaces."""
    rows = []
    for seed in range(510, 520):
        case = cached_mr(kind=KINDS[seed % len(KINDS)], seed=seed, size="small", series=("sa",))
        result, true = ct.track(case.study), enclosed_volume(case.positions)
        error = ct.measure(result)["ef_percent"] - 100 * (1 - true.min() / true[0])
        rows.append([seed, np.ptp(result["basal_slice"].values), f"{error:+.1f}"])
    print_table(["Simulated seed", "Whole slices of descent", "EF error"], rows)


PARTS: dict[str, Callable[[], None]] = {
    "acdc": acdc,
    "plain": plain,
    "sunnybrook": sunnybrook,
    "long-axis": long_axis,
    "paper": paper,
    "simulated": simulated,
    "base": base,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
