"""Stored results and models: versioned, free of pickles, and written atomically."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.arrays import Array
from cardiotrack.io.source import (
    WHOLE_FILE_BYTES,
    PathLike,
    Source,
    check_limit,
    check_unpacked_size,
    file_source,
    reading,
)
from cardiotrack.io.staging import atomic_file
from cardiotrack.messages import InputError, from_flags

RESULT = "result"
RESULT_VERSION, MODEL_VERSION = 2, 1
RESULT_PARTS = ("positions", "deformation", "confidence", "time_ms")


def save_result(result: xr.Dataset, path: PathLike) -> None:
    """Write a result as NetCDF-4."""
    import h5netcdf

    stamped = result.drop_encoding().assign_attrs(format=RESULT, format_version=RESULT_VERSION)
    # Masks shrink a hundredfold at little cost; floating-point numbers hardly shrink.
    masks = [name for name, values in result.data_vars.items() if values.dtype.kind in "ui"]
    encoding = {name: {"zlib": True, "complevel": 1} for name in masks if result[name].ndim}
    # Built in memory, since HDF5 does not survive a full disk.
    content = BytesIO()
    # ``to_netcdf`` would import dask's distributed scheduler to choose a lock, which takes 0.1 s.
    with h5netcdf.File(content, "w") as file:
        stamped.dump_to_store(xr.backends.H5NetCDFStore(file), encoding=encoding)
    with atomic_file(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def open_result(path: PathLike, *, root: PathLike | None = None) -> xr.Dataset:
    """Read a result whole, so that its file may go away."""
    source = file_source(path, root)
    with reading(source, "a cardiotrack result"), source.open() as stream:
        _check_self_contained(stream, source)
        with xr.open_dataset(stream, engine="h5netcdf", decode_timedelta=False) as stored:
            kind, version = (stored.attrs.pop(name, None) for name in ("format", "format_version"))
            _check_format(source, kind, version, RESULT)
            if missing := [name for name in RESULT_PARTS if name not in stored.variables]:
                raise InputError(f"{source} is not a whole result: it lacks {', '.join(missing)}.")
            result = stored.load().drop_encoding()
        return _from_version_1(result) if int(version) == 1 else result


def _from_version_1(result: xr.Dataset) -> xr.Dataset:
    """Version 1 named options as flags, had bare text for warnings, and kept part of the record."""
    attrs = result.attrs

    def reworded(name: str) -> list[str]:
        return [from_flags(text) for text in json.loads(attrs.pop(name, "[]"))]

    warnings = [{"code": "unclassified", "cause": text} for text in reworded("doubts")]
    chosen = json.loads(attrs.pop("measured_with", "{}"))
    record = {"exclude": chosen.get("excluded") or None, "bsa": chosen.get("bsa_m2")}
    if "corrections" in result:
        phases = result["corrected_phases"].values.tolist()
        record["correction"] = dict(zip(phases, result["corrections"].values.tolist(), strict=True))
    if "edited_valve_points" in result:
        record["valve_points"] = result["edited_valve_points"].values.tolist()
    return result.assign_attrs(
        warnings=json.dumps(warnings),
        notes=json.dumps(reworded("notes")),
        record=json.dumps({name: value for name, value in record.items() if value is not None}),
    )


def _check_self_contained(stream: Any, source: Source) -> None:
    """Refuse HDF5 that would take too much memory, or that draws its values from other files."""
    import h5py

    with h5py.File(stream) as file:
        linked = any(not isinstance(file.get(name, getlink=True), h5py.HardLink) for name in file)
        arrays = [] if linked else [v for v in file.values() if isinstance(v, h5py.Dataset)]
        if linked or any(array.external or array.is_virtual for array in arrays):
            raise InputError(f"{source} refers to other files, which a result never does.")
        size = sum(array.nbytes for array in arrays)
        check_limit(str(source), size, WHOLE_FILE_BYTES, "bytes once unpacked")


def save_arrays(path: PathLike, kind: str, arrays: Mapping[str, Any]) -> None:
    """Write a model's named arrays, numbers and texts as ``.npz``, marked as a ``kind``."""
    stamped: dict[str, Any] = {**arrays, "format": kind, "format_version": MODEL_VERSION}
    with atomic_file(path) as temporary, temporary.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **stamped)


def open_arrays(path: PathLike, kind: str, *, root: PathLike | None = None) -> dict[str, Array]:
    """Read what ``save_arrays`` wrote, if it is of this ``kind``."""
    source = file_source(path, root)
    with reading(source, f"a cardiotrack {kind}"), source.open() as stream:
        check_unpacked_size(source, stream)
        arrays = dict(np.load(stream, allow_pickle=False))
        _check_format(source, arrays.pop("format", None), arrays.pop("format_version", None), kind)
    return arrays


def _check_format(source: Source, found: Any, version: Any, kind: str) -> None:
    if found is None or version is None:
        raise InputError(f"{source} is not a cardiotrack {kind}.")
    if str(found) != kind:
        raise InputError(f"{source} holds a cardiotrack {found}, where a {kind} is needed.")
    if int(version) > (latest := RESULT_VERSION if kind == RESULT else MODEL_VERSION):
        raise InputError(
            f"{source} has format version {version}, and this cardiotrack reads versions up to "
            f"{latest}. Upgrade cardiotrack."
        )
