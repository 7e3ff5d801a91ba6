"""A Python stand-in for the macros, which sends the same files to a `RequestHandler`."""

import base64
import itertools
import json
from uuid import uuid4

import numpy as np
import tifffile

from tj_skeleton.fiji.server.handlers import RequestHandler
from tj_skeleton.fiji.server.protocol import decode_text, encode_text
from tj_skeleton.io.resources import __version__
from tj_skeleton.output.roi_format import decode_roi, read_overlay, write_overlay

POLYGON, POLYLINE, POINT = 2, 6, 10  # ImageJ's selection types


def write_request(directory, values, raw_fields=""):
    directory.mkdir(parents=True, exist_ok=True)
    fields = [f"{key}={encode_text(str(value))}" for key, value in values.items()]
    (directory / "request.txt").write_text(" ".join([*fields, raw_fields]))


class FakeImageJ:
    def __init__(self, runtime_directory, output_directory):
        self.runtime_directory, self.output_directory = runtime_directory, output_directory
        self.sequence_numbers = itertools.count(1)
        runtime_directory.mkdir(0o700)
        self.handler = RequestHandler(runtime_directory)


class FakeWindow:
    """A window on the YX or TYX TIFF at `path`. Its overlay is exported only when that is required."""

    def __init__(self, imagej, path):
        self.imagej, self.path, self.pixels = imagej, path, tifffile.imread(path)
        self.id, self.frame = uuid4().hex, 1
        self.overlay, self.token, self.memos, self.row = [], "", {}, {}

    @property
    def finding(self):
        return json.loads(base64.b64decode(self.memos[self.frame]))["finding"]

    def journal_gesture(self, edit, roi_type=None, points=(), **values):
        """Add a gesture to the journal without contacting the server, and return its number."""
        number = next(self.imagej.sequence_numbers)
        shape = f"shape={roi_type};:;{','.join(map(str, np.ravel(points)))}" if roi_type else ""
        directory = self._write_request("correct", {"edit": edit} | values, shape)
        directory.rename(self.imagej.runtime_directory / f"journal/{number}_{directory.name}")
        return number

    def correct(self, *gesture):
        return self.send_request("show", gesture=self.journal_gesture(*gesture))

    def review(self, step):
        gesture = self.journal_gesture(step) if step in ("accept", "reject") else 0
        return self.send_request("review", step=step, gesture=gesture)

    def send_request(self, command, **values):
        """Show the reply, and return its lines by keyword together with the summary row."""
        version = f"{self.token}-{len(self.overlay)}"
        directory = self._write_request(command, values | {"overlay_version": version})
        if values.get("overlay_exported"):
            write_overlay(directory / "overlay.tif", self.overlay)
        self.imagej.handler.handle_request(directory.name)
        lines = [line.split(" ") for line in (directory / "reply.txt").read_text().splitlines()]
        reply = {keyword: fields for keyword, *fields in lines}
        if reply.get("missing") == ["overlay"]:
            return self.send_request(command, **values, overlay_exported=1)
        assert "error" not in reply, decode_text(reply["error"][0])
        if "overlay" in reply:
            method, _, self.token = reply["overlay"]
            if method == "replace":
                self.overlay = []
            else:
                for line in (directory / "removed.txt").read_text().splitlines():
                    index, name = line.split()
                    assert decode_roi(self.overlay.pop(int(index)))[0] == name
            self.overlay += read_overlay(directory / "added.tif")
            [self.memos[self.frame]] = reply["memo"]
        if reply.keys() & {"image-row", "replace-row"}:
            self.row = {fields[1]: float(fields[2]) for fields in lines if fields[0] == "number"}
        return reply | self.row

    def _write_request(self, command, values, raw_fields=""):
        directory = self.imagej.runtime_directory / uuid4().hex
        context = {
            "command": command, "version": __version__, "id": self.id, "frame": self.frame,
            "snapshot": self._require_snapshot(), "folder": self.imagej.output_directory, "save": 1,
        }  # fmt: skip
        memo = self.memos.get(self.frame, "")
        write_request(directory, context | values, f"memo={memo} {raw_fields}")
        return directory

    def _require_snapshot(self):
        directory = self.imagej.runtime_directory / f"snapshots/{self.id}_{self.frame}"
        if not directory.exists():
            frames = self.pixels.reshape(-1, *self.pixels.shape[-2:])
            description = {
                "title": self.path.name, "directory": self.path.parent, "file": self.path.name,
                "changed": 0, "unit": "um", "pixel_width": 0.5, "pixel_height": 0.5, "channels": 1,
                "slices": 1, "frames": len(frames), "frame": self.frame, "content": "all",
                "frame_interval": 0, "time_unit": "sec",
            }  # fmt: skip
            write_request(directory, description)
            tifffile.imwrite(directory / "stack.tif", frames[self.frame - 1])
        return directory.name
