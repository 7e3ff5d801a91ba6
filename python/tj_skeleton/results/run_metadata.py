"""Reading `run.json`, whose presence marks a finished result."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from tj_skeleton.errors import InputError
from tj_skeleton.io.source_metadata import make_natural_sort_key
from tj_skeleton.measures.columns import POOLED_COLUMNS, get_column_names
from tj_skeleton.measures.pooling import ImageRatios, Ratio

RUN_FILE = "run.json"
RUN_FORMAT = 2
RATIOS_KEY = "numerator_and_denominator"
LENGTHS_BY_THRESHOLD_KEY = "break_and_graded_length_px_by_threshold"
ZONES_KEY = "zones"  # by zone name, each with its `summary` and `RATIOS_KEY`
CHECKSUMS_KEY = "file_crc32"  # by file name; absent in results up to version 0.3.1
_FORMAT_1_FILES = (
    "cells.csv", "edges.csv", "junctions.csv", "breaks.csv", "skeleton.tif", "cells.tif",
    "overlay.tif", "rois.zip", "preview.png", "run.json",
)  # fmt: skip
_MAX_LISTED_NAMES = 20
_REQUIRED_KEYS = {"version", "model_sha256", "channel", "slices", "notices"}
_REQUIRED_SECTIONS = {
    "source": {"path", "field", "sha256"},
    "settings": {"projection", "slices", "break_threshold", "cell_diameter_px"},
    "summary": {"image", "cell_count", "edge_count", "break_fraction"},
    LENGTHS_BY_THRESHOLD_KEY: set(),
    RATIOS_KEY: set(),
}


def read_run_metadata(directory: Path) -> dict[str, Any] | None:
    """Return the `run.json` of the result in `directory`, or None if it is absent or damaged.

    An older format is converted to the current one, with None for the measures that it lacks.
    Raises `InputError` for a newer format.
    """
    try:
        metadata: dict[str, Any] = json.loads((directory / RUN_FILE).read_bytes())
        if metadata["format"] > RUN_FORMAT and "summary" in metadata:
            raise InputError(f"{directory} was written by a newer TJ Skeleton. Upgrade this one.")
        if metadata["format"] == 1:
            metadata[RATIOS_KEY] = _reconstruct_ratios(metadata["summary"])
        metadata.setdefault("files", _FORMAT_1_FILES)
        is_complete = all(
            isinstance(metadata[section], dict) and metadata[section].keys() >= keys
            for section, keys in _REQUIRED_SECTIONS.items()
        )
        if not (is_complete and metadata.keys() >= _REQUIRED_KEYS):
            return None
        return metadata | {
            "summary": dict.fromkeys(get_column_names("summary")) | metadata["summary"]
        }
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError):
        return None


def _reconstruct_ratios(summary: Mapping[str, Any]) -> dict[str, Ratio]:
    """Reconstruct the denominators of a format 1 `summary`, which stores only quotients.

    Those of lengths and areas are exact. The others are approximated by the closest stored count or
    length, such as the cell count for the sum of `frame_weight`.
    """

    def get_value(name: str) -> float:
        return summary.get(name) or 0.0

    border_length, graded_length = get_value("border_length_px"), get_value("graded_length_px")
    ungraded_area = get_value("unseen_area_px2")
    denominators = {
        "break_fraction breaks border_to_cytoplasm border_intensity": graded_length,
        "border_width": graded_length - get_value("break_length_px"),
        "ungraded_fraction": get_value("analysed_area_px2"),
        "cell_free_fraction": get_value("analysed_area_px2") - ungraded_area,
        "network_density junction_density": get_value("tissue_area_px2"),
        "tortuosity": border_length / (get_value("tortuosity") or 1),
        "broken_edge_fraction": get_value("edge_count") * graded_length / (border_length or 1),
        "unstained_junction_fraction degree_3_fraction degree_4_fraction "
        "degree_5_plus_fraction": get_value("junction_count"),
        "suspect_cell_fraction intact_cell_fraction six_sided_fraction mean_cell_area cell_area_cv "
        "mean_elongation mean_solidity mean_shape_index mean_polygonality": get_value("cell_count"),
    }
    values = {column.stem: summary.get(column.names[0]) for column in POOLED_COLUMNS}
    return {
        stem: Ratio.from_terms(
            math.nan if (value := values[stem]) is None else value * denominator, denominator
        )
        for stems, denominator in denominators.items()
        for stem in stems.split()
    }


def get_stored_ratios(metadata: dict[str, Any]) -> ImageRatios:
    """Return a stored result's numerators and denominators, for pooling."""
    by_stem = {stem: Ratio(*pair) for stem, pair in metadata[RATIOS_KEY].items()}
    return ImageRatios(by_stem, metadata["summary"]["pixel_size_um"])


def read_all_run_metadata(directory: Path) -> dict[str, dict[str, Any]]:
    return dict(iterate_run_metadata(directory))


def iterate_run_metadata(directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and `run.json` of each finished, unarchived result, in natural order."""
    children = (
        sorted(directory.iterdir(), key=lambda child: make_natural_sort_key(child.name))
        if directory.is_dir()
        else []
    )
    for child in children:
        if not child.name.startswith(".") and (metadata := read_run_metadata(child)):
            yield child.name, metadata


def is_input_missing(metadata: dict[str, Any]) -> bool:
    """Return whether the result has an input path that no longer exists."""
    path = metadata["source"]["path"]
    return bool(path) and not os.path.exists(path)  # noqa: PTH110 (Path.exists can raise)


def list_pooling_warnings(runs: Mapping[str, dict[str, Any]]) -> list[str]:
    """Return warnings that name the results with missing or identical input files."""
    by_content = defaultdict(list)
    for name, metadata in runs.items():
        if (source := metadata["source"])["sha256"]:
            by_content[source["sha256"], source["field"], metadata["channel"]].append(name)
    missing = [name for name, metadata in runs.items() if is_input_missing(metadata)]
    duplicates = [" = ".join(names) for names in by_content.values() if len(names) > 1]
    warnings = {
        "Still counted, though their input files have been moved or deleted": missing,
        "Counted more than once, as their input files are identical": duplicates,
    }
    return [
        f"{text}: {', '.join(names[:_MAX_LISTED_NAMES])}"
        + (f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else "")
        for text, names in warnings.items()
        if names
    ]


def reject_ambiguous_replacements(
    runs: Mapping[str, dict[str, Any]], listed_names: Collection[str]
) -> None:
    """Raise `InputError` if a listed result's input is missing and an unlisted one has its file name.

    The unlisted file could be either the image's replacement or an image of another animal.
    """

    def get_file_key(name: str) -> tuple[str, str]:
        source = runs[name]["source"]
        return PureWindowsPath(source["path"] or "").name, source["field"]

    missing = {get_file_key(name): name for name in listed_names if is_input_missing(runs[name])}
    for name in runs.keys() - set(listed_names):
        if (old := missing.get(get_file_key(name))) and not is_input_missing(runs[name]):
            raise InputError(
                f"The sheet lists {old}, whose file is gone, but not {name}, which has the same file "
                f"name. If that replaces it, list {name} instead. If not, list both, or analyse "
                f"{old}'s file again where it now is."
            )
