"""Result identity: a result and its edits follow their image, and a name follows its path.

Nothing here writes to the results directory.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.image_files import get_image_stem, open_image_sources
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files_cached, hash_pixels
from tj_skeleton.results.manifest import is_archived
from tj_skeleton.results.migration import compare_with_overlay, match_format_1_results
from tj_skeleton.tracing.edits import get_edits_path

_Candidate = tuple[tuple[int, ...], int, str]  # priority, input index, result name


@dataclass(frozen=True)
class Matches:
    """Inputs are identified by index, and results by name."""

    results: dict[int, str]  # the stored result of each input's image
    unconfirmed: set[int]  # inputs that were matched without a comparison of their pixels
    outdated: dict[str, Path]  # results whose file now has a different image, and that file
    names: dict[int, str]  # the existing name that an input keeps or takes over


def match_results(
    directory: Path,
    stored: Mapping[str, SourceMetadata],
    inputs: Sequence[SourceMetadata],
    *,
    whole_files: bool,
) -> Matches:
    """Match `inputs` to the results in `directory`, whose sources are `stored`.

    `whole_files` means that `inputs` includes every field of each of its files.
    """
    matcher = _Matcher(directory, stored, inputs)
    results = matcher.match_checksums()
    legacy = match_format_1_results(
        directory,
        _exclude_names(stored, results.values()),
        {index: source for index, source in enumerate(inputs) if index not in results},
    )
    results |= {index: name for index, (name, _) in legacy.items()}
    unconfirmed = {index for index, (_, is_confirmed) in legacy.items() if not is_confirmed}
    outdated = matcher.find_outdated(results, whole_files=whole_files)
    return Matches(results, unconfirmed, outdated, matcher.assign_names(results, outdated))


class _Matcher:
    def __init__(
        self,
        directory: Path,
        stored: Mapping[str, SourceMetadata],
        inputs: Sequence[SourceMetadata],
    ) -> None:
        self.directory, self.stored, self.inputs = directory, stored, inputs
        self.resolve, self.exists = cache(Path.resolve), cache(Path.exists)
        self.read_checksums = cache(_read_checksums)
        self.input_by_path = {self.resolve(new.path): new for new in inputs if new.path}
        self.index_by_field = {
            (self.resolve(new.path), new.label): index
            for index, new in enumerate(inputs)
            if new.path
        }

    def match_checksums(self) -> dict[int, str]:
        """Give each input a result of the same image, preferring the most similar path."""
        by_checksum, by_filename = defaultdict(list), defaultdict(list)
        for old in self.stored.values():
            if old.sha256:
                by_checksum[old.sha256, old.label].append(old)
            if old.path and old.pixels_sha256:
                by_filename[self.resolve(old.path).name, old.label].append(old)
        candidates: list[_Candidate] = []
        for index, new in enumerate(self.inputs):
            results = by_checksum[new.sha256 or "", new.label]
            if new.path and not any(self._is_same_path(old, new) for old in results):
                results = results + by_filename[self.resolve(new.path).name, new.label]
            for old in (old for old in results if self._is_match(old, new)):
                priority = (
                    self._is_same_path(old, new),
                    old.sha256 == new.sha256,
                    self._count_common_parts(old, new),
                    # After an interrupted move, the edits and the tables have separate entries.
                    get_edits_path(self.directory, old.name).exists(),
                    not is_archived(old.name),
                )
                candidates.append((priority, index, old.name))
        return _assign_greedily(candidates)

    def find_outdated(self, results: Mapping[int, str], *, whole_files: bool) -> dict[str, Path]:
        """Return the unmatched results whose file is among the inputs, but lacks their image."""
        moves = {self._infer_move(self.stored[name], self.inputs[i]) for i, name in results.items()}
        renames = [move for move in moves if move and not self.exists(move[0])]
        outdated = {}
        for old in _exclude_names(self.stored, results.values()):
            if not old.path or is_archived(old.name):
                continue
            old_path = self.resolve(old.path)
            renamed_paths = (
                after / old_path.relative_to(before)
                for before, after in renames
                if old_path.is_relative_to(before)
            )
            for path in filter(self.input_by_path.__contains__, (old_path, *renamed_paths)):
                is_compared = whole_files or (path, old.label) in self.index_by_field
                if is_compared or not self._has_image(path, old):
                    outdated[old.name] = path
        return outdated

    def assign_names(
        self, results: Mapping[int, str], outdated: Mapping[str, Path]
    ) -> dict[int, str]:
        """Give each existing name to the input whose path is closest to the name's recorded path.

        A moved file therefore keeps its name, unless another input has taken its former path.
        """
        pairs = [(i, name) for i, name in results.items() if self._can_keep_name(i, name)]
        # Directories may also have been swapped within a parent directory that was moved.
        by_subpath = defaultdict(list)
        vacated = dict(outdated)
        for index, name in results.items():
            old, new = self.stored[name], self.inputs[index]
            if old.path and new.path and not self._is_same_path(old, new):
                by_subpath[self.resolve(new.path).parts[-2:], new.label].append(index)
                if not is_archived(name):
                    vacated[name] = self.resolve(old.path)
        for name, path in vacated.items():
            label = self.stored[name].label
            if (path, label) in self.index_by_field:
                pairs.append((self.index_by_field[path, label], name))
            elif name not in outdated:
                pairs += [(index, name) for index in by_subpath[path.parts[-2:], label]]
        candidates: list[_Candidate] = []
        for index, name in pairs:
            common_parts = self._count_common_parts(self.stored[name], self.inputs[index])
            candidates.append(((common_parts, results.get(index) == name), index, name))
        return _assign_greedily(candidates)

    def _is_match(self, old: SourceMetadata, new: SourceMetadata) -> bool:
        """Return whether `new` has the image of `old`, and is not merely a copy of its file."""
        if not (old.path and new.path):
            # An array that is saved under two names gives two results.
            return (
                old.path == new.path
                and _is_numbered_name(old.name, new.name)
                and old.pixels_sha256 in (None, new.pixels_sha256)
            )
        if old.sha256 != new.sha256:
            # The file may have been saved again, as Fiji does to store an overlay or calibration.
            if self.exists(old.path) and self.resolve(old.path) not in self.input_by_path:
                return False
            pixels_sha256 = new.pixels_sha256 or self.read_checksums(new.path)[1].get(new.label)
            if pixels_sha256 != old.pixels_sha256:
                return False
        return self._is_same_path(old, new) or not self._has_image(self.resolve(old.path), old)

    def _has_image(self, path: Path, old: SourceMetadata) -> bool:
        """Return whether the file at the resolved `path` has the image of `old`, or may have it."""
        if not self.exists(path):
            return False
        new = self.input_by_path.get(path)
        if (new.sha256 if new else self.read_checksums(path)[0]) in (None, old.sha256):
            return True
        if old.pixels_sha256:
            return self.read_checksums(path)[1].get(old.label) == old.pixels_sha256
        is_same = compare_with_overlay(path, old.label, self.directory / old.name)
        return old.sha256 is None if is_same is None else is_same

    def _can_keep_name(self, index: int, name: str) -> bool:
        """A renamed file gets a new result name, since a sample sheet will list its new name."""
        old, new = self.stored[name], self.inputs[index]
        if not (old.path and new.path):
            return not new.path and _is_numbered_name(name, new.name)
        is_same_stem = get_image_stem(old.path) == get_image_stem(new.path)
        return is_same_stem and old.label == new.label and not is_archived(name)

    def _is_same_path(self, old: SourceMetadata, new: SourceMetadata) -> bool:
        return bool(old.path and new.path and self.resolve(old.path) == self.resolve(new.path))

    def _count_common_parts(self, old: SourceMetadata, new: SourceMetadata) -> int:
        """Return the number of trailing components that the two paths have in common."""
        if not (old.path and new.path):
            return 0
        first, second = (self.resolve(path).parts[::-1] for path in (old.path, new.path))
        return [*(a == b for a, b in zip(first, second, strict=False)), False].index(False)

    def _infer_move(self, old: SourceMetadata, new: SourceMetadata) -> tuple[Path, Path] | None:
        """Return the old and new path of the directory whose renaming would explain `new.path`."""
        count = self._count_common_parts(old, new)
        if not (count and old.path and new.path):
            return None
        before, after = self.resolve(old.path).parents, self.resolve(new.path).parents
        return (
            (before[count - 1], after[count - 1])
            if count <= len(min(before, after, key=len))
            else None
        )


def _assign_greedily(candidates: Iterable[_Candidate]) -> dict[int, str]:
    """Return a one-to-one assignment of names to inputs, in order of decreasing priority."""
    assignment: dict[int, str] = {}
    used_names = set()
    for _, index, name in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if index not in assignment and name not in used_names:
            assignment[index] = name
            used_names.add(name)
    return assignment


def _exclude_names(
    stored: Mapping[str, SourceMetadata], names: Iterable[str]
) -> list[SourceMetadata]:
    excluded = set(names)
    return [source for name, source in stored.items() if name not in excluded]


def _is_numbered_name(name: str, base_name: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(base_name)}(_\d+)?", name))


def _read_checksums(path: Path) -> tuple[str | None, dict[str, str]]:
    """Return the file's checksum and each field's pixel checksum by label, if it is readable."""
    try:
        with open_image_sources(path) as sources:
            fields = {s.label: hash_pixels(s) for s in sources if not s.error_message}
            return hash_files_cached(*(sources[0].files or [path])), fields
    except (InputError, OSError):  # damaged, or in a format that only ImageJ reads
        return None, {}
