import tempfile
from pathlib import Path

import dask.array as da
import nibabel
import numpy as np
import pytest
import pyvista
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.geometry import enclosed_volume
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of, make_sequence, times_of
from cardiotrack.io.mesh import write_mesh
from cardiotrack.io.nifti import write_nifti, write_sequence
from cardiotrack.io.sequence import open_sequence
from tests.io import writers
from tests.io.writers import OBLIQUE, RAS, assert_same, voxels


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3).map(np.array)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    turn=triples(-3, 3),
    spacing=triples(0.1, 12),
    origin=triples(-300, 300),
    mirror=st.sampled_from([1, -1]),
    name=st.sampled_from(["own.nii.gz", "itk.nrrd", "itk.mhd", "itk.nii"]),
)
def test_any_geometry_survives_writing_and_reading(turn, spacing, origin, mirror, name):
    steps = Rotation.from_rotvec(turn).as_matrix() * spacing * [mirror, 1, 1]
    grid = Grid.from_axes(OBLIQUE.shape, steps, origin)
    with tempfile.TemporaryDirectory() as folder:
        write = write_nifti if name.startswith("own") else writers.write_itk
        write(path := Path(folder, name), voxels(), grid)
        assert_same(open_sequence(path), voxels(), grid)


def test_other_libraries_place_a_written_image_alike(tmp_path):
    write_nifti(tmp_path / "a.nii.gz", voxels()[0] > 100, OBLIQUE)
    image = sitk.ReadImage(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), voxels()[0] > 100)
    np.testing.assert_allclose(
        image.TransformIndexToPhysicalPoint((3, 2, 1)), OBLIQUE.to_lps([3, 2, 1]), atol=1e-3
    )


def test_a_lazy_vector_field_has_time_and_then_components_last(tmp_path):
    field = voxels(9, (*OBLIQUE.shape, 3), np.float32)
    write_nifti(
        tmp_path / "a.nii.gz",
        da.from_array(field, (1, -1, -1, -1, -1)),
        OBLIQUE,
        time_ms=np.arange(9) * 30,
    )
    image = nibabel.load(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(image.get_fdata(), field.transpose(3, 2, 1, 0, 4))
    np.testing.assert_allclose(image.affine, RAS @ OBLIQUE.affine, atol=1e-4)
    assert (image.header.get_zooms()[3], image.header.get_xyzt_units()) == (30, ("mm", "msec"))


@pytest.mark.parametrize("spacing_known", [True, False])
def test_a_written_sequence_keeps_what_is_known_of_it(tmp_path, spacing_known):
    facts = {"modality": "tagged", "orientation": "unknown", "cycle_ms": 800.0, "full_cycle": False}
    times = [45, 80, 120, 155, 200]
    sequence = make_sequence(
        voxels(), np.eye(4), time_ms=times, spacing_known=spacing_known, **facts
    )
    write_sequence(tmp_path / "a.nii.gz", sequence)
    reopened = open_sequence(tmp_path / "a.nii.gz")
    assert_same(reopened, voxels(), grid_of(sequence))
    assert facts.items() <= reopened.attrs.items()
    assert reopened.spacing_known == spacing_known
    assert times_of(reopened).tolist() == times


def test_vtk_reads_a_written_mesh_as_closed_and_slicer_finds_its_mark(tmp_path, small_echo):
    write_mesh(path := tmp_path / "a.vtk", small_echo.contour.endo, SURFACE.faces)
    mesh = pyvista.read(path)
    assert mesh.n_open_edges == 0
    assert mesh.volume == pytest.approx(enclosed_volume(small_echo.contour.endo), rel=1e-4)
    assert b"SPACE=LPS" in path.read_bytes().splitlines()[1]


@pytest.mark.parametrize(("closed", "cell"), [(False, [3, 0, 1, 2]), (True, [4, 0, 1, 2, 0])])
def test_a_curve_is_one_line(tmp_path, closed, cell):
    write_mesh(tmp_path / "a.vtk", np.eye(3), np.empty((0, 3), int), closed=closed)
    assert pyvista.read(tmp_path / "a.vtk").lines.tolist() == cell
