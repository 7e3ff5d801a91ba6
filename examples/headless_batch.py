"""Trace every TIFF in a directory with a headless ImageJ, and save its overlay and Results tables.

    python headless_batch.py FIJI_DIR IMAGES OUTPUT

FIJI_DIR may also be an ij.jar, or a Maven endpoint such as sc.fiji:fiji.
"""

import sys
from pathlib import Path

from scyjava import jimport

from tj_skeleton.fiji import Bridge


def main(imagej: str, input_directory: Path, output_directory: Path) -> None:
    bridge = Bridge(imagej)  # or Bridge(ij), with a gateway from imagej.init
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in sorted(input_directory.glob("*.tif")):
        image = bridge.open(path)
        result = bridge.analyze(image, channel=1, projection="max")
        image.setOverlay(bridge.overlay(result))
        jimport("ij.IJ").saveAsTiff(image, str(output_directory / f"{path.stem}-traced.tif"))
        for name, table in bridge.tables(result).items():
            table.saveAs(str(output_directory / f"{path.stem}-{name}.csv"))
        print(path.name, result.summary["cell_count"], result.summary["border_loss"])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
