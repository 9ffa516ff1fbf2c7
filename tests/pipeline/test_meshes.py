import numpy as np
import pytest
import pyvista

from cardiotrack.measures.measure import measure
from cardiotrack.pipeline.meshes import write_surfaces
from cardiotrack.result.dataset import withhold


def test_a_series_plays_in_time_with_the_measures_on_it(small_result, tmp_path):
    maps, positions = measure(small_result).maps, small_result["positions"].values
    write_surfaces(small_result, tmp_path, maps)
    reader = pyvista.get_reader(tmp_path / "endo.vtk.series")
    assert reader.time_values == pytest.approx(small_result["time_ms"].values)
    reader.set_active_time_point(3)
    mesh = reader.read()
    assert np.array_equal(mesh["segment"], maps["segment"])
    assert mesh.points - mesh["displacement_mm"] == pytest.approx(positions[0], abs=1e-3)
    for name, key in [
        ("longitudinal_strain_endo_percent", "longitudinal_percent"),
        ["thickness_mm"] * 2,
    ]:
        np.testing.assert_allclose(mesh[name], maps[key][3], atol=1e-4)


@pytest.mark.parametrize(
    ("need", "left"), [("strain", {"thickness_mm", "displacement_mm"}), ("motion", set())]
)
def test_what_is_withheld_stays_off_the_mesh(small_result, tmp_path, need, left):
    result = withhold(withhold(small_result, need, "Unclear."), "segment 7", "Unseen.")
    write_surfaces(result, tmp_path, measure(result).maps)
    mesh = pyvista.read(tmp_path / "epi_003.vtk")
    assert set(mesh.point_data) == {"segment", "confidence", *left}
    assert all(np.isnan(mesh[name][mesh["segment"] == 7]).all() for name in left)
