"""How often whole stacks keep their numbers, and spoilt ones lose them or are refused.

python -m benchmarks.coverage [SET ...]

Each real stack's ED and ES volumes are cut, repeated or reordered, and segmented anew.
"""

import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import nibabel
import numpy as np

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.sequence import open_sequence
from cardiotrack.messages import InputError
from cardiotrack.segment.coverage import check_stack, missing_part
from cardiotrack.segment.network import load_network
from cardiotrack.segment.phases import segment_phases

DATA = Path(os.environ["CARDIOTRACK_DATA"])
CINES = {
    "bivme/study.zip": [0, 10],
    "sunnybrook/SCD0000101.zip": [18, 7],
    "sunnybrook/SCD0000201.zip": [19, 6],
    "cmac-v1": [0, 10],
}


def stacks(name):
    """Each stack's name, its voxels from apex to base, and its spacing."""
    if name == "cines":
        for path, phases in CINES.items():
            sequence = open_sequence(DATA / path)
            yield path, sequence[phases].values, grid_of(sequence).spacing
    elif name == "acdc-crops":
        for path in sorted((DATA / name).glob("*_gt.nii.gz")):
            image = nibabel.load(str(path).replace("_gt", ""))
            yield path.name[:10], np.asarray(image.dataobj).T[:, ::-1], image.header.get_zooms()[:3]
    else:
        for folder in sorted((DATA / name).glob("patient*")):
            images = [nibabel.load(path) for path in sorted(folder.glob("*frame??.nii.gz"))]
            voxels = np.stack([np.asarray(image.dataobj).T[::-1] for image in images])
            yield folder.name, voxels, images[0].header.get_zooms()[:3]


def variants(voxels, step_mm):
    every = np.arange(count := voxels.shape[1])
    lost = (count - round(40 / step_mm)) // 2 + np.arange(round(40 / step_mm))
    yield "whole", voxels
    yield "apical half", voxels[:, : count // 2]
    yield "basal half", voxels[:, count // 2 :]
    for lacking in (1, 2, 3):
        yield f"last {lacking} removed", voxels[:, :-lacking]
    yield "40 mm blank", np.where(np.isin(every, lost)[:, None, None], 0, voxels)
    yield "40 mm removed", np.delete(voxels, lost, axis=1)
    yield "appended", voxels[:, np.tile(every, 2)]
    yield "doubled", voxels[:, np.repeat(every, 2)]
    yield "shuffled", voxels[:, np.random.default_rng(count).permutation(count)]


def main(*sets):
    network = load_network("mr")
    for name in sets or ("acdc-crops", "acdc", "cines"):
        outcomes = defaultdict(Counter)
        for patient, voxels, spacing in stacks(name):
            for variant, changed in variants(voxels, spacing[2]):
                sequence = make_sequence(changed, np.diag([*spacing, 1]))
                seen = segment_phases(sequence, network)
                try:
                    check_stack(seen, sequence)
                    outcome = "withheld" if missing_part(seen, sequence) else "kept"
                except InputError:
                    outcome = "refused"
                outcomes[variant][outcome] += 1
                if (outcome == "kept") != (variant == "whole"):
                    print(f"  {patient}, {variant}: {outcome}")
        for variant, counts in outcomes.items():
            print(name, variant, dict(counts), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
