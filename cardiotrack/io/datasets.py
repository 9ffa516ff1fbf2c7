"""The public data sets of ``data_manifest.yaml``: what they are, and fetching and checking them."""

import hashlib
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import quote

import yaml

from cardiotrack.io.source import file_source, reading
from cardiotrack.io.staging import atomic_file
from cardiotrack.messages import InputError
from cardiotrack.progress import Progress, silent

MANIFEST = "data_manifest.yaml"
TIMEOUT_S = 60

State = Literal["sound", "missing", "different"]


@dataclass(frozen=True)
class DataSet:
    """An entry of the manifest, whose head explains the fields."""

    name: str
    content: str
    credit: str
    terms: str
    address: str
    use: str = "testing"
    downloads: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in (self.name, *self.files):
            if PurePosixPath(name).is_absolute() or ".." in name or {"\\", ":"} & set(name):
                raise InputError(f"The manifest's name {name!r} would leave the data folder.")

    def url_of(self, file: str) -> str | None:
        for prefix, address in self.downloads.items():
            if file.startswith(prefix):
                return address + quote(file.removeprefix(prefix))
        return None


def read_manifest(path: Path | None = None, names: Iterable[str] = ()) -> list[DataSet]:
    """The sets with these names, or all."""
    package = Path(__file__).parents[1]
    home = package if (package / MANIFEST).exists() else package.parent  # A wheel, or a checkout.
    source = file_source(path or home / MANIFEST)
    with reading(source, "a data manifest"):
        sets = {
            name: DataSet(name, **entry) for name, entry in yaml.safe_load(source.text()).items()
        }
    if unknown := [name for name in names if name not in sets]:
        raise InputError(f"There is no data set {unknown[0]!r}. There are: {', '.join(sets)}.")
    return [sets[name] for name in names or sets]


def _by_container(data_set: DataSet) -> dict[str, dict[str, str]]:
    """For each file on disk, the manifest's names in it by zip member. A plain file's is empty."""
    containers: dict[str, dict[str, str]] = defaultdict(dict)
    for file in data_set.files:
        stem, inside, member = file.partition(".zip/")
        containers[f"{stem}.zip" if inside else file][member] = file
    return containers


def verify_set(data_set: DataSet, folder: Path) -> dict[str, State]:
    """How each of the set's files and zips in ``folder`` compares with its checksums."""
    states: dict[str, State] = {}
    for container, members in _by_container(data_set).items():
        path = folder / data_set.name / container
        states[container] = "different" if path.is_file() else "missing"
        with suppress(InputError), reading(container, "data"):
            home = path if "" in members else zipfile.Path(path)
            found = {file: _sha256((home / name).read_bytes()) for name, file in members.items()}
            if found.items() <= data_set.files.items():
                states[container] = "sound"
    return states


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fetch_set(
    data_set: DataSet, folder: Path, *, overwrite: bool = False, progress: Progress = silent
) -> list[str]:
    """Download what is missing and can be downloaded. Returns the files still lacking."""
    states, lacking = verify_set(data_set, folder), []
    for container, members in _by_container(data_set).items():
        target = folder / data_set.name / container
        if states[container] == "sound":
            continue
        if not all(map(data_set.url_of, members.values())):
            lacking.append(container)
        elif states[container] == "different" and not overwrite:
            raise InputError(f"{target} differs from its checksum. Replace it with `overwrite`.")
        else:
            _fetch_container(data_set, members, target, progress)
    return lacking


def _fetch_container(
    data_set: DataSet, members: dict[str, str], target: Path, progress: Progress
) -> None:
    """Parts are kept until the last has come, so that a broken download resumes."""
    parts = target.with_name(f".{target.name}.parts")
    downloaded = {}
    for member, file in members.items():
        progress(data_set.name, list(data_set.files).index(file) / len(data_set.files))
        downloaded[member] = _download(data_set, file, parts)
    with atomic_file(target) as temporary:
        if "" in downloaded:
            downloaded[""].replace(temporary)
        else:
            with zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
                for member, path in downloaded.items():
                    archive.write(path, member)
    shutil.rmtree(parts)


def _download(data_set: DataSet, file: str, folder: Path) -> Path:
    import pooch

    url, checksum = data_set.url_of(file), data_set.files[file]
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_S)
    try:
        name = _sha256(file.encode())
        return Path(pooch.retrieve(url, checksum, fname=name, path=folder, downloader=downloader))
    except ValueError as error:
        raise InputError(f"{url} does not match its checksum, and was not kept.") from error
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the server answered {status}" if status else error.strerror or "no connection"
        raise InputError(f"{url} cannot be downloaded: {cause}.") from error
