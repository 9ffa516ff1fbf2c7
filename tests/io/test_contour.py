import json
from dataclasses import replace

import nrrd
import numpy as np
import pandas as pd
import pytest
import pyvista
from scipy import ndimage

from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.geometry import enclosed_area, enclosed_volume, section, voxelise
from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import make_sequence
from cardiotrack.io.contour import open_contour, open_contour_sequence
from cardiotrack.io.mesh import write_mesh
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.study import open_study
from cardiotrack.messages import InputError
from cardiotrack.simulate.heart import make_heart
from tests.io import writers
from tests.io.writers import has_note, write_nifti

HEART = make_heart()
CENTRE = np.array([55.0, -45.0, 10.0])
ENDO, EPI = (surface - HEART.endo.mean(axis=0) + CENTRE for surface in (HEART.endo, HEART.epi))
GRID = Grid.from_axes((56, 60, 64), np.diag([2.2, 2.3, 2.5]), CENTRE - 68)
TO_RAS = np.array([-1, -1, 1])


def labels_on(grid, scale=1.0):
    """As in ACDC: cavity 3 and myocardium 2."""
    endo, epi = (voxelise(CENTRE + scale * (s - CENTRE), grid) for s in (ENDO, EPI))
    return np.where(endo, 3, 2 * epi).astype(np.uint8)


def images_on(grid, phases=4, **facts):
    frame = np.array([60, 0, 150, 10], np.uint8)[labels_on(grid)]
    return make_sequence(np.stack([frame] * phases), grid.affine, **facts)


@pytest.fixture(scope="module")
def mask():
    return labels_on(GRID)


@pytest.fixture(scope="module")
def sequence():
    return images_on(GRID)


def assert_is_the_heart(contour, tolerance=0.01):
    assert enclosed_volume(contour.endo) == pytest.approx(enclosed_volume(ENDO), rel=tolerance)
    assert np.linalg.norm(contour.endo.mean(axis=0) - CENTRE) < 4


@pytest.mark.parametrize(
    ("values", "cavity", "myocardium"),
    [
        ((0, 0, 2, 3), 3, 2),
        ((0, 0, 2, 1), 1, 2),
        ((0, 0, 0, 1), 1, None),
        ((0, 0, 0, 255), 255, None),
    ],
)
def test_label_conventions(tmp_path, mask, sequence, values, cavity, myocardium):
    relabelled = np.array(values, np.float32)[mask]
    contour = open_contour(write_nifti(tmp_path / "m.nii.gz", relabelled, GRID), sequence)
    assert_is_the_heart(contour)
    assert (contour.labels.cavity, contour.labels.myocardium) == (cavity, myocardium)
    assert contour.labels.values.dtype == np.uint8
    np.testing.assert_array_equal(contour.labels.values, relabelled)


def test_a_mask_on_another_grid_keeps_its_volume_and_gets_the_image_s_voxels(
    tmp_path, mask, sequence
):
    steps = writers.TURN * [1.7, -1.7, 1.7]
    other = Grid.from_axes((80, 80, 80), steps, CENTRE - steps @ np.full(3, 40))
    contour = open_contour(writers.write_itk(tmp_path / "m.mha", labels_on(other), other), sequence)
    assert_is_the_heart(contour)
    assert contour.labels.grid.matches(GRID)
    assert (contour.labels.values == mask).mean() > 0.98


def test_a_mask_without_geometry_is_laid_on_the_image(tmp_path, mask, sequence):
    contour = open_contour(
        write_nifti(tmp_path / "m.nii", mask, Grid(GRID.shape, writers.RAS)), sequence
    )
    assert_is_the_heart(contour)
    assert has_note(contour, "voxel by voxel")


@pytest.mark.parametrize("margin_mm", [3, 300])
def test_a_supplied_spacing_also_holds_for_the_mask(tmp_path, mask, sequence, margin_mm):
    respaced = open_sequence(
        write_nifti(tmp_path / "a.nii", sequence.values, GRID), spacing=GRID.spacing / 2
    )
    box = GRID.box_around(EPI, margin_mm)
    path = write_nifti(tmp_path / "m.nii", mask[box["z"], box["y"], box["x"]], GRID.crop(box))
    contour = open_contour(path, respaced)
    np.testing.assert_array_equal(contour.labels.values, mask)
    assert enclosed_volume(contour.endo) == pytest.approx(enclosed_volume(ENDO) / 8, rel=0.01)


@pytest.mark.parametrize(
    ("scales", "asked", "found"),
    [((0.8, 0.9, 1, 0.9), None, 2), ((0, 1, 0, 0), None, 1), ((1.1, 0, 0, 1), 3, 3)],
)
def test_a_mask_of_all_phases_gives_the_largest_cavity_or_the_one_asked_for(
    tmp_path, sequence, scales, asked, found
):
    masks = np.stack([labels_on(GRID, scale) for scale in scales])
    contour = open_contour(write_nifti(tmp_path / "m.nii", masks, GRID), sequence, phase=asked)
    assert contour.phase == found
    assert_is_the_heart(contour)


def test_a_mask_that_is_named_after_a_frame_belongs_to_it(tmp_path, mask, sequence):
    for number, frame in zip((1, 2, 10, 11), sequence.values, strict=True):
        write_nifti(tmp_path / f"p7_{number}.nii", frame, GRID)
    assert (
        open_contour(
            write_nifti(tmp_path / "p7_10_gt.nii", mask, GRID), open_sequence(tmp_path)
        ).phase
        == 2
    )


def test_slicer_segments_in_overlapping_layers_go_by_their_names(tmp_path, mask, sequence):
    layers = np.stack([mask == 3, mask > 0]).astype(np.uint8)
    fields = {
        f"Segment{n}_{key}": value
        for n, name in enumerate(["LV endo", "LV epicardium"])
        for key, value in {"Name": name, "Layer": str(n), "LabelValue": "1"}.items()
    }
    path = writers.write_slicer_nrrd(
        tmp_path / "m.seg.nrrd", layers, GRID, time_first=True, **fields
    )
    contour = open_contour(path, sequence)
    assert_is_the_heart(contour)
    assert enclosed_volume(contour.epi) == pytest.approx(enclosed_volume(EPI), rel=0.03)


def test_a_slicer_segmentation_that_is_cropped_to_its_content(tmp_path, mask, sequence):
    box = GRID.box_around(EPI, 3)
    path = writers.write_itk(
        tmp_path / "m.seg.nrrd", mask[box["z"], box["y"], box["x"]], GRID.crop(box)
    )
    values, header = nrrd.read(str(path))
    header |= {"Segment0_Name": "Segment_1", "Segment0_LabelValue": "3", "Segment0_Layer": "0"}
    header |= {"Segment1_Name": "Segment_2", "Segment1_LabelValue": "2", "Segment1_Layer": "0"}
    nrrd.write(str(path), values, header)
    np.testing.assert_array_equal(open_contour(path, sequence).labels.values, mask)


def write_surface(path, vertices, faces=SURFACE.faces):
    pyvista.PolyData.from_regular_faces(vertices, faces).save(path)
    return path


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".stl", ".obj", ".ply"])
def test_mesh_formats(tmp_path, sequence, suffix):
    assert_is_the_heart(open_contour(write_surface(tmp_path / f"m{suffix}", ENDO), sequence))


@pytest.mark.parametrize(("factor", "note"), [(TO_RAS, "RAS"), (0.001, "metres")])
def test_a_mesh_open_at_the_base_in_ras_or_metres(tmp_path, sequence, factor, note):
    wall = SURFACE.faces[SURFACE.is_wall[SURFACE.faces].all(axis=1)]
    contour = open_contour(write_surface(tmp_path / "m.vtk", ENDO * factor, wall), sequence)
    assert_is_the_heart(contour)
    assert has_note(contour, note)


@pytest.mark.parametrize("factor", [TO_RAS, 1])
def test_where_the_image_holds_both_readings_the_mesh_goes_on_the_heart(tmp_path, factor):
    around_origin = images_on(
        Grid.from_axes((40, 70, 70), 3.5 * np.eye(3), np.array([-120, -120, -60]))
    )
    assert_is_the_heart(
        open_contour(write_surface(tmp_path / "m.stl", ENDO * factor), around_origin)
    )


def test_slicer_s_mark_on_a_mesh_is_believed(tmp_path, sequence):
    write_mesh(path := tmp_path / "m.vtk", ENDO * TO_RAS, SURFACE.faces)
    with pytest.raises(InputError, match=r"m.vtk: The contour lies off the image"):
        open_contour(path, sequence)
    path.write_bytes(path.read_bytes().replace(b"SPACE=LPS", b"SPACE=RAS"))
    assert_is_the_heart(open_contour(path, sequence))


def markups(points, system):
    listed = [{"position": point} for point in points.tolist()]
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": listed}]})


def rows(points, start=""):
    return "".join(f"{start}{x},{y},{z}\n" for x, y, z in points)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", lambda points: "x,y,z\n" + rows(points)),
        ("slicer.csv", lambda points: "label,r,a,s\n" + rows(points * TO_RAS, "F,")),
        ("lps.mrk.json", lambda points: markups(points, "LPS")),
        ("ras.mrk.json", lambda points: markups(points * TO_RAS, "RAS")),
        ("old.fcsv", lambda points: "# CoordinateSystem = 0\n" + rows(points * TO_RAS, "id,")),
        ("new.fcsv", lambda points: "# CoordinateSystem = LPS\n" + rows(points, "id,")),
    ],
)
def test_point_lists(tmp_path, sequence, name, text):
    (tmp_path / name).write_text(text(ENDO[SURFACE.is_wall][::5]))
    assert_is_the_heart(open_contour(tmp_path / name, sequence), 0.02)


def test_a_surface_or_volume_mask_on_a_single_slice_is_cut_by_it(tmp_path, mask):
    plane = GRID.crop({"x": slice(0, 64), "y": slice(0, 60), "z": slice(27, 28)})
    area = enclosed_area(section(ENDO, plane.affine[:3, 3], plane.normal)[0])
    for path in (
        write_surface(tmp_path / "m.ply", ENDO),
        write_nifti(tmp_path / "m.nii", mask, GRID),
    ):
        assert enclosed_area(open_contour(path, images_on(plane)).endo) == pytest.approx(
            area, rel=0.03
        )


def test_sunnybrook_contours_find_their_slices_and_phase_by_file_number(tmp_path):
    grid = Grid.from_axes((6, 40, 40), writers.TURN * [1.5, 1.5, 10], np.zeros(3))
    images = writers.save_all(
        writers.mr_images(writers.voxels(3, grid.shape), grid), tmp_path / "dicom"
    )
    (folder := tmp_path / "contours").mkdir()
    circle = np.exp(2j * np.pi * np.arange(60) / 60).view(float).reshape(-1, 2)
    for z, radius in enumerate([12, 12, 11, 10, 8, 5]):
        for phase, kind, size in ((2, "i", radius), (2, "o", radius + 4), (1, "i", 0.7 * radius)):
            name = f"IM-0001-{3 * z + phase:04}-{kind}contour-manual.txt"
            np.savetxt(folder / name, circle * size + [21, 19])
    contour = open_contour(writers.write_zip(tmp_path / "c.zip", folder), open_study(images))
    assert contour.phase == 2
    assert contour.epi is not None
    assert ndimage.center_of_mass(contour.labels.values[0] == 1) == pytest.approx(
        (18, 20), abs=0.15
    )


def test_contours_that_cannot_be_used(tmp_path, mask, sequence):
    far = replace(GRID, affine=GRID.affine + np.outer([500, 0, 0, 0], [0, 0, 0, 1]))
    halves = (mask == 3) * np.where(np.arange(64) < 31, 1, 2).astype(np.uint8)
    cut = write_surface(tmp_path / "cut.vtk", ENDO)
    cut.write_bytes(cut.read_bytes()[:-5000])
    (tmp_path / "text.stl").write_text("no mesh")
    (tmp_path / "a.png").write_text("picture")
    causes = {
        write_nifti(tmp_path / "far.nii", mask, far): "off the image",
        write_nifti(tmp_path / "none.nii", 0 * mask, GRID): "empty",
        write_nifti(tmp_path / "two.nii", halves, GRID): "`labels`",
        write_nifti(tmp_path / "soft.nii", mask / np.float32(4), GRID): "not a label mask",
        write_nifti(tmp_path / "three.nii", np.stack([mask] * 3), GRID): "3 phases",
        write_surface(tmp_path / "far.vtk", ENDO + 400): "off the image",
        cut: "truncated",
        tmp_path / "text.stl": "not a mesh",
        tmp_path / "a.png": "no form",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=f"{path.name}.*{cause}"):
            open_contour(path, sequence)


@pytest.mark.parametrize(
    "options", [{"labels": "3"}, {"labels": "blood=3"}, {"labels": {"cavity": 9}}, {"phase": 4}]
)
def test_wrong_options(tmp_path, mask, sequence, options):
    with pytest.raises(InputError, match=r"Labels are given as|no label 9|no phase 4"):
        open_contour(write_nifti(tmp_path / "m.nii", mask, GRID), sequence, **options)


def test_contour_sequences_from_masks_and_from_meshes(tmp_path):
    scales = np.array([1, 0.8, 0.9])
    masks = write_nifti(tmp_path / "m.nii", np.stack([labels_on(GRID, s) for s in scales]), GRID)
    for phase, scale in enumerate(scales):
        write_mesh(tmp_path / "surfaces" / f"endo_{phase}.vtk", ENDO * scale, SURFACE.faces)
        write_mesh(tmp_path / "surfaces" / f"epi_{phase}.vtk", EPI * scale, SURFACE.faces)
    for path in (masks, tmp_path / "surfaces"):
        volumes = [enclosed_volume(contour.endo) for contour in open_contour_sequence(path)]
        np.testing.assert_allclose(volumes, enclosed_volume(ENDO) * scales**3, rtol=0.015)


def disc(radius, x=0.0):
    rows, columns = np.mgrid[-32:32, -32:32]
    return (np.hypot(rows, columns - x) < radius)[np.newaxis]


def contour_of_slice(tmp_path, mask, labels=None, **facts):
    grid = Grid.from_axes((1, 64, 64), np.diag([1.0, 1.0, 8.0]), CENTRE)
    sequence = make_sequence(np.zeros((2, *grid.shape)), grid.affine, **facts)
    path = write_nifti(tmp_path / "m.nii", mask.astype(np.uint8), grid)
    return open_contour(path, sequence, labels=labels)


@pytest.mark.parametrize(("value", "labels"), [(1, None), (255, None), (2, "myocardium=2")])
def test_a_lone_ring_is_the_wall(tmp_path, value, labels):
    contour = contour_of_slice(tmp_path, value * (disc(25) & ~disc(18)), labels)
    assert enclosed_area(contour.endo) == pytest.approx(disc(18).sum())
    assert enclosed_area(contour.epi) == pytest.approx(disc(25).sum())
    assert contour.labels.myocardium == value
    assert has_note(contour, "taken as the myocardium")


def test_a_cavity_without_its_papillary_muscles_is_no_ring(tmp_path):
    contour = contour_of_slice(tmp_path, disc(22) & ~disc(7, 12) & ~disc(7, -12))
    assert enclosed_area(contour.endo) == pytest.approx(disc(22).sum())
    assert contour.epi is None


def test_a_wall_alone_in_a_volume_asks_for_its_cavity(tmp_path, mask, sequence):
    path = write_nifti(tmp_path / "m.nii", mask * (mask == 2), GRID)
    with pytest.raises(InputError, match=r"m\.nii.*Label the cavity as well"):
        open_contour(path, sequence, labels="myocardium=2")


@pytest.mark.parametrize(
    ("length", "facts", "geometry"),
    [
        (1.35, {}, "ring"),
        (1.35, {"modality": "tagged"}, "ring"),
        (1.35, {"modality": "echo"}, "apical"),
        (1.6, {"modality": "mr"}, "apical"),
    ],
)
def test_an_oval_mr_slice_gets_no_volume_by_discs(tmp_path, length, facts, geometry):
    rows, columns = np.mgrid[-32:32, -32:32]
    oval = np.hypot(rows / length, columns)[np.newaxis] < 18
    contour = contour_of_slice(tmp_path, oval, **facts)
    assert contour.template.geometry == geometry
    assert has_note(contour, "`view` overrides this")


@pytest.mark.parametrize("names", [("LV", "LVBP"), ("Myo", "LV"), ("Segment_1", "Segment_2")])
def test_shapes_go_before_the_names_of_segments(tmp_path, mask, sequence, names):
    fields = {}
    for n, name in enumerate(names):
        fields |= {f"Segment{n}_Name": name, f"Segment{n}_LabelValue": n + 2}
    placed = {"space directions": GRID.affine[:3, :3].T, "space origin": GRID.affine[:3, 3]}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), mask.T, {"space": "LPS", **placed, **fields})
    contour = open_contour(tmp_path / "a.seg.nrrd", sequence)
    assert (contour.labels.cavity, contour.labels.myocardium) == (3, 2)


def test_points_of_several_surfaces_are_told_apart_by_name_or_refused(tmp_path, sequence):
    layers = {"SAX_LV_ENDOCARDIAL": ENDO, "SAX_LV_EPICARDIAL": EPI}
    rows = [(*point, name) for name, layer in layers.items() for point in layer[SURFACE.is_wall]]
    table = pd.DataFrame(rows[::5], columns=[*"xyz", "contour type"])
    table.to_csv(tmp_path / "named.csv", index=False)
    assert_is_the_heart(open_contour(tmp_path / "named.csv", sequence), tolerance=0.05)
    table[[*"xyz"]].to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(InputError, match="several surfaces"):
        open_contour(tmp_path / "bare.csv", sequence)
