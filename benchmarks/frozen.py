"""Hold the command's outputs still while code moves.

python -m benchmarks.frozen save FOLDER [CASE ...]     # on the code as it was
python -m benchmarks.frozen check FOLDER [CASE ...]    # prints what moved, and fails if any did

A case is chosen by the start of its name.
"""

import json
import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

from cardiotrack.cli.main import main as cardiotrack

TOLERANCE = 0.05
"""In each measure's own unit: below the last digit that is shown."""

_CAMUS = "{data}/camus/patient0001/patient0001_4CH"
_ACDC = "{data}/acdc/patient090/patient090"
_ECHO = "{made}/echo/echo.nii.gz"
_SUNNYBROOK = "{data}/sunnybrook/SCD0000101"
CASES = {
    "echo2d-mask": f"{_CAMUS}_half_sequence.nii.gz --contour {_CAMUS}_ED_gt.nii.gz",
    "echo2d-alone": f"{_CAMUS}_half_sequence.nii.gz",
    "echo2d-combined": f"{_CAMUS}_half_sequence.nii.gz --contour {_CAMUS}_ED_gt.nii.gz "
    "--method combined",
    "echo2d-corrected": f"{_CAMUS}_half_sequence.nii.gz --contour {_CAMUS}_ED_gt.nii.gz "
    f"--correction 19={_CAMUS}_ES_gt.nii.gz --exclude 3 --bsa 1.9",
    "echo3d-mask": f"{_ECHO} --contour {{made}}/echo/ed_labels.nii.gz",
    "echo3d-combined": f"{_ECHO} --contour {{made}}/echo/ed_labels.nii.gz --method combined",
    "echo3d-alone": _ECHO,
    "echo3d-tee": "{data}/tee-4d/img4d_11f.nii.gz --modality echo",
    "mr-acdc-corrected": f"{_ACDC}_4d.nii.gz --contour {_ACDC}_frame04_gt.nii.gz "
    f"--correction 10={_ACDC}_frame11_gt.nii.gz",
    "mr-acdc-paper": f"{_ACDC}_4d.nii.gz --method paper",
    "mr-sunnybrook": f"{_SUNNYBROOK}.zip",
    "mr-bivme": "{data}/bivme/study.zip",
    "mr-mvnet": "{data}/mvnet/long-axis.zip",
    "mr-cmac": "{data}/cmac-v1",
    "tagged-amrg": "{data}/amrg-tagged/study.zip",
    "tagged-simulated": "{made}/mr/dicom --contour {made}/mr/ed_labels.nii.gz",
}


def run(*arguments):
    with redirect_stdout(None):
        return cardiotrack([str(argument) for argument in arguments])


def numbers_in(folder):
    summary = json.loads((folder / "summary.json").read_text())
    numbers = {key: value for key, value in summary.items() if isinstance(value, int | float)}
    numbers["warnings"] = len(summary["warnings"])
    del numbers["track_seconds"]
    for table in ("curves", "segments"):
        columns = pd.read_csv(folder / f"{table}.csv").select_dtypes("number")
        numbers |= {f"{table}.{name}": column.to_numpy() for name, column in columns.items()}
    labels = np.asarray(nibabel.load(folder / "labels.nii.gz").dataobj)
    return numbers | {"labels.log_voxels": 10 * np.log1p(np.bincount(labels.ravel().astype(int)))}


def changes(before, after):
    for key, old in before.items():
        if np.shape(new := after.get(key)) != np.shape(old) or new is None:
            yield f"{key} is gone"
        elif not np.allclose(old, new, atol=TOLERANCE, rtol=1e-3, equal_nan=True):
            yield f"{key} by {np.nanmax(np.abs(np.subtract(new, old, dtype=float))):.2f}"


def main(action, folder, *chosen):
    folder = Path(folder)
    places = {"data": os.environ["CARDIOTRACK_DATA"], "made": folder / "inputs"}
    for kind in ("echo", "mr"):
        if not (places["made"] / kind).exists():
            run("simulate", kind, "--size", "small", "--seed", 3, "--out", places["made"] / kind)
    any_moved = False
    for name in (name for name in CASES if name.startswith(chosen or "")):
        with tempfile.TemporaryDirectory() as scratch:
            out = folder / name if action == "save" else Path(scratch)
            arguments = [word.format(**places) for word in CASES[name].split()]
            if run("track", *arguments, "--out", out, "--overwrite"):
                moved = ["it failed"]
            else:
                moved = list(changes(numbers_in(folder / name), numbers_in(out)))
        print(f"{name}: {', '.join(moved) or 'held'}", flush=True)
        any_moved |= bool(moved)
    return int(any_moved)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
