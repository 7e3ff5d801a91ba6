"""The request and reply files that the macros exchange with the server. See `client.ijm`."""

import base64
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.server.dialog import SETTINGS, parse_setting, replace_flags_with_labels
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.io.atomic import write_text
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.settings import Settings

_HIDDEN_KINDS = {
    "borders and junctions": {"cell"},
    "borders": {"cell", "junction", "nucleus"},
    "cells": {"edge", "inferred", "junction"},
    "breaks": {"cell", "edge", "junction", "nucleus"},
    "everything": set(),
    "nothing": set(COLOURS),
}
VIEWS = {
    view: tuple(kind for kind in COLOURS if kind not in hidden)
    for view, hidden in _HIDDEN_KINDS.items()
}
COLOUR_BY = (
    "grade", "cells.area_px2", "cells.elongation", "cells.neighbours", "cells.solidity", "cells.coverage",
    "edges.intensity", "edges.tortuosity", "edges.width_px", "edges.coverage", "cells.orientation_deg",
    "cells.nucleus_count",
)  # fmt: skip
TABLES = {
    "cell_table": "cells", "edge_table": "edges", "junction_table": "junctions",
    "break_table": "breaks", "lesion_table": "lesions", "nucleus_table": "nuclei",
    "zone_table": "zones",
}  # fmt: skip
CORRECTIONS = ("exclude", "add-border", "delete-border", "add-break", "reject-break")
UNDO, UNDO_LINK = "undo", "undo-link"
LINK_CORRECTIONS = {
    "link": "a line from a cell in the previous frame to the same cell in this one",
    "divide": "a line from a cell in the previous frame to a second daughter in this one",
    "unlink": "a point in a cell that starts a new track",
}
EDIT_CHOICES = (*CORRECTIONS, *LINK_CORRECTIONS, UNDO, UNDO_LINK)
REQUEST_FILE = "request.txt"


class MissingInput(InputError):
    """The macro must repeat the request with `name`: the "image", all "channels" or the "overlay"."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "The image's file or its saved settings have changed. Choose Run TJ Skeleton again."
        )
        self.name = name


def encode_text(text: str) -> str:
    """Return the UTF-16 code units of `text`, each after a colon. Empty text gives one colon."""
    code_units = np.frombuffer(text.encode("utf-16-be", "surrogatepass"), ">u2")
    return ":" + ":".join(map(str, code_units.tolist()))


def decode_text(codes: str) -> str:
    data = b"".join(int(code).to_bytes(2) for code in codes.split(":") if code)
    return data.decode("utf-16-be", "replace")


@dataclass(frozen=True)
class Request:
    directory: Path
    values: dict[str, str]
    shapes: list[DrawnShape]
    memo: dict[str, Any]  # stored with the frame by the last reply, so it outlives the server

    @staticmethod
    def from_directory(directory: Path) -> "Request":
        """Parse the whitespace-separated key=value fields. The last value of a key applies."""
        values, shapes, memo = {}, [], {}
        for item in (directory / REQUEST_FILE).read_text().split():
            key, _, value = item.partition("=")
            if key == "shape":
                roi_type, name, coordinates = value.split(";")
                xy = np.array(coordinates.split(","), float).reshape(-1, 2)
                shapes.append(DrawnShape.from_imagej(decode_text(name), int(roi_type), [xy]))
            elif key == "memo":
                memo = json.loads(base64.b64decode(value) or "{}")
            else:
                values[key] = decode_text(value)
        return Request(directory, values, shapes, memo)

    def get_text(self, key: str) -> str | None:
        """Return None if the field is blank, "auto" or "all"."""
        value = self.values.get(key, "").strip()
        return None if value.lower() in ("", "auto", "all") else value

    def get_choice(self, key: str, choices: Collection[str]) -> str:
        """Return the first of `choices` if the field is blank."""
        value = self.values.get(key, "").strip() or next(iter(choices))
        if value not in choices:
            raise InputError(f"There is no {key} {value!r}. Choose {', '.join(choices)}.")
        return value

    def get_path(self, key: str) -> Path | None:
        return Path(text) if (text := self.values.get(key, "").strip()) else None

    def is_set(self, key: str) -> bool:
        return self.values.get(key) == "1"

    @property
    def output_directory(self) -> Path | None:
        return self.get_path("folder")

    @property
    def frame_number(self) -> int:
        return int(self.values["frame"])

    @property
    def gesture_number(self) -> int:
        """The sequence number of the gesture that this request follows, or 0."""
        return int(self.values.get("gesture", 0))

    @property
    def settings(self) -> Settings:
        texts = ((setting, self.get_text(setting.name)) for setting in SETTINGS)
        return Settings(**{s.name: parse_setting(s, text) for s, text in texts if text})

    @property
    def blank_settings(self) -> list[str]:
        """The settings to inherit from the saved result. The device is never inherited."""
        names = (setting.name for setting in SETTINGS if setting.name != "device")
        return [name for name in names if not self.values.get(name, "").strip()]


@dataclass
class Reply:
    """Each line is a keyword that the macros know, followed by its fields."""

    lines: list[str] = field(default_factory=list)
    headline: str = ""  # the border loss and verdict of the row in this reply

    def add_line(self, keyword: str, *fields: object) -> None:
        """`fields` are numbers, or ASCII words."""
        self.lines.append(" ".join(map(str, (keyword, *fields))))

    def add_text(self, keyword: str, text: str) -> None:
        self.add_line(keyword, encode_text(text))

    def add_status(self, text: str) -> None:
        """Show `text` and `headline` in the status bar."""
        self.add_text("status", f"{text} {self.headline}".strip())

    def add_notice(self, image_name: str, text: str) -> None:
        self.add_text("notice", f"{image_name}: {replace_flags_with_labels(text)}")

    def add_row(self, table: str, row: Mapping[str, Any], keyword: str = "row") -> None:
        """An "image-row" is associated with the frame, and a "replace-row" replaces that row."""
        self.add_text(keyword, table)
        for column, value in row.items():
            if isinstance(value, str):
                self.add_text(f"text {column}", value)
            else:
                is_missing = value is None or math.isnan(value)
                self.add_line("number", column, "NaN" if is_missing else float(value))

    def set_memo(self, memo: Mapping[str, Any]) -> None:
        self.add_line("memo", base64.b64encode(json.dumps(memo).encode()).decode())

    def write_file(self, directory: Path) -> None:
        if self.headline and not any(line.startswith("status ") for line in self.lines):
            self.add_text("status", self.headline)
        write_text(directory / "reply.txt", "\n".join(["ok", *self.lines]) + "\n")
