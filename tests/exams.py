"""Echo exams as a scanner exports them, from few and small frames of the CAMUS half cycles."""

import nibabel
import numpy as np

from tests.io.writers import save, ultrasound_loop

IDENTITY = {"PatientID": "secret-7", "PatientName": "Secret^Name", "StudyInstanceUID": "1.2.3"}


def camus_frames(data, view, patient=1):
    name = f"patient{patient:04}"
    path = data / "camus" / name / f"{name}_{view}_half_sequence.nii.gz"
    frames = np.asarray(nibabel.load(path).dataobj).T[:, ::3, ::3]
    return np.ascontiguousarray(frames[np.linspace(0, len(frames) - 1, 5).astype(int)], np.uint8)


def write_loop(path, frames, *, cm=0.0924, region=None, **header):
    loop = ultrasound_loop(frames.reshape(*frames.shape[:3], -1)[..., 0], cm=(cm, cm))
    if frames.ndim == 4:
        loop.set_pixel_data(frames, "RGB", 8)
    loop.update({"FrameTime": 80, **IDENTITY, **header})
    loop.SequenceOfUltrasoundRegions[1].update(region or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    save(loop, path)
    return path


def write_exam(folder, data):
    """``A`` and ``C`` are its best views, and ``B`` is a foreshortened 4-chamber one."""
    four, two = camus_frames(data, "4CH"), camus_frames(data, "2CH")
    tinted = (four[..., np.newaxis] * [1, 0.85, 0.6]).astype(np.uint8)
    flow = np.repeat(four[..., np.newaxis], 3, axis=-1)
    flow[:2, 50:70, 80:100], flow[3:, 50:70, 80:100] = (220, 40, 20), (20, 60, 230)
    write_loop(folder / "one/A", tinted)
    write_loop(folder / "one/B", four, cm=0.08)
    write_loop(folder / "two/C", two)
    write_loop(folder / "two/D", flow)
    write_loop(folder / "two/E", four, region={"RegionSpatialFormat": 3})
    write_loop(folder / "two/F", four[:1])
    (folder / "two/G").write_bytes((folder / "two/C").read_bytes()[:9000])
    (folder / "DICOMDIR").write_bytes((folder / "two/C").read_bytes()[:300])
    (folder / "readme.txt").write_text("Exported.")
    return folder
