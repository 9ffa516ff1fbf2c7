"""Tell a file's form, and pass it to its reader. Readers load on use, for a quick start."""

from importlib import import_module

from cardiotrack.io.recording import Recording
from cardiotrack.io.source import Source
from cardiotrack.messages import InputError

SUFFIXES = {
    "nifti": (".nii", ".nii.gz"),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "video": (".mp4", ".avi", ".mov", ".m4v", ".mkv"),
}
MESH_SUFFIXES = (".vtk", ".vtp", ".vtu", ".stl", ".obj", ".ply")


def form_of(source: Source) -> str | None:
    """The name of the module that reads this image file, if it is one other than DICOM."""
    return next((form for form, ends in SUFFIXES.items() if source.has_suffix(*ends)), None)


def is_dicom(source: Source) -> bool:
    """DICOM goes by its content, since its files bear any name. Old files have no preamble."""
    if form_of(source) or source.name.upper() == "DICOMDIR":
        return False
    if source.has_suffix(".dcm", ".ima", ".dicom"):
        return True
    start = source.head(132)
    return start[128:] == b"DICM" or start[:4] in (b"\x08\x00\x00\x00", b"\x08\x00\x05\x00")


def read_image(source: Source) -> Recording:
    """Calls ``read_nifti``, ``read_nrrd``, ``read_metaimage`` or ``read_video``."""
    form = form_of(source)
    if form is None:
        raise InputError(
            f"{source} is in no form that cardiotrack reads. Images are DICOM, or end in "
            f"{', '.join(suffix for ends in SUFFIXES.values() for suffix in ends)}."
        )
    if source.size == 0:
        raise InputError(f"{source} is empty.")
    return getattr(import_module(f"cardiotrack.io.{form}"), f"read_{form}")(source)
