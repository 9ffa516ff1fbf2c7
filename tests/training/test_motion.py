import numpy as np
import pytest

from cardiotrack.anatomy.geometry import enclosed_volume, voxelise
from cardiotrack.cli.main import main
from cardiotrack.echo.motion_model import default_model, load_model
from cardiotrack.io.nifti import write_nifti
from cardiotrack.simulate.heart import make_heart
from tests.shapes import centred_grid


def ejection_fraction(trajectory):
    volumes = enclosed_volume(trajectory)
    return 1 - volumes.min() / volumes.max()


def test_a_model_learns_the_ejection_of_masks_that_start_at_any_phase(tmp_path):
    grid, paths, fractions = centred_grid(2.5, 150), [], []
    for seed in range(3):
        heart = make_heart("infarcted", seed=seed)
        beat = heart.trajectories(heart.endo, np.arange(8) / 8) - heart.endo.mean(axis=0)
        masks = np.array([voxelise(vertices, grid) for vertices in np.roll(beat, seed, axis=0)])
        paths.append(str(tmp_path / f"{seed}.nii.gz"))
        write_nifti(paths[-1], masks.astype(np.uint8), grid)
        fractions.append(ejection_fraction(beat))
    main(["train", "motion", *paths, "--out", str(tmp_path / "model.npz")])
    learnt = load_model(tmp_path / "model.npz").trajectory([])
    assert ejection_fraction(learnt) == pytest.approx(np.mean(fractions), abs=0.03)


def test_the_documented_command_rebuilds_the_shipped_model(tmp_path):
    main(["train", "motion", "--simulated", "100", "--out", str(tmp_path / "model.npz")])
    rebuilt = load_model(tmp_path / "model.npz")
    assert np.allclose(rebuilt.mean_steps, default_model().mean_steps, atol=1e-6)
    assert np.allclose(rebuilt.variances, default_model().variances)
