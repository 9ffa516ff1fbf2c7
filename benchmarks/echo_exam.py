"""EF and GLS of whole echo exams, against the same measures on the experts' masks.

    python -m benchmarks.echo_exam

Each CAMUS patient is tracked as one folder with no option, twice: as published, where names and
``Info`` files give the view and ED, and as DICOM loops under meaningless names, which give neither.
"""

import os
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cardiotrack as ct
from benchmarks.camus import CamusCase, camus_cases
from benchmarks.tables import print_table
from cardiotrack.anatomy.vectors import length
from cardiotrack.measures.volumes import biplane_volume
from tests.exams import write_loop

TARGETS = {"ef_percent": 4, "gls_percent": 2}


def experts(views: list[CamusCase]) -> dict[str, float]:
    """Biplane, or single-plane for a patient with one view."""
    walls = np.array([(view.ed.endo, view.es.endo) for view in views])
    edv, esv = biplane_volume(walls[0], walls[-1])
    at_ed, at_es = length(np.diff(walls, axis=2)).sum(axis=2).T
    return {"ef_percent": 100 * (1 - esv / edv), "gls_percent": 100 * (at_es / at_ed - 1).mean()}


def exported(views: list[CamusCase], folder: Path) -> Path:
    for number, view in enumerate(views):
        frames, cm = (
            view.sequence.values[:, 0].astype(np.uint8),
            ct.grid_of(view.sequence).spacing[0] / 10,
        )
        frame_ms = round(float(view.sequence["time_ms"][1]), 2)
        write_loop(folder / f"IM_{number}", frames, cm=float(cm), FrameTime=frame_ms)
    return folder


def main() -> None:
    patients, rows = defaultdict(list), []
    for case in camus_cases():
        patients[case.name.split("_")[0]].append(case)
    for name, views in patients.items():
        truth, published = experts(views), Path(os.environ["CARDIOTRACK_DATA"], "camus", name)
        with TemporaryDirectory() as folder:
            for form, path in (("published", published), ("DICOM", exported(views, Path(folder)))):
                ours = ct.measure(ct.track(path))
                errors = {key: ours[key] - truth[key] for key in TARGETS}
                numbers = [
                    f"{ours[key]:.1f} / {truth[key]:.1f} ({error:+.1f})"
                    for key, error in errors.items()
                ]
                meets = all(abs(errors[key]) <= most for key, most in TARGETS.items())
                method = ours["volume_method"].split()[0]
                verdicts = ["yes" if one else "no" for one in (meets, ours["reliable"])]
                rows.append([name, form, method, *numbers, *verdicts])
    header = ["EF, ours / experts'", "GLS, ours / experts'", "Within 4 and 2", "Reliable"]
    print_table(["Patient", "Form", "Volumes", *header], rows)


if __name__ == "__main__":
    main()
