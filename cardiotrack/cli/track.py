"""``cardiotrack track``."""

from pathlib import Path
from typing import Any

from cardiotrack.cli.display import print_table, show_progress
from cardiotrack.cli.options import with_option_flags

HEADLINES = (
    "ed_phase",
    "es_phase",
    "edv_ml",
    "esv_ml",
    "ef_percent",
    "gls_percent",
    "gcs_percent",
    "confidence",
)


@with_option_flags()
def track(
    input: Path,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Track one study and write its measures, masks, meshes and report.

    Parameters
    ----------
    input
        An image sequence, or a folder or zip of frames or of MR DICOM.
    out
        The folder to write to.
    overwrite
        Replace an earlier result in that folder.
    """
    with show_progress() as progress:
        import dask.threaded

        from cardiotrack.pipeline.case import run_case

        # Left to choose, dask would import its distributed scheduler just to look for a client.
        with dask.config.set(scheduler=dask.config.get("scheduler", None) or dask.threaded.get):
            summary = run_case(input, out, overwrite=overwrite, progress=progress, **options)
    _print_summary(summary)
    print(f"Wrote {out}. Open {out / 'report.html'} to check the contours.")


def _print_summary(summary: dict[str, Any]) -> None:
    from cardiotrack.measures.glossary import describe

    rows = []
    for key in filter(summary.__contains__, HEADLINES):
        quantity = describe(key)
        rows.append((quantity.label, f"{quantity.number(summary[key])} {quantity.unit}"))
    print_table(rows)
    for note in summary["notes"]:
        print("Warning:" if note in summary["warnings"] else "Note:", note)
