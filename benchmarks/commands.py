"""How long a user waits for each command, beside the time to import its libraries.

python -m benchmarks.commands
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.running import CARDIOTRACK, run, write_case
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.simulate.echo import cohort

RUNS = 3
IMPORTS = (sys.executable, "-c", "import dask.array, nibabel, numba, scipy.ndimage, xarray")


def commands(folder: Path) -> dict[str, tuple[object, ...]]:
    volume, plane = folder / "volume.nii.gz", folder / "plane.nii.gz"
    volume_mask = write_case(cached_echo(**cohort(1)[0], size="paper"), volume)
    plane_mask = write_case(cached_echo(**cohort(1)[0], size="plane"), plane)
    track = (*CARDIOTRACK, "track", "--out", folder / "out", "--overwrite")
    return {
        "Importing numba, dask, xarray, SciPy and nibabel": IMPORTS,
        "`--help`": (*CARDIOTRACK, "--help"),
        "`track --help`": (*CARDIOTRACK, "track", "--help"),
        "`inspect`, 3-D echo": (*CARDIOTRACK, "inspect", volume),
        "`track`, 2-D echo with a mask": (*track, plane, "--contour", plane_mask),
        "`track`, 2-D echo alone": (*track, plane),
        "`track`, 3-D echo with a mask": (*track, volume, "--contour", volume_mask),
        "`track`, 3-D echo alone": (*track, volume),
    }


def main() -> None:
    with TemporaryDirectory() as name:
        lines = commands(Path(name))
        runs = {
            label: min((run(*line) for _ in range(RUNS)), key=lambda one: one.seconds)
            for label, line in lines.items()
        }
        uncompiled = {**os.environ, "NUMBA_CACHE_DIR": str(Path(name, "numba"))}
        first = lines["`track`, 3-D echo with a mask"]
        runs["The same with a mask, on the first run"] = run(*first, environment=uncompiled)
    imports = next(iter(runs.values())).seconds
    print_table(
        ["Command", "Seconds", "Times the imports", "Peak MB"],
        (
            [label, f"{one.seconds:.2f}", f"{one.seconds / imports:.1f}", f"{one.peak_mb:.0f}"]
            for label, one in runs.items()
        ),
    )


if __name__ == "__main__":
    main()
