"""The classes that the atlas, the mixture and the network share, in the order of their channels."""

OTHER, CAVITY, MYOCARDIUM, RIGHT_VENTRICLE = range(4)
TISSUE_COUNT = 4
