"""A cohort's table, with a link from each case to the explorer."""

import json
from urllib.parse import urlencode

import pandas as pd

from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.io.source import file_source, reading
from cardiotrack.measures.measure import measure
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import RESULT
from cardiotrack.pipeline.batch import RECEIPT
from cardiotrack.pipeline.case import methods_for
from cardiotrack.pipeline.case_list import TABLE
from cardiotrack.pipeline.outputs import summary_of
from cardiotrack.pipeline.review.tracking import Recipe
from cardiotrack.pipeline.samples import SAMPLES, SMALL_ECHOES, sample
from cardiotrack.progress import Progress, silent
from cardiotrack.ui.library import Groups, Library

SIMULATED = "sample:cohort"


def cohorts(library: Library) -> Groups:
    found = {
        str(folder / TABLE): f"data:{folder / TABLE}"
        for folder, names in library.data_folders()
        if TABLE in names
    }
    return {"Data": found, "Samples": {"Simulated 3-D echoes": SIMULATED}}


def open_cohort(library: Library, key: str, progress: Progress = silent) -> pd.DataFrame:
    """The table, failures first and then by rising confidence, with a column of ``link``."""
    table = _simulated(progress) if key == SIMULATED else _stored(library, key)
    return table.sort_values("confidence", na_position="first", kind="stable")


def _stored(library: Library, key: str) -> pd.DataFrame:
    source = file_source(*library.locate(key))
    with reading(source, "a cohort's table"), source.open() as stream:
        table = pd.read_csv(
            stream, dtype={"case": str, "folder": str}, keep_default_na=False, na_values=""
        )
        table["confidence"] = pd.to_numeric(table.get("confidence"))
    if not {"case", "status"} <= set(table):
        raise InputError(
            f"{source} is not a table from cardiotrack batch: it lacks case or status."
        )
    beside = key.removesuffix(source.name)
    folders = table.reindex(columns=["folder"])["folder"].fillna("")
    return table.assign(link=[_link(library, beside + name) if name else "" for name in folders])


def _link(library: Library, folder: str) -> str:
    """To the result on its images, or alone if this visitor may not read those."""
    result = f"{folder}/{RESULT}"
    try:
        path, root = library.locate(result)
    except InputError:
        return ""
    try:
        receipt = file_source(path.with_name(RECEIPT), root)
        with reading(receipt, "a case's record"):
            study = library.key_of(path.parent / json.loads(receipt.text())["input"])
    except InputError:
        study = None
    return _explorer(study=study, contour=result) if study else _explorer(study=result)


def _explorer(**settings: str) -> str:
    return f"explorer?{urlencode(settings, safe=':/')}"


def _simulated(progress: Progress) -> pd.DataFrame:
    rows, method = [], methods_for("echo")[0]
    for count, name in enumerate(SMALL_ECHOES):
        progress("Simulating and tracking", count / len(SMALL_ECHOES))
        made = sample(name)
        result = made.tracking.result(Recipe(method))
        summary, volumes = summary_of(result, measure(result)), enclosed_volume(made.truth) / 1000
        rows.append(
            summary
            | {"case": SAMPLES[name], "warnings": " ".join(summary["warnings"])}
            | {
                "true_ef_percent": 100 * (1 - volumes.min() / volumes[0]),
                "true_esv_ml": volumes.min(),
            }
            | {"link": _explorer(study=f"sample:{name}", method=method)}
        )
    return pd.DataFrame(rows)
