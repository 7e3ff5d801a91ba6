"""Converting the image types of ImageJ and pyimagej to image sources."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.jvm import import_java_class, start_imagej
from tj_skeleton.geometry.arrays import Image
from tj_skeleton.io.axes import create_array_sources, create_series_sources
from tj_skeleton.io.image_files import READERS_BY_SUFFIX, open_image_sources
from tj_skeleton.io.image_source import (
    ImageSource,
    PixelSize,
    convert_pixel_size,
    convert_to_seconds,
)
from tj_skeleton.io.series import Series

# ImageJ 1 reads these itself. Bio-Formats 8.1.1 swaps the bytes of a 16-bit PGM.
_NATIVE_SUFFIXES = (".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg", ".pgm")
_AXES = {
    "x": "X", "col": "X", "y": "Y", "row": "Y", "z": "Z", "pln": "Z",
    "c": "C", "ch": "C", "channel": "C", "t": "T", "time": "T",
}  # fmt: skip


def open_image_plus(path: Path) -> list[Any]:
    """Return an ImagePlus per series. Bio-Formats, if present, reads all but `_NATIVE_SUFFIXES`."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        options = import_java_class("loci.plugins.in.ImporterOptions")()
    except TypeError:
        options = None
    is_native = path.suffix.lower() in _NATIVE_SUFFIXES and ".ome." not in path.name
    try:
        if options is None or is_native:
            import_java_class("ij.IJ").redirectErrorMessages(True)
            images = [import_java_class("ij.io.Opener")().openImage(str(path.absolute()))]
        else:
            options.setId(str(path.absolute()))
            options.setOpenAllSeries(True)
            options.setVirtual(True)
            options.setQuiet(True)
            images = list(import_java_class("loci.plugins.BF").openImagePlus(options))
    except import_java_class("java.lang.Exception"):
        images = [None]
    if images[0] is None:
        raise InputError(
            "This ImageJ cannot open the file. Give --imagej a Fiji with Bio-Formats, or check the file."
        )
    return images


@contextmanager
def open_with_imagej(
    path: Path, imagej: str | None, axes: str | None = None
) -> Iterator[list[ImageSource]]:
    """Yield an image source for each field of the file at `path`, projected by ImageJ's ZProjector.

    `imagej` is as for `start_imagej`, and `axes` overrides the file's. ImageJ reads only the formats
    that `io` cannot: ImageJ 1 reads an OME-TIFF's channels as slices, and missing planes as black.
    """
    start_imagej(imagej)
    if path.suffix.lower() in READERS_BY_SUFFIX:
        with open_image_sources(path, axes) as sources:
            yield [attach_z_projector(source) for source in sources]
        return
    images = open_image_plus(path)
    labels = [f"s{number}" if len(images) > 1 else "" for number in range(1, len(images) + 1)]
    yield [
        attach_z_projector(source)
        for image, label in zip(images, labels, strict=True)
        for source in convert_image_plus(image, label, axes)
    ]


def convert_image_plus(image: Any, label: str = "", axes: str | None = None) -> list[ImageSource]:
    stack, calibration = image.getStack(), image.getCalibration()
    is_rgb = image.getBitDepth() == 24

    def read_plane(index: dict[str, int]) -> Image:
        processor = stack.getProcessor(image.getStackIndex(*(index[axis] + 1 for axis in "CZT")))
        if processor is None:  # Bio-Formats' virtual stack prints its error and returns null
            raise InputError(
                "ImageJ cannot read a plane of the image. Check that the file is complete."
            )
        plane = _copy_pixels(processor)
        if is_rgb:
            return (plane >> 8 * (2 - index["S"])).astype(np.uint8)
        return plane.astype(np.float32) - 32768 if calibration.isSigned16Bit() else plane

    sizes = {"T": image.getNFrames(), "Z": image.getNSlices(), "C": image.getNChannels()}
    sizes |= {"Y": image.getHeight(), "X": image.getWidth(), "S": 3 if is_rgb else 1}
    pixel_size = convert_pixel_size(
        calibration.pixelHeight, calibration.pixelWidth, str(calibration.getUnit())
    )
    interval_s = convert_to_seconds(calibration.frameInterval, str(calibration.getTimeUnit()))
    sizes = {axis: int(n) for axis, n in sizes.items()}
    return create_series_sources(
        Series(
            sizes=sizes,
            read_plane=read_plane,
            label=label,
            pixel_size_um=pixel_size,
            interval_s=interval_s or None,
        ),
        axes,
    )


def convert_xarray(
    array: Any, width_um: float | None = None, axes: str | None = None
) -> list[ImageSource]:
    """Coordinates are a calibration only if they have a unit, or if the pixel's `width_um` is given."""
    names = {_AXES.get(str(dim).lower()): dim for dim in array.dims}
    if None in names or len(names) < array.ndim or not {"X", "Y"} <= names.keys():
        raise InputError(
            f"The dimensions {array.dims} are not recognised. Name them from: {', '.join(_AXES)}."
        )
    rows, columns = (array.coords[names[axis]] for axis in "YX")
    height, width = (abs(float(c[1] - c[0])) if len(c) > 1 else 1.0 for c in (rows, columns))
    unit = columns.attrs.get("units") or _find_scifio_unit(array, width)
    pixel_size = _compute_pixel_size(height, width, unit, width_um)
    return create_array_sources(
        array.to_numpy(), [str(axis) for axis in names], pixel_size, axes=axes
    )


def convert_dataset(
    dataset: Any, gateway: Any, width_um: float | None = None, axes: str | None = None
) -> list[ImageSource]:
    dataset_axes = [dataset.axis(d) for d in range(dataset.numDimensions())]
    labels = [str(axis.type().getLabel()) for axis in dataset_axes]
    axes_by_name = {
        _AXES.get(label.lower()): axis for label, axis in zip(labels, dataset_axes, strict=True)
    }
    if (
        None in axes_by_name
        or len(axes_by_name) < len(dataset_axes)
        or not {"X", "Y"} <= axes_by_name.keys()
    ):
        raise InputError(
            f"The Dataset's axes ({', '.join(labels)}) are not recognised. Give it X, Y, Z, "
            "Channel or Time axes, or pass the ImagePlus itself: ij.py.to_dataset drops its axes."
        )
    height, width = (float(axes_by_name[axis].averageScale(0, 1)) for axis in "YX")
    pixel_size = _compute_pixel_size(height, width, str(axes_by_name["X"].unit() or ""), width_um)
    array = gateway.py.to_xarray(dataset)
    order = "".join(_AXES[str(dim).lower()] for dim in array.dims)
    if dataset.isRGBMerged():
        order = order.replace("C", "S")
    return create_array_sources(array.to_numpy(), order, pixel_size, axes=axes)


def _find_scifio_unit(array: Any, width: float) -> str | None:
    """pyimagej drops the unit. The file's unit is valid if the spacing still equals the file's."""
    for axis in (array.attrs.get("scifio.metadata.image") or {}).get("axes", ()):
        if str(axis.type().getLabel()) == "X" and math.isclose(axis.averageScale(0, 1), width):
            return str(axis.unit() or "")
    return None


def _compute_pixel_size(
    height: float, width: float, unit: str | None, width_um: float | None
) -> PixelSize | None:
    """A spacing without a unit gives only the pixels' aspect ratio."""
    if width_um and height and width:
        return width_um * (height / width), width_um
    if not unit and (height, width) != (1, 1):
        warnings.warn(
            f"The pixel spacing of {width:g} x {height:g} has no unit, so lengths are in pixels. "
            "Give pixel_size_um, or pass the file or the ImagePlus.",
            stacklevel=5,
        )
    return convert_pixel_size(height, width, unit)


def attach_z_projector(source: ImageSource) -> ImageSource:
    return replace(source, project_in_imagej=partial(_run_z_projector, source))


def _run_z_projector(source: ImageSource, channel: int, slices: range, method: str) -> Image:
    """Only one channel is passed, because with a single slice ZProjector projects the channels."""
    import jpype

    stack = import_java_class("ij.ImageStack")(source.shape[1], source.shape[0])
    for z in slices:
        plane = source.read_plane(channel, z).ravel()
        signed_dtype = {"u1": np.int8, "u2": np.int16}.get(plane.dtype.str[1:])
        values = (
            plane.astype(plane.dtype.newbyteorder("=")).view(signed_dtype)
            if signed_dtype
            else plane.astype(np.float32)
        )
        stack.addSlice(
            "", jpype.JObject(jpype.JArray.of(values), import_java_class("java.lang.Object"))
        )
    image = import_java_class("ij.ImagePlus")("", stack)
    return _copy_pixels(import_java_class("ij.plugin.ZProjector").run(image, method).getProcessor())


def _copy_pixels(processor: Any) -> Image:
    values = np.array(processor.getPixels()).reshape(processor.getHeight(), processor.getWidth())
    return values.view(values.dtype.str.replace("i", "u"))  # Java has no unsigned types
