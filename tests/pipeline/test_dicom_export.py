import io

import highdicom as hd
import nibabel
import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import generate_uid

from cardiotrack.image.beats import Beat, cut_to_beat
from cardiotrack.image.sequence import grid_of
from cardiotrack.io.dicom_seg import describe_segments, identity_of, segmentations
from cardiotrack.io.dicom_sources import Origin, source_frames
from cardiotrack.io.nifti import write_sequence
from cardiotrack.io.sequence import open_sequence
from cardiotrack.io.staging import staged_output
from cardiotrack.messages import InputError
from cardiotrack.pipeline.case import Case
from cardiotrack.pipeline.run import run_case
from cardiotrack.pipeline.verdicts import give_verdict, revision_of
from cardiotrack.simulate.echo import simulate_echo
from tests.io import writers

UIDS = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
HEART = {7: ("Heart", hd.sr.CodedConcept("80891009", "SCT", "Heart"))}


@pytest.fixture(scope="module")
def echo():
    return simulate_echo(size="plane", phases=8)


def save_loop(echo, path, **elements):
    cm = (grid_of(echo.sequence).spacing[:2] / 10).tolist()
    loop = writers.ultrasound_loop(echo.sequence.values[:, 0], cm=cm, **elements)
    return writers.save(loop, path)


def test_an_echo_loop_gives_its_masks_and_measures_and_only_they_name_the_patient(echo, tmp_path):
    path, out = save_loop(echo, tmp_path / "a.dcm", **UIDS), tmp_path / "out"
    summary, uid = run_case(path, out, dicom=True, view="4ch"), dcmread(path).SOPInstanceUID
    labels, es = np.asarray(nibabel.load(out / "labels.nii.gz").dataobj).T, summary["es_phase"]
    masks = hd.seg.segread(out / "dicom" / f"seg_{es:03d}.dcm")
    found = masks.get_pixels_by_source_frame(uid, [es + 1], combine_segments=True)
    assert np.array_equal(found, np.searchsorted(np.unique(labels), labels[es]))

    report = hd.sr.srread(out / "dicom" / "measurements.dcm").content
    at_es, [rest] = (
        report.get_volumetric_roi_measurement_groups()[1],
        report.get_image_measurement_groups(),
    )
    assert at_es.referenced_segment[0].referenced_sop_instance_uid == masks.SOPInstanceUID
    stated = {
        (one.name.value, one.unit.value, one.method and one.method.value): one.value
        for one in [*at_es.get_measurements(), *rest.get_measurements()]
    }
    assert stated["18148-7", "ml", "125208"] == round(summary["esv_ml"], 2)
    assert stated["18043-0", "%", "125208"] == round(summary["ef_percent"], 2)
    assert stated["130670", "%", "130683"] == round(summary["gls_percent"], 2)
    naming = {one.parent.name for one in out.rglob("*.*") if b"Quixote" in one.read_bytes()}
    assert naming == {"dicom"}


def test_the_report_states_a_rejection_for_as_long_as_it_holds(echo, tmp_path):
    analysis = Case(save_loop(echo, tmp_path / "a.dcm", **UIDS)).analyse({"dicom": True})
    analysis.write(folder := tmp_path / "out/a", further={"case.json": b'{"case": "a"}'})
    with staged_output(folder.parent) as stage:
        (stage / "cohort.csv").write_text("case,status,folder\na,ok,a\n")
    for verdict in ("rejected", "accepted"):
        said = {"reviewer": "Ann", "reason": "Foreshortened", "revision": revision_of(folder)}
        give_verdict(folder, analysis, verdict, **said)
        report = (folder / "dicom/measurements.dcm").read_bytes()
        assert (b"rejected this result: Foreshortened" in report) == (verdict == "rejected")


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_each_slice_refers_to_its_own_image_and_a_missing_one_to_none(tmp_path, is_enhanced):
    values = writers.voxels()
    images = writers.mr_images(values, PatientBirthDate="", **UIDS)
    del images[5:10]
    for image in images:
        image.SeriesInstanceUID = f"1.2.{image.InstanceNumber // 11}"
    if is_enhanced:
        images = [writers.enhanced_mr(images)]
        images[0].update(UIDS)
    sequence = open_sequence(writers.save_all(images, tmp_path))
    sources = source_frames(sequence, Origin(tmp_path).dicom_files())
    made = segmentations(
        labels := 7 * (sequence.values > 100),
        grid_of(sequence),
        sources,
        describe_segments(HEART, is_automatic=True),
        identity=identity_of(images[0]),
        series_number=1,
        description="",
    )
    made[2].save_as(stream := io.BytesIO())
    masks = hd.seg.segread(io.BytesIO(stream.getvalue()))
    if is_enhanced:
        found = masks.get_pixels_by_source_frame(images[0].SOPInstanceUID, [3, 8, 13])
    else:
        found = masks.get_pixels_by_source_instance([one.SOPInstanceUID for one in images[2::5]])
    assert np.array_equal(7 * found[..., 0], labels[2, [0, 2, 3]])
    assert (masks.NumberOfFrames, masks.PatientID) == (4, writers.PATIENT["PatientID"])


def test_a_later_beat_refers_to_its_own_frames(echo, tmp_path):
    path = save_loop(echo, tmp_path / "a.dcm", **UIDS)
    beat = cut_to_beat(open_sequence(path), Beat(range(3, 7), 4.0, 3))
    sources = source_frames(beat, Origin(path).dicom_files())
    assert [one.frame for one in sources.values()] == [3, 4, 5, 6]


def test_what_cannot_be_referred_to_is_refused_before_tracking(echo, tmp_path, monkeypatch):
    monkeypatch.delattr(Case, "tracking")
    write_sequence(tmp_path / "a.nii", echo.sequence)
    causes = {
        save_loop(echo, tmp_path / "a.dcm"): "no StudyInstanceUID",
        tmp_path / "a.nii": "the input holds none",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            run_case(path, tmp_path / "out", dicom=True)
