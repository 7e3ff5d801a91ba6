"""Olympus OIB, and OIF with its directory of planes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import oiffile

from tj_skeleton.geometry.arrays import Image
from tj_skeleton.io.image_source import convert_pixel_size
from tj_skeleton.io.series import Series, SeriesOpeners


def list_series(path: Path, exit_stack: ExitStack) -> SeriesOpeners:
    file: Any = exit_stack.enter_context(oiffile.OifFile(path))
    settings, series = file.mainfile, file.series[0]
    reference = settings["Reference Image Parameter"]
    planes = dict(zip(map(tuple, series.indices), series, strict=True))
    sizes = dict(zip(series.axes, series.shape, strict=True))
    for axis, size in zip(file.axes, file.shape, strict=True):
        if sizes.get(axis, size if axis in file.axes[-2:] else 1) < size:
            raise OSError("some of its planes are missing")
    sizes |= dict(
        zip(file.axes[-2:], (reference["ImageHeight"], reference["ImageWidth"]), strict=True)
    )

    def read_plane(index: dict[str, int]) -> Image:
        plane: Image = file.asarray(planes[tuple(index[axis] for axis in series.axes)])
        return plane

    channels = [
        settings[key]
        for key in settings
        if key.startswith("Channel ") and key.endswith(" Parameters")
    ]
    result = Series(
        sizes=sizes,
        read_plane=read_plane,
        channel_names=[
            c["CH Name"] if c.get("DyeName") in (None, "", "None", "(null)") else c["DyeName"]
            for c in channels
        ],
        is_z_measured=True,
        pixel_size_um=convert_pixel_size(
            reference["HeightConvertValue"], reference["WidthConvertValue"], reference["WidthUnit"]
        ),
        files=(path.absolute(), *sorted(Path(f"{path}.files").absolute().glob("*.tif"))),
    )
    return {"": lambda: result}
