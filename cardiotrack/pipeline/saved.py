"""What a result keeps of its case: the whole record, and a digest of the pixels.

Files are kept as the values that they held, so a result reopens after they have moved or gone,
and names no path.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr

from cardiotrack.anatomy.contour import Contour, LabelMap
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of
from cardiotrack.messages import CaseWarning, InputError
from cardiotrack.pipeline.record import map_files, parse_record
from cardiotrack.result.dataset import contour_of, image_grid_of, parameters_of

MODELS: tuple[str, ...] = ("model", "atlas", "valve_model", "network")
ABOUT_FILES_ONLY = ("field", "movie", "dicom")


def model_format(option: str) -> tuple[Callable[[Path], Any], Callable[[Any, Path], Any]]:
    """The functions that open and save an option's trained model."""
    if option == "model":
        from cardiotrack.echo.motion_model import load_model, save_model

        return load_model, save_model
    if option == "network":
        from cardiotrack.segment.network import load_network

        return load_network, lambda network, path: path.write_bytes(network.content)
    if option == "atlas":
        from cardiotrack.segment.atlas import load_atlas, save_atlas

        return load_atlas, save_atlas
    from cardiotrack.mr.valve_detection import load_detector, save_detector

    return load_detector, save_detector


def with_record(result: xr.Dataset, record: Mapping[str, Any]) -> xr.Dataset:
    """The record goes in as JSON, in which ``{"variable": NAME}`` stands for each array."""
    variables = {}

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            variables[name] = ([f"{name}_{axis}" for axis in range(value.ndim)], value)
            return {"variable": name}
        if isinstance(value, Mapping):
            return {key: plain(one, f"{name}_{key}") for key, one in value.items()}
        if isinstance(value, tuple | list):
            return [plain(one, f"{name}_{number}") for number, one in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    kept = {name: value for name, value in record.items() if name not in ABOUT_FILES_ONLY}
    text = json.dumps(plain(map_files(kept, _packed), "record"))
    earlier = [name for name in result.data_vars if str(name).startswith("record_")]
    return result.drop_vars(earlier).assign(variables).assign_attrs(record=text)


def record_of(result: xr.Dataset) -> dict[str, Any]:
    """All that was said of a result's case, as keywords for ``track``."""

    def restored(entry: dict[str, Any]) -> Any:
        return result[entry["variable"]].values if set(entry) == {"variable"} else entry

    stored = json.loads(result.attrs.get("record", "{}"), object_hook=restored)
    record = map_files(parse_record(stored), _unpacked)
    return record if "pixel_digest" in result.attrs else _record_shown_by(result) | record


def changed_options(before: xr.Dataset, after: xr.Dataset) -> list[str]:
    """The options in which two results' records differ."""

    def entries(result: xr.Dataset) -> dict[str, Any]:
        def content(entry: dict[str, Any]) -> Any:
            is_array = set(entry) == {"variable"}
            return result[entry["variable"]].values.tobytes() if is_array else entry

        return json.loads(result.attrs.get("record", "{}"), object_hook=content)

    old, new = entries(before), entries(after)
    return [name for name in old | new if old.get(name) != new.get(name)]


def _record_shown_by(result: xr.Dataset) -> dict[str, Any]:
    """For a result of format version 1, or straight from a tracker."""
    attrs, parameters = result.attrs, parameters_of(result)
    corrected = parameters.get("corrected_phases", ())
    shown = {
        "contour": contour_of(result),
        "modality": attrs["modality"],
        "method": attrs["method"],
        "mirrored": attrs.get("mirrored"),
        "correction": {phase: result["positions"].values[phase] for phase in corrected} or None,
    }
    if attrs["method"] in ("combined", "local", "global"):
        weights = ("balance", "exponent", "backward", "phase_weighting")
        shown |= {name: parameters.get(name) for name in weights}
    return parse_record(shown)


def _packed(option: str, value: Any) -> Any:
    if option in MODELS:
        with TemporaryDirectory() as folder:
            model_format(option)[1](value, path := Path(folder, "model"))
            return np.fromfile(path, np.uint8)
    if not isinstance(value, Contour):
        return value
    parts = {field.name: getattr(value, field.name) for field in fields(value)}
    parts["warnings"] = [asdict(warning) for warning in value.warnings]
    if value.labels is not None:
        parts["labels"] = vars(value.labels) | {"grid": value.labels.grid.affine}
    return parts


def _unpacked(option: str, value: Any) -> Any:
    if option in MODELS:
        with TemporaryDirectory() as folder:
            value.tofile(path := Path(folder, f"the result's {option}"))
            return model_format(option)[0](path)
    if not isinstance(value, dict):
        return value
    if (labels := value["labels"]) is not None:
        grid, more_wall = Grid(labels["values"].shape, labels["grid"]), labels.get("more_wall", ())
        labels = LabelMap(**labels | {"grid": grid, "more_wall": tuple(more_wall)})
    warnings = tuple(CaseWarning(**warning) for warning in value["warnings"])
    value.update(labels=labels, warnings=warnings, notes=tuple(value["notes"]))
    return Contour(**value)


def pixel_digest(sequence: xr.DataArray) -> str:
    """The same for the same pixels, whatever spacing or frame time is stated for them."""

    def of_phase(frame: np.ndarray) -> np.ndarray:
        native = np.ascontiguousarray(frame, frame.dtype.newbyteorder("="))
        return np.frombuffer(hashlib.sha256(native.data).digest(), np.uint8)[np.newaxis]

    frames = sequence.chunk({"phase": 1, "z": -1, "y": -1, "x": -1}).data
    digests = frames.map_blocks(
        of_phase, drop_axis=(2, 3), chunks=(1, 32), meta=np.empty((0, 0), np.uint8)
    )
    return hashlib.sha256(digests.compute()).hexdigest()


def check_tracked_on(result: xr.Dataset, sequence: xr.DataArray, digest: str) -> None:
    """Refuse the result of other images. One without a digest is judged by its size and view."""
    grid, attrs = grid_of(sequence), result.attrs
    views = {attrs.get("view"), sequence.attrs.get("view")} - {None, ""}
    same_size = (result.sizes["phase"], image_grid_of(result).shape) == (len(sequence), grid.shape)
    same_pixels = attrs["pixel_digest"] == digest if "pixel_digest" in attrs else len(views) < 2
    if not (same_size and same_pixels):
        raise InputError("The result was tracked on other images, or on another beat of these.")
    if not image_grid_of(result).matches(grid):
        raise InputError(
            "The result was tracked with another spacing or placement than these images have. "
            "Give the `spacing` that it had."
        )
