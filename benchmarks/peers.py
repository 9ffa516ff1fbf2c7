"""The trackers that a Python user could install instead, behind one signature.

``peer(reference, moving, spacing)`` takes two 2-D or 3-D arrays and their spacing in mm, in array
order. It returns the displacement in mm, shaped ``(*reference.shape, ndim)`` with components in
array order, such that what lies at ``x`` in ``reference`` lies at ``x + displacement(x)`` in
``moving``. Keyword options are the settings worth tuning for a modality.
"""

import tempfile
from collections.abc import Callable, Sequence

import numpy as np

from cardiotrack.arrays import Array, Floats

Spacing = Sequence[float]
Peer = Callable[[Array, Array, Spacing], Floats]


def _unit_range(reference: Array, moving: Array) -> tuple[Floats, Floats]:
    low, high = np.percentile([reference, moving], [0.5, 99.5])
    scaled = np.clip((np.array([reference, moving], float) - low) / max(high - low, 1e-9), 0, 1)
    return scaled[0].astype(np.float32), scaled[1].astype(np.float32)


def _itk_order(spacing: Spacing) -> list[float]:
    return [float(step) for step in spacing][::-1]


def no_motion(reference: Array, moving: Array, spacing: Spacing) -> Floats:
    return np.zeros((*reference.shape, reference.ndim), np.float32)


def skimage_ilk(
    reference: Array, moving: Array, spacing: Spacing, *, radius_mm: float = 10.0, warps: int = 10
) -> Floats:
    from skimage.registration import optical_flow_ilk

    radius = max(2, round(radius_mm / min(spacing)))
    flow = optical_flow_ilk(*_unit_range(reference, moving), radius=radius, num_warp=warps)
    return np.moveaxis(flow, 0, -1) * np.asarray(spacing)


def skimage_tvl1(
    reference: Array, moving: Array, spacing: Spacing, *, attachment: float = 15.0, warps: int = 5
) -> Floats:
    from skimage.registration import optical_flow_tvl1

    flow = optical_flow_tvl1(*_unit_range(reference, moving), attachment=attachment, num_warp=warps)
    return np.moveaxis(flow, 0, -1) * np.asarray(spacing)


def simpleitk_demons(
    reference: Array, moving: Array, spacing: Spacing, *, sigma_mm: float = 2.5, steps: int = 40
) -> Floats:
    """Symmetric-forces demons on a three-level pyramid."""
    import SimpleITK as sitk

    pair = [sitk.GetImageFromArray(image) for image in _unit_range(reference, moving)]
    for image in pair:
        image.SetSpacing(_itk_order(spacing))
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(steps)
    field = sitk.Image([1] * reference.ndim, sitk.sitkVectorFloat64)
    for coarseness in (4, 2, 1):
        shrink = [max(1, round(coarseness * min(spacing) / step)) for step in _itk_order(spacing)]
        fixed, floating = (sitk.BinShrink(image, shrink) for image in pair)
        demons.SetStandardDeviations([sigma_mm * coarseness / s for s in fixed.GetSpacing()])
        start = sitk.Resample(field, fixed, useNearestNeighborExtrapolator=True)
        field = demons.Execute(fixed, floating, start)
    return sitk.GetArrayFromImage(field)[..., ::-1]


def elastix_bspline(
    reference: Array,
    moving: Array,
    spacing: Spacing,
    *,
    grid_mm: float = 12.0,
    steps: int = 250,
    metric: str = "AdvancedNormalizedCorrelation",
) -> Floats:
    """elastix's own B-spline preset on three levels, with a pyramid that spares thick slices."""
    import itk

    pair = [itk.image_from_array(image) for image in _unit_range(reference, moving)]
    for image in pair:
        image.SetSpacing(_itk_order(spacing))
    preset = itk.ParameterObject.New()
    settings = preset.GetDefaultParameterMap("bspline", 3, grid_mm)
    schedule = [
        str(max(1, round(coarseness * min(spacing) / step)))
        for coarseness in (4, 2, 1)
        for step in _itk_order(spacing)
    ]
    settings["Metric"] = [metric, "TransformBendingEnergyPenalty"]
    settings["ImagePyramidSchedule"] = schedule
    settings["GridSpacingSchedule"] = ["4", "2", "1"]
    settings["MaximumNumberOfIterations"] = [str(steps)]
    settings["WriteResultImage"] = ["false"]
    preset.AddParameterMap(settings)
    with tempfile.TemporaryDirectory() as scratch:
        _, found = itk.elastix_registration_method(
            *pair, parameter_object=preset, log_to_console=False
        )
        field = itk.transformix_deformation_field(pair[1], found, output_directory=scratch)
    return itk.array_from_image(field)[..., ::-1]


def ants_syn(
    reference: Array,
    moving: Array,
    spacing: Spacing,
    *,
    metric: str = "CC",
    flow_sigma: float = 3.0,
    steps: tuple[int, ...] = (40, 20, 10),
) -> Floats:
    import ants

    fixed, floating = (
        ants.from_numpy(image, spacing=[float(step) for step in spacing])
        for image in _unit_range(reference, moving)
    )
    with tempfile.TemporaryDirectory() as scratch:
        found = ants.registration(
            fixed,
            floating,
            "SyNOnly",
            initial_transform="identity",
            outprefix=f"{scratch}/",
            syn_metric=metric,
            syn_sampling=3 if metric == "CC" else 32,
            flow_sigma=flow_sigma,
            reg_iterations=steps,
        )
        return ants.image_read(found["fwdtransforms"][0]).numpy()


def opencv_dis(reference: Array, moving: Array, spacing: Spacing, *, patch: int = 12) -> Floats:
    """Dense inverse search, at full resolution. It is 2-D only."""
    import cv2

    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchSize(patch)
    first, second = (np.uint8(255 * image) for image in _unit_range(reference, moving))
    return search.calc(first, second, None)[..., ::-1] * np.asarray(spacing)


def slice_by_slice(peer: Peer) -> Peer:
    """Run a peer on each slice of two volumes, which often serves thick slices better."""

    def on_volumes(reference: Array, moving: Array, spacing: Spacing) -> Floats:
        in_plane = [peer(*pair, spacing[1:]) for pair in zip(reference, moving, strict=True)]
        return np.pad(np.stack(in_plane), [(0, 0)] * 3 + [(1, 0)])

    return on_volumes


PEERS: dict[str, Peer] = {
    "no motion": no_motion,
    "scikit-image ILK": skimage_ilk,
    "scikit-image TV-L1": skimage_tvl1,
    "SimpleITK demons": simpleitk_demons,
    "elastix B-splines": elastix_bspline,
    "ANTsPy SyN": ants_syn,
    "OpenCV DIS": opencv_dis,
}
