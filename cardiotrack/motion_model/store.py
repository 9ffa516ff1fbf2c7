"""Save and open motion models."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

from cardiotrack.io.store import open_arrays, save_arrays
from cardiotrack.messages import InputError
from cardiotrack.motion_model.model import MotionModel

KIND = "motion model"
DEFAULT_MODEL_FILE = Path(__file__).with_name("default.npz")


def save_model(model: MotionModel, path: str | Path) -> None:
    save_arrays(path, KIND, asdict(model))


def load_model(path: str | Path) -> MotionModel:
    stored = open_arrays(path, KIND)
    try:
        return MotionModel(
            mean_shape=stored["mean_shape"],
            mean_steps=stored["mean_steps"],
            modes=stored["modes"],
            variances=stored["variances"],
            total_variance=float(stored["total_variance"]),
            size_mm=float(stored["size_mm"]),
            description=str(stored["description"]),
        )
    except KeyError as missing:
        raise InputError(f"The motion model {path} lacks its {missing}.") from None


@cache
def default_model() -> MotionModel:
    """The model that ships with the package, which has seen simulated hearts only."""
    return load_model(DEFAULT_MODEL_FILE)
