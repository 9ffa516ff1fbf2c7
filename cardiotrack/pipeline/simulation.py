"""Write simulated patients as the files that ``track`` reads, with their truth beside them."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cardiotrack.anatomy.axes import VIEW_DEGREES
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.tables import write_table
from cardiotrack.pipeline.meshes import write_surfaces
from cardiotrack.progress import Progress, silent
from cardiotrack.result.dataset import POSITION_DIMS
from cardiotrack.simulate.echo import SimulatedEcho, simulate_echo
from cardiotrack.simulate.heart import SimulatedPatient
from cardiotrack.simulate.mr import SimulatedStudy, write_dicom

ECHO, STUDY, ED_LABELS, CASES = "echo.nii.gz", "dicom", "ed_labels.nii.gz", "cases.csv"
_XYZ = ["x", "y", "z"]


def write_echo(simulated: SimulatedEcho, folder: Path) -> dict[str, Any]:
    """Write the images, the ED mask and ``truth/``, and return the truth's summary."""
    write_sequence(folder / ECHO, simulated.sequence)
    dropout = {"vertex": np.arange(len(simulated.dropout)), "dropout": simulated.dropout.round(4)}
    write_table(pd.DataFrame(dropout), folder / "truth" / "dropout.csv")
    return _write_truth(simulated, folder)


def write_echo_cohort(
    patients: Sequence[Mapping[str, Any]], folder: Path, *, progress: Progress = silent
) -> None:
    """A subfolder for each patient's ``simulate_echo`` keywords, and a case list for ``batch``."""

    def report(number: int, step: str, done: float) -> None:
        progress(f"{step} {number + 1} of {len(patients)}", (number + done) / len(patients))

    rows = []
    for number, patient in enumerate(patients):
        case = f"{patient['seed']:03d}-{patient['kind']}-{patient['window']}"
        simulated = simulate_echo(**patient, progress=partial(report, number))
        truth = write_echo(simulated, folder / case)
        rows.append(
            {"case": case, "input": f"{case}/{ECHO}", "contour": f"{case}/{ED_LABELS}"}
            | {"septum": septum_option(truth), "reference": f"{case}/truth/surfaces"}
            | {"heart": patient["kind"], "acoustic_window": patient["window"]}
            | {f"true_{name}": truth[name] for name in ("edv_ml", "esv_ml", "ef_percent")}
        )
    # Not write_table, which would guard the septum's leading minus sign as if it were a formula.
    pd.DataFrame(rows).to_csv(folder / CASES, index=False)


def septum_option(truth: Mapping[str, Any]) -> str:
    """The value of track's ``--septum``, which an echo's header cannot give."""
    return ",".join(map(str, truth["septum"]))


def write_study(simulated: SimulatedStudy, folder: Path) -> dict[str, Any]:
    """Write the DICOM, the ED mask and ``truth/``, and return the truth's summary."""
    write_dicom(simulated, folder / STUDY)
    slices = pd.DataFrame({"series": [s.attrs["series_number"] for s in simulated.study.series]})
    slices["slice"], slices["name"] = slices.groupby("series").cumcount(), simulated.names
    slices[_XYZ] = simulated.shifts.round(4)
    write_table(slices, folder / "truth" / "shifts.csv")
    if hinges := [
        _hinge_table(simulated, view) for view in VIEW_DEGREES if view in simulated.names
    ]:
        write_table(pd.concat(hinges), folder / "truth" / "valve.csv")
    return _write_truth(simulated, folder)


def _hinge_table(simulated: SimulatedStudy, view: str) -> pd.DataFrame:
    cine = simulated.study.series[simulated.names.index(view)]
    points = simulated.valve_points(view, cine["time_ms"].values / cine.attrs["cycle_ms"])
    phase, hinge = np.indices(points.shape[:2]).reshape(2, -1)
    table = pd.DataFrame({"view": view, "phase": phase, "hinge": hinge})
    table[_XYZ] = points.reshape(-1, 3).round(3)
    return table


def _write_truth(simulated: SimulatedPatient, folder: Path) -> dict[str, Any]:
    heart, contour, truth = simulated.heart, simulated.contour, folder / "truth"
    if contour.labels is not None:
        write_nifti(folder / ED_LABELS, contour.labels.values, contour.labels.grid)
    layers = {"positions": simulated.positions, "epi_positions": simulated.epi_positions}
    surfaces = xr.Dataset({name: (POSITION_DIMS, values) for name, values in layers.items()})
    write_surfaces(surfaces.assign_attrs(geometry=contour.template.geometry), truth / "surfaces")

    phases = np.arange(len(simulated.positions))
    volumes = enclosed_volume(simulated.positions) / 1000
    curves = {
        "phase": phases,
        "time_ms": phases / len(phases) * heart.cycle_ms,
        "volume_ml": volumes,
    }
    write_table(pd.DataFrame(curves).round(3), truth / "curves.csv")

    mid_wall = ((contour.endo + simulated.epi_positions[0]) / 2)[contour.template.is_wall][::5]
    write_table(pd.DataFrame(mid_wall.round(3), columns=_XYZ), folder / "ed_points.csv")
    moved = heart.trajectories(mid_wall, phases / len(phases)).swapaxes(0, 1)
    point, phase = np.indices(moved.shape[:2]).reshape(2, -1)
    points = pd.DataFrame({"point": point, "phase": phase})
    points[_XYZ] = moved.reshape(-1, 3).round(3)
    write_table(points, truth / "points.csv")

    summary = {
        "simulated": True,
        "kind": heart.kind,
        "seed": heart.seed,
        "cycle_ms": heart.cycle_ms,
        "septum": heart.septum.round(4).tolist(),
        "ed_phase": 0,
        "es_phase": int(volumes.argmin()),
        "edv_ml": round(float(volumes[0]), 3),
        "esv_ml": round(float(volumes.min()), 3),
        "ef_percent": round(float(100 * (1 - volumes.min() / volumes[0])), 2),
    }
    (truth / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
    return summary
