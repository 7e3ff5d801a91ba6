"""File name suffixes in a labelled directory. Batches skip the label images."""

SKELETON_SUFFIX, VALID_SUFFIX, BREAKS_SUFFIX = ".skeleton.png", ".valid.png", ".breaks.png"
JUNCTIONS_SUFFIX = ".junctions.csv"
LABEL_IMAGE_SUFFIXES = (SKELETON_SUFFIX, VALID_SUFFIX, BREAKS_SUFFIX)
