"""``cardiotrack data``: list, fetch and verify the public data sets."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from cardiotrack.cli.display import print_table, show_progress
from cardiotrack.messages import InputError

data = App(name="data")

Folder = Annotated[
    Path, Parameter(env_var="CARDIOTRACK_DATA", help="The folder that holds a folder for each set.")
]
Manifest = Annotated[Path | None, Parameter(help="Another manifest than the one that is shipped.")]
DEFAULT_FOLDER = Path("data")


@data.command(name="list")
def list_sets(*, manifest: Manifest = None) -> None:
    """Show each set's content, credit, terms and address."""
    from cardiotrack.io.datasets import read_manifest

    for data_set in read_manifest(manifest):
        source = f"cardiotrack data fetch {data_set.name}" if data_set.downloads else "its owner"
        print(f"{data_set.name}: {data_set.content}")
        print(f"  Credit:   {data_set.credit}\n  Terms:    {data_set.terms}")
        print(f"  Address:  {data_set.address}\n  Get from: {source}\n")


@data.command
def fetch(
    *names: str, folder: Folder = DEFAULT_FOLDER, overwrite: bool = False, manifest: Manifest = None
) -> None:
    """Download the freely available sets, and say where to get the others.

    Parameters
    ----------
    names
        The sets to fetch. All by default.
    overwrite
        Replace files that differ from their checksums.
    """
    from cardiotrack.io.datasets import fetch_set, read_manifest

    for data_set in read_manifest(manifest, names):
        with show_progress() as progress:
            lacking = fetch_set(data_set, folder, overwrite=overwrite, progress=progress)
        if data_set.files and not lacking:
            state = f"complete in {folder / data_set.name}"
        elif data_set.downloads:
            state = f"fetched but for {', '.join(lacking)}: see {data_set.address}"
        else:
            state = f"not offered for download here: see {data_set.address}"
        print(f"{data_set.name}: {state}\n  Credit: {data_set.credit}\n  Terms:  {data_set.terms}")


@data.command
def verify(*names: str, folder: Folder = DEFAULT_FOLDER, manifest: Manifest = None) -> None:
    """Compare the files on disk with their checksums.

    Parameters
    ----------
    names
        The sets that must be complete. By default, whatever is there is checked.
    """
    from cardiotrack.io.datasets import read_manifest, verify_set

    rows, faults = [], []
    for data_set in read_manifest(manifest, names):
        states = verify_set(data_set, folder)
        found: list[str] = list(states.values())
        if states:
            rows.append((data_set.name, *map(found.count, ("sound", "missing", "different"))))
        faults += [
            f"{data_set.name}/{file} is {state}"
            for file, state in states.items()
            if state == "different" or (names and state == "missing")
        ]
    print_table(rows, header=("Set", "Sound", "Missing", "Different"))
    if faults:
        raise InputError(
            f"{len(faults)} of the files fail their checksums. The first: {faults[0]}."
        )
    if not any(sound for _, sound, *_ in rows):
        raise InputError(f"{folder} holds no files of these sets that have checksums.")
