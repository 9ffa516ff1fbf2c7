"""The settings of each pass, from coarse to fine. They were chosen on the tuning cases alone."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    layers: tuple[int, int]
    """Layers of patches in the cavity and in the wall. The wall's fill its thickness."""
    pitch: float
    """A patch's width around the ventricle, in units."""
    level_stride: int
    """A patch's length, in the template's levels."""
    samples: tuple[int, int, int]
    """Along, around and through each patch."""
    mode_counts: tuple[int, int, int]
    """For the constant, linear and square terms in depth."""
    warps: int
    information: float
    """The independent samples that a patch is worth, which weighs the images against the prior."""
    lags: tuple[int, ...]
    """Each phase is compared with those so many later."""
    anchored: bool = False
    """Whether each phase is also compared with ED."""
    least_warped_phases: int = 0
    """Few phases mean long steps, which take more warps to reach and cost little to warp."""


VOLUME_STAGES = (
    Stage(
        (1, 2),
        13,
        3,
        (3, 3, 2),
        (25, 12, 4),
        warps=6,
        information=1.0,
        lags=(1,),
        least_warped_phases=60,
    ),
    Stage((1, 2), 9, 2, (4, 4, 2), (50, 30, 12), warps=3, information=2.0, lags=(1, 2)),
    Stage((1, 2), 6, 1, (3, 4, 4), (90, 50, 20), 3, information=0.7, lags=(1, 2), anchored=True),
)

# Tissue leaves a plane as the heart twists, so comparing with ED holds a 2-D track back. Real
# trabeculae carry much of a 2-D view's signal, hence the second layer in the cavity.
PLANE_STAGES = (
    Stage(
        (1, 2),
        0,
        1,
        (2, 1, 4),
        (8, 6, 3),
        warps=8,
        information=0.3,
        lags=(1,),
        least_warped_phases=60,
    ),
    Stage((2, 3), 0, 1, (4, 1, 3), (14, 10, 4), warps=5, information=0.8, lags=(1, 2)),
    Stage((2, 3), 0, 1, (8, 1, 6), (18, 12, 6), warps=5, information=1.5, lags=(1, 2, 3)),
)
