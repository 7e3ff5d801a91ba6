"""The numbers of the images in a blind review. A number is never changed or reused."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import write_text
from tj_skeleton.io.spreadsheets import read_spreadsheet
from tj_skeleton.results.manifest import STATE_DIRECTORY, lock_directory
from tj_skeleton.study.design.model import Row

BLIND_KEY_FILENAME = "blind-key.csv"
BLIND_KEY_COLUMNS = ("number", "image", "review_id")
_STATE_FILENAME = "blind-review.json"
# The fields by which a result is recognised, most specific first. An image keeps its number if it is
# renamed or saved again, but another image that takes its name does not inherit the number.
_IDENTITY_FIELDS = (
    ("name", "file_checksum", "pixel_checksum"),
    ("file_checksum", "pixel_checksum"),
    ("name", "pixel_checksum"),
    ("name", "file_checksum"),
    ("pixel_checksum",),
    ("file_checksum",),
)


@dataclass(frozen=True)
class BlindReview:
    review_id: str  # printed on the page and in the key
    entries: list[Row]  # "number", "is_current", and the fields of `_IDENTITY_FIELDS`

    @property
    def numbers(self) -> dict[str, int]:
        """The number of each current result that has one, by result name."""
        return {entry["name"]: entry["number"] for entry in self.entries if entry["is_current"]}

    @property
    def key_rows(self) -> list[Row]:
        """A row for every number ever assigned, so that the key also decodes earlier pages."""
        return [
            {
                "number": entry["number"],
                "image": entry["name"] + ("" if entry["is_current"] else " (replaced or removed)"),
                "review_id": self.review_id,
            }
            for entry in self.entries
        ]


def assign_blind_numbers(
    results_directory: Path, runs: Mapping[str, Row], selected_names: Collection[str]
) -> BlindReview:
    """Give each of `selected_names` that has no number the next one, in random order, and store them.

    `runs` has the run metadata of all results in `results_directory`, by name.
    """
    identities = {name: _get_identity(name, run) for name, run in runs.items()}
    path = results_directory / STATE_DIRECTORY / _STATE_FILENAME
    with lock_directory(results_directory):
        review = _read_review(path) if path.exists() else _import_key(results_directory, identities)
        for entry in review.entries:
            entry["is_current"] = False
        for fields in _IDENTITY_FIELDS:
            for entry in review.entries:
                if not entry["is_current"] and any(entry[f] for f in fields if f != "name"):
                    matches = (
                        i for i in identities.values() if all(i[f] == entry[f] for f in fields)
                    )
                    if match := next(matches, None):
                        entry.update(identities.pop(match["name"]), is_current=True)
        new_names = [name for name in selected_names if name in identities]
        secrets.SystemRandom().shuffle(new_names)
        first_number = max((entry["number"] for entry in review.entries), default=0) + 1
        review.entries.extend(
            identities[name] | {"number": number, "is_current": True}
            for number, name in enumerate(new_names, first_number)
        )
        write_text(path, json.dumps(asdict(review), indent=1) + "\n")
    return review


def _get_identity(name: str, run: Row) -> Row:
    """A result without checksums, from a window in format 1, is identified by its name."""
    source = run["source"]
    return {
        "name": name,
        "file_checksum": f"{source['sha256'] or name}/{source['field']}",
        "pixel_checksum": source.get("pixels_sha256"),
    }


def _read_review(path: Path) -> BlindReview:
    try:
        return BlindReview(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Restore or delete that file.") from error


def _import_key(results_directory: Path, identities: Mapping[str, Row]) -> BlindReview:
    """Start a review with the numbers in an existing key, the only record that version 0.3 kept."""
    review_id, entries = f"R-{secrets.token_hex(4).upper()}", []
    if (key_path := results_directory / BLIND_KEY_FILENAME).exists():
        key = read_spreadsheet(key_path, BLIND_KEY_COLUMNS[:2])
        for number, row in zip(key.parse_numbers("number"), key.rows.values(), strict=True):
            unknown = {"name": row["image"], "file_checksum": None, "pixel_checksum": None}
            entries.append(identities.get(row["image"], unknown) | {"number": int(number)})
            review_id = row.get("review_id") or review_id
    return BlindReview(review_id, entries)
