"""The analysis settings, declared once for the API, the command line, the macros, `run.json` and the docs."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from tj_skeleton.errors import InputError

IMAGEJ_PROJECTIONS = ("max", "min", "sum", "avg", "sd", "median")
PROJECTIONS = ("surface", *IMAGEJ_PROJECTIONS)
DEVICES = ("auto", "cpu", "cuda")
_CELL_DIAMETER_RANGE_PX = (6, 2000)
_NO_CENTRE, _MAX_CENTRE_COORDINATE_PX = "none", 1e6
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _declare_setting(default: Any, flag: str, metavar: str, help_text: str, **extra: Any) -> Any:
    """Return a dataclass field whose metadata describes the command-line option `flag`.

    `extra` may hold `choices` and `repeatable`, and for Fiji's dialogs: `hint`, shown beside the
    label; `remembered`, to keep the value for the next dialog; and `rare`, for the second page.
    """
    metadata = {"flag": flag, "metavar": metavar, "help": help_text}
    return field(default=default, metadata=metadata | extra)


def is_numeric_setting(setting: Field[Any]) -> bool:
    """Return whether a field of `Settings` holds a float."""
    return setting.type in (float, float | None)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The analysis options. An invalid value raises InputError on construction."""

    channel: int | str | None = _declare_setting(
        None, "--channel", "N|NAME",
        "The junction stain's channel, counted from 1. Needed only where several hold signal.",
        hint="number or name", remembered=True,
    )  # fmt: skip
    # Normalised to a string such as "2, 3", the form that dialogs and `run.json` use.
    measure_channel: int | str | Sequence[int | str] | None = _declare_setting(
        None, "--measure-channel", "N|NAME",
        "Another channel to measure along the traced borders. Repeat it, or give a list such as 2,3.",
        hint="such as 2,3", repeatable=True,
    )  # fmt: skip
    nuclei_channel: int | str | None = _declare_setting(
        None, "--nuclei-channel", "N|NAME",
        "The channel in which to count each cell's nuclei.",
        hint="number or name",
    )  # fmt: skip
    labels: str | Path | None = _declare_setting(  # noqa: RUF009
        None, "--labels", "FILE",
        "A mask of cells or borders to measure instead of the tracing, or a directory with one per image.",
        rare=True,
    )  # fmt: skip
    centre: str | Sequence[float] | None = _declare_setting(
        None, "--centre", "X,Y",
        "A flatmount's centre in pixels, instead of the detected optic nerve head. "
        "With `none`, flatmount detection is off.",
        hint="x,y", rare=True,
    )  # fmt: skip
    ring_width: float | None = _declare_setting(
        None, "--ring-width", "UM",
        "The width in µm of the rings around the centre. By default, about a fifth of the radius.",
        hint="microns", rare=True, remembered=True,
    )  # fmt: skip
    zones: str | Path | None = _declare_setting(  # noqa: RUF009
        None, "--zones", "ROISET",
        "ImageJ ROIs to measure as zones instead of rings, or a directory with a set per image.",
        rare=True,
    )  # fmt: skip
    empty_space: str = _declare_setting(
        "auto", "--empty-space", "auto|loss|background",
        "What empty space at the edge of the image counts as. With `auto`, it is background outside "
        "the specimen's convex outline, and loss inside it.",
        choices=("auto", "loss", "background"), rare=True,
    )  # fmt: skip
    axes: str | None = _declare_setting(
        None, "--axes", "LETTERS",
        "The file's axes in storage order, such as ZCYX or TYX, instead of its metadata.",
        hint="such as ZCYX", rare=True,
    )  # fmt: skip
    pixel_size_um: float | None = _declare_setting(
        None,
        "--pixel-size",
        "UM",
        "Pixel width in µm, instead of the file's calibration.",
        hint="microns",
        rare=True,
    )
    cell_diameter_px: float | None = _declare_setting(
        None,
        "--cell-diameter",
        "PX",
        "Typical cell width in pixels, instead of the estimate.",
        hint="pixels",
    )
    projection: str = _declare_setting(
        "surface",
        "--projection",
        "METHOD",
        f"The Z-projection method: {', '.join(PROJECTIONS)}.",
        choices=PROJECTIONS,
        remembered=True,
    )
    slices: str | None = _declare_setting(
        None,
        "--slices",
        "FIRST-LAST",
        "The slices to project, counted from 1. By default, all.",
        hint="such as 3-9",
        rare=True,
    )
    break_threshold: float = _declare_setting(
        0.25, "--break-threshold", "FRACTION",
        "A border is unstained below this fraction of its neighbours' contrast.",
    )  # fmt: skip
    tracking: str = _declare_setting(
        "on", "--tracking", "on|off",
        "With `off`, the time points of a movie are analysed as unrelated images, and not tracked.",
        choices=("on", "off"), rare=True,
    )  # fmt: skip
    model: str | Path | None = _declare_setting(  # noqa: RUF009
        None,
        "--model",
        "FILE",
        "A model.onnx from `train`, instead of the shipped model.",
        rare=True,
        remembered=True,
    )
    device: str = _declare_setting(
        "auto",
        "--device",
        "|".join(DEVICES),
        "Where the network runs. `auto` uses CUDA if it works.",
        choices=DEVICES,
        rare=True,
    )

    def __post_init__(self) -> None:
        channels = self.measure_channel
        if isinstance(channels, Iterable) and not isinstance(channels, str):
            channels = ",".join(map(str, channels))
        parts = [] if channels is None else [part.strip() for part in str(channels).split(",")]
        object.__setattr__(self, "measure_channel", ", ".join(sorted(set(parts) - {""})) or None)
        object.__setattr__(self, "centre", _normalize_centre(self.centre))
        for setting in fields(self):
            name, choices = setting.name, setting.metadata.get("choices")
            if choices and getattr(self, name) not in choices:
                raise InputError(
                    f"Unknown {name} {getattr(self, name)!r}; expected one of {', '.join(choices)}."
                )
        for name, value, (low, high) in (
            ("pixel size", self.pixel_size_um, (1e-4, 1e3)),
            ("cell diameter", self.cell_diameter_px, _CELL_DIAMETER_RANGE_PX),
            ("ring width", self.ring_width, (1, 1e6)),
            ("break threshold", self.break_threshold, (0.05, 0.6)),
        ):
            if value is not None and not (math.isfinite(value) and low <= value <= high):
                raise InputError(
                    f"The {name} is {value:g}; expected a value from {low:g} to {high:g}."
                )
        if self.axes is not None and not _is_valid_axes(self.axes):
            raise InputError(
                f"Invalid axes {self.axes!r}. Give Y, then X, and any of Z (slices), C (channels), "
                "T (time), P (positions) and S (colours), once each, slowest first, as in ZCYX."
            )

    @property
    def measured_channels(self) -> list[str]:
        return str(self.measure_channel).split(", ") if self.measure_channel else []

    @property
    def is_plain_field(self) -> bool:
        """Whether flatmount detection is turned off."""
        return self.centre == _NO_CENTRE

    @property
    def centre_xy(self) -> tuple[float, ...] | None:
        is_given = self.centre and not self.is_plain_field
        return tuple(map(float, str(self.centre).split(","))) if is_given else None

    def to_json(self) -> dict[str, Any]:
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return {name: str(v) if isinstance(v, Path) else v for name, v in values.items()}

    def restore_fields(self, names: Iterable[str], stored: Mapping[str, Any]) -> "Settings":
        """Return a copy with the fields in `names` taken from `stored`, an earlier result's settings."""
        return replace(self, **{name: stored[name] for name in names if name in stored})

    def describe_changes(self, stored: Mapping[str, Any]) -> str:
        """Describe the differences from `stored`, an earlier result's settings, or return "".

        `device` is ignored, and so is `channel`, since a number and a name may select the same one.
        """
        changes = []
        for setting in fields(self):
            values = stored.get(setting.name, setting.default), getattr(self, setting.name)
            old, new = (
                "not set" if v is None else f"{v:g}" if is_numeric_setting(setting) else str(v)
                for v in values
            )
            if old != new and setting.name not in ("device", "channel"):
                changes.append(f"{setting.metadata['flag']} was {old} and is now {new}")
        return "; ".join(changes)

    def get_slice_range(self, slice_count: int) -> range:
        """Return the 0-based indices of the selected slices in a stack of `slice_count`."""
        if self.slices is None:
            return range(slice_count)
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", str(self.slices))
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= slice_count:
            raise InputError(
                f"Invalid slices {self.slices!r}; expected a range within 1-{slice_count}."
            )
        return range(first - 1, last)


def _normalize_centre(centre: Any) -> str | None:
    """Return `centre` as a string such as "120,80", the form that dialogs and `run.json` use."""
    if centre is None or not str(centre).strip():
        return None
    if str(centre).strip().lower() == _NO_CENTRE:
        return _NO_CENTRE
    with suppress(TypeError, ValueError):
        x, y = map(float, centre.split(",") if isinstance(centre, str) else centre)
        if abs(x) < _MAX_CENTRE_COORDINATE_PX and abs(y) < _MAX_CENTRE_COORDINATE_PX:
            return f"{x:.10g},{y:.10g}"
    raise InputError(f"Invalid centre {centre!r}. Give X,Y in pixels, as in 2400,2450, or none.")


def _is_valid_axes(text: str) -> bool:
    letters = re.sub(r"(?<=[A-Z])[1-9]\d{0,8}", "", str(text).upper())  # drop the axis lengths
    match = re.fullmatch("[ZCTPS]*Y[ZCTPS]*X[ZCTPS]*", letters)
    return bool(match) and len(set(letters)) == len(letters)


def document_settings(function: _Function) -> _Function:
    """List the settings in the signature and docstring of a function that ends in `**settings`."""
    signature = inspect.signature(function)
    parameters = [*signature.parameters.values()][:-1]
    parameters += inspect.signature(Settings).parameters.values()
    function.__dict__["__signature__"] = signature.replace(parameters=parameters)
    entries = [f"{setting.name}\n    {setting.metadata['help']}" for setting in fields(Settings)]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", *entries])
    return function
