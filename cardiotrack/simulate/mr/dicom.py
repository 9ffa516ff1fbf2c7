"""Write a simulated study as a scanner would export it: one DICOM file an image."""

import os
from hashlib import sha256
from pathlib import Path

import xarray as xr
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from cardiotrack.image.sequence import grid_of
from cardiotrack.simulate.mr.study import SimulatedStudy


def write_dicom(simulated: SimulatedStudy, folder: str | os.PathLike[str]) -> None:
    """Write a subfolder for each series. Files that are already there are never replaced."""
    patient = f"simulated-{simulated.heart.kind}-{simulated.heart.seed}"
    study = sha256(simulated.study.series[0].values.tobytes()).hexdigest()
    written: dict[int, int] = {}
    for piece in simulated.study.series:
        number = piece.attrs["series_number"]
        series_folder = Path(folder) / f"{number:02d}-{piece.attrs['description']}"
        series_folder.mkdir(parents=True, exist_ok=True)
        image = _slice_header(piece, patient, study)
        for pixels, trigger_ms in zip(piece.values[:, 0], piece["time_ms"].values, strict=True):
            image.InstanceNumber = written[number] = written.get(number, 0) + 1
            image.SOPInstanceUID = _uid(study, number, written[number])
            image.TriggerTime = f"{trigger_ms:.2f}"
            image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
            path = series_folder / f"{written[number]:04d}.dcm"
            image.save_as(path, enforce_file_format=True, overwrite=False)


def _uid(*parts: object) -> UID:
    """The same for the same study, so that a rerun writes the same bytes."""
    return generate_uid(entropy_srcs=[repr(parts)])


def _slice_header(piece: xr.DataArray, patient: str, study: str) -> Dataset:
    grid, image = grid_of(piece), Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID, image.Modality = MRImageStorage, "MR"
    image.ImageType = ["ORIGINAL", "PRIMARY", "M"]
    image.Manufacturer = "cardiotrack simulator"
    image.PatientName = image.PatientID = patient
    image.PatientPosition = "HFS"
    image.StudyInstanceUID = _uid(study)
    image.FrameOfReferenceUID = _uid(study, "frame")
    image.SeriesInstanceUID = _uid(study, piece.attrs["series_number"])
    image.SeriesNumber = piece.attrs["series_number"]
    image.SeriesDescription = piece.attrs["description"]
    image.ScanningSequence, image.SequenceVariant, image.MRAcquisitionType = "GR", "SS", "2D"
    image.ScanOptions = "CG"
    image.NominalInterval = round(piece.attrs["cycle_ms"])
    image.CardiacNumberOfImages = piece.sizes["phase"]
    image.ImagePositionPatient = [f"{value:.5f}" for value in grid.affine[:3, 3]]
    image.ImageOrientationPatient = [f"{value:.8f}" for value in grid.directions.T[:2].flat]
    image.PixelSpacing = [f"{value:.6f}" for value in grid.spacing[1::-1]]
    image.SliceThickness = f"{grid.spacing[2]:.4f}"
    return image
