"""CPU time of our thinning and components against scikit-image's and SciPy's."""

import time
from importlib import import_module

import cv2
import numpy as np

from tj_skeleton.geometry.labels import find_components
from tj_skeleton.geometry.raster import thin_mask


def time_call(label, function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    print(f"{label}: {1000 * (time.process_time() - start):.1f} ms")
    return result


def main():
    csgraph = time_call("import SciPy's components", import_module, "scipy.sparse.csgraph")
    morphology = time_call("then scikit-image's thinning", import_module, "skimage.morphology")
    coo_array, rng = import_module("scipy.sparse").coo_array, np.random.default_rng(0)
    for size_px, diameter_px in ((1024, 120), (2048, 30)):
        seeds = np.ones((size_px, size_px), np.uint8)
        seeds[tuple(rng.integers(0, size_px, (2, (size_px // diameter_px) ** 2)))] = 0
        cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)[1]
        borders = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
        time_call(f"thin {size_px} px, ours", thin_mask, borders)
        time_call(f"thin {size_px} px, scikit-image", morphology.skeletonize, borders)
    for count in (300, 30_000):
        first = rng.integers(0, count, count)
        pairs = np.column_stack([first, first + rng.integers(1, 170, count)]) % count
        matrix = coo_array((np.ones(count, bool), pairs.T), (count, count))
        time_call(f"components of {count}, ours", find_components, count, pairs)
        time_call(f"components of {count}, SciPy", csgraph.connected_components, matrix, False)


if __name__ == "__main__":
    main()
