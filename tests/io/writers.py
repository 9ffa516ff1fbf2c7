"""Write a phantom in each form, with other code than the readers under test."""

import zipfile

import av
import nibabel
import nrrd
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation

from cardiotrack.image.grid import Grid
from cardiotrack.image.sequence import grid_of

RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
TURN = Rotation.from_euler("xyz", [20, -35, 50], degrees=True).as_matrix()
OBLIQUE = Grid.from_axes((4, 10, 12), TURN * [1.25, 1.5, 8.0], np.array([-30.0, 20.0, 55.0]))
PATIENT = {"PatientName": "Quixote^Alonso", "PatientID": "ID-77123", "StudyDate": "19990817"}


def voxels(phases=5, shape=OBLIQUE.shape, dtype=np.uint8):
    """Noise, so that any mix-up of axes or frames shows."""
    return np.random.default_rng(0).integers(0, 200, (phases, *shape)).astype(dtype)


def beating(phases=8, size=48, period=None):
    """A ``(phase, 1, y, x)`` dark disc that contracts and relaxes in a still scene."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    cycle = np.arange(phases) / (period or phases) % 1
    radii = 0.5 - 0.2 * np.sin(np.pi * cycle**0.7) ** 2
    cavity = np.clip((np.hypot(x, y) - radii[:, None, None, None]) * 10, -1, 1)
    return (110 + 40 * cavity + 60 * x).astype(np.uint8)


def assert_same(sequence, values, grid):
    np.testing.assert_array_equal(sequence.values, values)
    np.testing.assert_allclose(grid_of(sequence).affine, grid.affine, atol=1e-3)


def has_note(described, words):
    notes = described.attrs["notes"] if hasattr(described, "attrs") else described.notes
    return any(words in note for note in notes)


def write_nifti(
    path, values, grid=OBLIQUE, *, step=None, units=("mm", "msec"), kind=nibabel.Nifti1Image
):
    image = kind(values.T, RAS @ grid.affine)
    image.header.set_xyzt_units(*units)
    if step is not None:
        image.header["pixdim"][4] = step
    nibabel.save(image, path)
    return path


def itk_image(values, grid, *, is_vector=False):
    image = sitk.GetImageFromArray(values, isVector=is_vector)
    image.SetSpacing(grid.spacing.tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection(grid.directions.ravel().tolist())
    return image


def write_itk(path, values, grid=OBLIQUE, *, components=False, compress=False):
    if values.ndim == 3:
        image = itk_image(values, grid)
    elif components:
        image = itk_image(np.moveaxis(values, 0, -1), grid, is_vector=True)
    else:
        image = sitk.JoinSeries([itk_image(frame, grid) for frame in values])
    sitk.WriteImage(image, path, compress)
    return path


def write_slicer_nrrd(path, values, grid=OBLIQUE, *, time_first=False, **fields):
    axis = 0 if time_first else 3
    header = {
        "space": "left-posterior-superior",
        "kinds": np.insert(["domain"] * 3, axis, "list").tolist(),
        "space directions": np.insert(grid.affine[:3, :3].T, axis, np.nan, axis=0),
        "space origin": grid.affine[:3, 3],
    }
    nrrd.write(str(path), np.moveaxis(values.T, 3, axis), header | fields)
    return path


def write_video(path, values, codec, *, rate=25, stamps=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, rate=rate, options={"qp": "0", "qmin": "1", "qmax": "2"}
        )
        stream.codec_context.height, stream.codec_context.width = values.shape[2:]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for stamp, frame in zip(stamps or range(len(values)), values[:, 0], strict=True):
            picture = av.VideoFrame.from_ndarray(frame, format="gray")
            picture.pts = stamp
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def write_zip(path, folder):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return path


def elements(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def dicom(pixels, sop_class, *, interpretation="MONOCHROME2", **values):
    dataset = elements(**{"SOPClassUID": sop_class, **PATIENT, **values})
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, interpretation, pixels.itemsize * 8)
    return dataset


def save(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_all(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, dataset in enumerate(datasets):
        save(dataset, folder / f"{number}.dcm")
    return folder


def rounded(values, digits=6):
    return np.round(values, digits).tolist()


def mr_images(values, grid=OBLIQUE, *, frame_ms=40.0, **common):
    """Classic images of one series, slice after slice, each slice with its own heart rate."""
    phases, slices = values.shape[:2]
    series = uid.generate_uid()
    return [
        dicom(
            values[phase, z],
            uid.MRImageStorage,
            **{
                "Modality": "MR",
                "SeriesInstanceUID": series,
                "SeriesNumber": 3,
                "InstanceNumber": z * phases + phase + 1,
                "TriggerTime": phase * (frame_ms + z),
                "NominalInterval": round(phases * (frame_ms + z)),
                "ImagePositionPatient": rounded(grid.to_lps([0, 0, z])),
                "ImageOrientationPatient": rounded(grid.directions.T[:2].ravel()),
                "PixelSpacing": rounded(grid.spacing[1::-1]),
                "SliceThickness": rounded(0.75 * grid.spacing[2]),
                **common,
            },
        )
        for z in range(slices)
        for phase in range(phases)
    ]


def enhanced_mr(images):
    """The same images as the frames of one file."""
    frames = [
        elements(
            PlanePositionSequence=[elements(ImagePositionPatient=image.ImagePositionPatient)],
            PlaneOrientationSequence=[
                elements(ImageOrientationPatient=image.ImageOrientationPatient)
            ],
            CardiacSynchronizationSequence=[
                elements(NominalCardiacTriggerDelayTime=float(image.TriggerTime))
            ],
        )
        for image in images
    ]
    measures = elements(
        PixelSpacing=images[0].PixelSpacing, SliceThickness=images[0].SliceThickness
    )
    return dicom(
        np.stack([image.pixel_array for image in images]),
        uid.EnhancedMRImageStorage,
        Modality="MR",
        SharedFunctionalGroupsSequence=[elements(PixelMeasuresSequence=[measures])],
        PerFrameFunctionalGroupsSequence=frames,
    )


def ultrasound_loop(frames, *, cm=(0.03, 0.04), **values):
    region = elements(
        RegionSpatialFormat=1,
        RegionLocationMaxX1=frames.shape[2] - 1,
        RegionLocationMaxY1=frames.shape[1] - 1,
        PhysicalUnitsXDirection=3,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=cm[0],
        PhysicalDeltaY=cm[1],
    )
    ecg = elements(RegionSpatialFormat=4, PhysicalUnitsXDirection=4, PhysicalDeltaX=0.01)
    values = {
        "Modality": "US",
        "FrameTime": 20,
        "SequenceOfUltrasoundRegions": [ecg, region],
        **values,
    }
    return dicom(frames, uid.UltrasoundMultiFrameImageStorage, **values)


def ultrasound_volumes(values, spacing, *, frame_ms=40.0):
    """Frames in shuffled order, with flow frames among those of tissue."""
    kinds = ("TISSUE_INTENSITY", "FLOW_VELOCITY")
    order = np.random.default_rng(1).permutation(list(np.ndindex(*values.shape[:2], 2))).tolist()
    frames = [
        elements(
            FrameContentSequence=[elements(DimensionIndexValues=[phase + 1, z + 1, kind + 1])],
            TemporalPositionSequence=[elements(TemporalPositionTimeOffset=phase * frame_ms / 1000)],
            PlanePositionVolumeSequence=[elements(ImagePositionVolume=[0.0, 0.0, z * spacing[2]])],
            ImageDataTypeSequence=[elements(DataType=kinds[kind])],
        )
        for phase, z, kind in order
    ]
    shared = elements(
        PixelMeasuresSequence=[elements(PixelSpacing=rounded(spacing[1::-1]))],
        PlaneOrientationVolumeSequence=[elements(ImageOrientationVolume=[1.0, 0, 0, 0, 1, 0])],
    )
    return dicom(
        np.stack([values[phase, z] * np.uint8(1 - kind) for phase, z, kind in order]),
        uid.EnhancedUSVolumeStorage,
        Modality="US",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )


def write_qlab(path, values, spacing, *, frame_ms=40.0, implicit=False):
    phases, slices, rows, columns = values.shape
    dataset = dicom(values.reshape(-1, rows, columns), "1.2.840.113543.6.6.1.3.10002")
    dataset.NumberOfFrames, dataset.FrameTime = phases, frame_ms
    dataset.PhysicalDeltaX, dataset.PhysicalDeltaY = spacing[0] / 10, spacing[1] / 10
    dataset.SOPInstanceUID = dataset.StudyInstanceUID = ""
    block = dataset.private_block(0x3001, "Philips3D", create=True)
    block.add_new(0x01, "UL", slices)
    block.add_new(0x03, "FD", spacing[2] / 10)
    if implicit:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.preamble = bytes(128)
    pydicom.dcmwrite(path, dataset)
    return path
