"""A batch's index page, which shows at a glance the cases that went wrong."""

from collections.abc import Mapping
from pathlib import PurePath
from urllib.parse import quote

import pandas as pd

from cardiotrack.plots.html import fill

THUMBNAIL = "thumbnail.jpg"
COLUMNS = ("confidence", "edv_ml", "esv_ml", "ef_percent", "gls_percent", "gcs_percent")
REMARKS = ("reason", "warnings")


def render_cohort_page(table: pd.DataFrame, folders: Mapping[str, str | PurePath]) -> str:
    """A row for each case of a cohort's table: failures first, then by rising confidence.

    ``folders`` are those of the finished cases, relative to the page. Each holds ``report.html``
    and a ``THUMBNAIL``.
    """
    links = {case: quote(PurePath(folder).as_posix()) for case, folder in folders.items()}
    cases = table.reindex(columns=["case", "status", "reliable", *COLUMNS, *REMARKS])
    cases["link"] = [links.get(case, "") for case in cases["case"]]
    cases["unreliable"] = cases["reliable"].eq(False)
    cases = cases.sort_values("confidence", na_position="first", kind="stable")
    return fill(
        "cohort.html",
        cases=cases.to_dict("records"),
        columns=[key for key in COLUMNS if cases[key].notna().any()],
        remarks=REMARKS,
        thumbnail=THUMBNAIL,
    )
