"""``cardiotrack combine``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def combine(
    *,
    out: Path,
    four: Annotated[Path | None, Parameter(name="--4ch")] = None,
    two: Annotated[Path | None, Parameter(name="--2ch")] = None,
    three: Annotated[Path | None, Parameter(name="--3ch")] = None,
    standard_display: bool = False,
    bsa: float | None = None,
    overwrite: bool = False,
) -> None:
    """Combine a patient's tracked apical views into biplane EF, GLS and one bull's-eye.

    Parameters
    ----------
    out
        The folder for summary.json, segments.csv and bullseye.png.
    four
        The 4-chamber view's output folder, or its result.nc.
    two
        The same for the 2-chamber view.
    three
        The same for the 3-chamber view.
    standard_display
        The images are not flipped, so each wall is known from its side of the screen.
    bsa
        The body surface area in square metres, to index volumes.
    overwrite
        Replace an earlier result in the folder.
    """
    from cardiotrack.measures.glossary import as_text
    from cardiotrack.pipeline.combine import combine_files

    given = {"4ch": four, "2ch": two, "3ch": three}
    combined = combine_files(
        {view: path for view, path in given.items() if path is not None},
        out,
        standard_display=standard_display,
        bsa_m2=bsa,
        overwrite=overwrite,
    )
    print(as_text(combined.summary), *combined.notes, f"Wrote {out}.", sep="\n")
