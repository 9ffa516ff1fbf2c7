import numpy as np

from cardiotrack.anatomy.geometry import dice
from cardiotrack.image.sequence import grid_of
from cardiotrack.pipeline.long_axis_masks import long_axis_labels
from cardiotrack.result.dataset import placement_of


def test_a_mask_follows_its_views_own_place_and_frames(tracked_study, full_analysis):
    views, result = tracked_study[1], full_analysis.result
    cine = views.long_axis["4ch"]
    labels = long_axis_labels(result, views.reference, "4ch", cine).values
    cavity, wall = (
        cine.values[labels == label].mean() for label in result["ed_labels"].attrs.values()
    )
    assert cavity > 1.5 * wall

    halved = long_axis_labels(result, views.reference, "4ch", cine[::2]).values
    assert dice(halved > 0, labels[::2] > 0) > 0.98

    shift = np.eye(4)
    shift[:3, 3] = 4 * grid_of(cine).affine[:3, 0]
    moved = result.assign_attrs(placement_4ch=(placement_of(result, "4ch") @ shift).ravel())
    shifted = long_axis_labels(moved, views.reference, "4ch", cine).values
    assert dice(np.roll(shifted, 4, axis=-1) > 0, labels > 0) > 0.99
