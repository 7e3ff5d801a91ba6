"""The pixel size, times and channel names in each TIFF variant's metadata."""

from typing import Any
from xml.etree import ElementTree

from tj_skeleton.io.image_source import PixelSize, convert_pixel_size, convert_to_seconds

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_MAX_CHANNEL_NAME_LENGTH = 30  # a longer slice label is a file name or metadata


def read_pixel_size(
    file: Any, page: Any, series_name: str = "", series_index: int = 0
) -> PixelSize | None:
    if file.is_lsm:
        info = file.lsm_metadata
        return convert_pixel_size(info["VoxelSizeY"], info["VoxelSizeX"], "m")
    if (pixels := _find_ome_pixels(file, series_name, series_index)) is not None:
        height, width = (
            convert_pixel_size(None, float(pixels.get(key, 0)), pixels.get(key + "Unit", "um"))
            for key in ("PhysicalSizeY", "PhysicalSizeX")
        )
        if width:
            return (height or width)[0], width[0]
    if file.is_metaseries:
        plane = file.metaseries_metadata.get("PlaneInfo", {})
        is_calibrated, *size = (
            plane.get(f"spatial-calibration-{k}") for k in ("state", "y", "x", "units")
        )
        return convert_pixel_size(*size) if is_calibrated else None
    if file.is_stk and (info := file.stk_metadata).get("SpatialCalibration"):
        sides = [float(info.get(f"{axis}Calibration", 0)) for axis in "YX"]
        return convert_pixel_size(sides[0], sides[1], info.get("CalibrationUnits"))
    unit = (file.imagej_metadata or {}).get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit)
    width_in_unit, height_in_unit = (
        1 / resolution if resolution else None for resolution in page.resolution
    )
    return convert_pixel_size(height_in_unit, width_in_unit, str(unit))


def read_interval_s(file: Any, series_name: str, series_index: int) -> float | None:
    """Return the interval between time points, or None if it or its unit is unknown."""
    imagej = file.imagej_metadata or {}
    interval, unit = imagej.get("finterval"), imagej.get("tunit", "sec")
    if (pixels := _find_ome_pixels(file, series_name, series_index)) is not None:
        interval, unit = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    return convert_to_seconds(interval, unit) or None


def read_timestamps_s(file: Any, series_name: str, series_index: int) -> dict[int, float]:
    """Return the acquisition time of each time point that has one, by its index."""
    if file.is_lsm:
        timestamps = file.lsm_metadata.get("TimeStamps", ())
        return (
            dict(enumerate(timestamps))
            if len(timestamps) == file.lsm_metadata["DimensionTime"]
            else {}
        )
    times_s: dict[int, float] = {}
    pixels = _find_ome_pixels(file, series_name, series_index)
    for plane in () if pixels is None else pixels.iterfind("{*}Plane"):
        time_s = convert_to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s"))
        if time_s is not None:
            index = int(plane.get("TheT", 0))
            times_s[index] = min(time_s, times_s.get(index, time_s))
    return times_s


def has_default_slices(file: Any, series: Any) -> bool:
    """Return whether `series` is a plain ImageJ stack, with no hyperstack axes or slice spacing."""
    has_spacing = "spacing" in (file.imagej_metadata or {})
    return series.kind == "imagej" and not (has_spacing or {"C", "T"} & set(series.axes))


def read_channel_names(file: Any, series_name: str, series_index: int) -> list[str]:
    if file.is_lsm:
        return list(file.lsm_metadata.get("ChannelColors", {}).get("ColorNames", []))
    if (pixels := _find_ome_pixels(file, series_name, series_index)) is not None:
        return [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]
    imagej = file.imagej_metadata or {}
    labels = imagej.get("Labels", []) if imagej.get("channels") == imagej.get("images") else []
    return [label if len(label) < _MAX_CHANNEL_NAME_LENGTH else "" for label in labels]


def _find_ome_pixels(file: Any, series_name: str, series_index: int) -> ElementTree.Element | None:
    """Return the series' Pixels element. Names take priority, as tifffile skips missing images."""
    if not file.is_ome:
        return None
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    named = [image for image in images if image.get("Name") == series_name]
    candidates = named if len(named) == 1 else images[series_index:]
    return candidates[0].find("{*}Pixels") if candidates else None
