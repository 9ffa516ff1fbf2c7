"""A result with its measures, and the files that a person can take away."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from shutil import make_archive
from tempfile import TemporaryDirectory

import xarray as xr

from cardiotrack.io.store import save_result
from cardiotrack.measures.measure import Measures, measure
from cardiotrack.messages import InputError
from cardiotrack.pipeline.analysis import REPORT, RESULT, write_surfaces
from cardiotrack.pipeline.choices import with_choices
from cardiotrack.pipeline.outputs import write_labels, write_tables
from cardiotrack.plots.movie import render_movie
from cardiotrack.plots.report import render_report

DOWNLOADS = {
    "Report": REPORT,
    "Tables": "tables.zip",
    "Meshes": "surfaces.zip",
    "Masks": "labels.nii.gz",
    "Movie": "movie.gif",
    "Result": RESULT,
}


@dataclass(frozen=True, eq=False)
class Reading:
    result: xr.Dataset
    measures: Measures

    @classmethod
    def of(
        cls, result: xr.Dataset, *, excluded: tuple[int, ...], bsa_m2: float | None
    ) -> "Reading":
        """The result keeps the choices that it was measured with, for when it is reopened."""
        measures = measure(result, excluded=excluded, bsa_m2=bsa_m2)
        return cls(with_choices(result, excluded=excluded, bsa_m2=bsa_m2), measures)

    def export(self, name: str, sequence: xr.DataArray | None) -> bytes:
        """The content of one of the files in ``DOWNLOADS``."""
        with TemporaryDirectory(prefix="cardiotrack-") as folder:
            path = Path(folder, name)
            self._writers(sequence)[name](path)
            return path.read_bytes()

    def _writers(self, sequence: xr.DataArray | None) -> dict[str, Callable[[Path], object]]:
        result, measures = self.result, self.measures

        def images() -> xr.DataArray:
            if sequence is None:
                raise InputError("The report and the movie need the images. Open them first.")
            return sequence

        return {
            REPORT: lambda path: path.write_text(
                render_report(result, measures, images()), "utf-8"
            ),
            "tables.zip": lambda path: _zip(path, lambda to: write_tables(result, measures, to)),
            "surfaces.zip": lambda path: _zip(path, lambda to: write_surfaces(result, to)),
            "labels.nii.gz": lambda path: write_labels(result, path),
            "movie.gif": lambda path: path.write_bytes(render_movie(result, images())),
            RESULT: lambda path: save_result(result, path),
        }


def _zip(path: Path, write: Callable[[Path], None]) -> None:
    folder = path.with_suffix("")
    folder.mkdir()
    write(folder)
    make_archive(str(folder), "zip", folder)
