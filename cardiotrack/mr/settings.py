"""The two MR methods, as settings of one tracker.

Lengths are millimetres of an adult's heart, and shrink with a smaller one. Weights are relative to
one minus the mean correlation.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class MrSettings:
    spacing_mm: float = 6.0
    """Between the finest control points."""
    steps: int = 5
    """Of the optimiser, for each phase at the finest level."""
    sample_spacing: float = 0.55
    """The mean distance between a cine's samples, as a share of that between control points."""
    patch_mm: float | None = 30.0
    """The width over which correlation is taken. None is the paper's: each whole image."""
    edge_blur_mm: float | None = None
    """The blur of the paper's edge weights. None weighs the ventricle's neighbourhood evenly."""
    blend_frames: bool = True
    """Between a series' frames in time. The paper takes the nearest."""
    alignment_phases: int = 6
    """How many phases a slice's shift is found from. The paper takes the middle one."""
    follows_borders: bool = True
    """Whether a track of cines is joined with the segmentation of every phase."""
    memory: float = 0.3
    """The previous phase's share in the cine that a phase is matched to. ED has the rest."""
    momentum: float = 0.6
    """The share of the last step's motion by which a phase starts ahead of its neighbour."""
    tag_weight: float = 0.3
    """Of all tagged images together, relative to all cine. More pulls the endocardium outwards."""
    anatomy_weight: float = 2.0
    """Without cine: of the detagged images, relative to the tags. They outlast the tags."""
    tag_viscosity: float = 16.0
    """In one tagged slice: of the bending since the previous phase, relative to that since ED."""
    stiffness: float = 0.06
    """The weight of the bending energy in the wall."""
    cavity_stiffness: float = 4.0
    """Relative to the wall's. Blood has no features that move with the tissue."""
    outside_stiffness: float = 0.3
    """Relative to the wall's. The heart slides in its sac."""
    long_axis_stiffness: float = 4.0
    """Relative to that within a slice. Tags in 3-D limit this and the cavity's to 1."""
    strain_weight: float = 2.0
    """Keeps longitudinal strain smooth, and in proportion to circumferential strain."""
    ring_weight: float = 0.02
    """Keeps each ring's motion near an affine one, unless a short-axis series shows all of it."""
    cap_weight: float = 0.002
    """Does the same for the mitral rim and the cap across it."""
    incompressibility: float = 0.2
    """The weight of the myocardium's squared volume change."""
    tag_incompressibility: float = 1.5
    """The same with tags, which end short of the endocardium: only the wall's volume places it."""
    descent_weight: float = 0.008
    """Of the long-axis shortening that contraction predicts, where no image shows it."""
    valve_weight: float = 0.003
    """Of the distance from the tracked valve surface."""
    valve_distance: Literal["normal", "closest points"] = "normal"
    """The squared distance along its normal, or equation 5's mean of symmetric closest points."""


METHOD_SETTINGS = {
    "patchwise": MrSettings(),
    "paper": MrSettings(
        steps=10,
        sample_spacing=0.3,
        patch_mm=None,
        edge_blur_mm=4.0,
        blend_frames=False,
        alignment_phases=1,
        follows_borders=False,
        memory=0.0,
        momentum=0.0,
        tag_weight=1.0,
        anatomy_weight=0.0,
        tag_viscosity=0.0,
        stiffness=1.0,
        cavity_stiffness=1.0,
        outside_stiffness=1.0,
        long_axis_stiffness=1.0,
        incompressibility=0.4,
        tag_incompressibility=0.4,
        strain_weight=0.0,
        ring_weight=0.0,
        cap_weight=0.0,
        descent_weight=0.0,
        valve_weight=0.01,
        valve_distance="closest points",
    ),
}
"""The first is the more accurate, and the default."""
