"""The manifest of a results directory, and the lock that guards it.

`.tj-skeleton/manifest.json` records the source image of each result name, and the checksums of the
generated files that belong to no single result, such as `summary.csv` and the report.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import move_path, replace_atomically, translate_write_errors, write_text
from tj_skeleton.io.locks import acquire_lock
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files
from tj_skeleton.results.migration import LEGACY_MANIFEST_FILES, back_up_format_1_files
from tj_skeleton.results.naming import assign_unique_names

# Text, bytes, a function that writes to the path that it is given, or None to delete the file.
FileContent = str | bytes | Callable[[Path], object] | None

ARCHIVE_DIRECTORY = "superseded"
STATE_DIRECTORY = ".tj-skeleton"
_MANIFEST_FILE = "manifest.json"
_MANIFEST_FORMAT = 1


@dataclass
class Manifest:
    """Keys are POSIX paths relative to `directory`."""

    directory: Path
    sources: dict[str, SourceMetadata]
    file_checksums: dict[str, list[str]]

    def write_json(self) -> None:
        content = {
            "format": _MANIFEST_FORMAT,
            "results": {name: source.to_json() for name, source in self.sources.items()},
            "files": self.file_checksums,
        }
        path = self.directory / STATE_DIRECTORY / _MANIFEST_FILE
        write_text(path, json.dumps(content, indent=1) + "\n")

    def is_generated(self, name: str) -> bool:
        """Return whether the file `name` exists and is unmodified since it was generated."""
        path = self.directory / name
        return path.is_file() and hash_files(path) in self.file_checksums.get(name, ())

    def require_replaceable(self, names: Iterable[str]) -> None:
        """Raise `InputError` if writing one of the files `names` would overwrite the user's data."""
        for name in names:
            if (self.directory / name).exists() and not self.is_generated(name):
                raise InputError(
                    f"{self.directory / name} was not written by TJ Skeleton, or has been changed "
                    "since, so it will not be replaced. Rename or move it, and run this again."
                )


def is_archived(name: str) -> bool:
    return name.startswith(f"{ARCHIVE_DIRECTORY}/")


def choose_archive_names(directory: Path, names: Sequence[str]) -> list[str]:
    used_names = [
        child.name.removesuffix(".edits.json")
        for child in (directory / ARCHIVE_DIRECTORY).glob("*")
    ]
    sources = assign_unique_names([SourceMetadata(name=name) for name in names], used_names)
    return [f"{ARCHIVE_DIRECTORY}/{source.name}" for source in sources]


def archive_directory(result_directory: Path, suffix: str) -> str:
    """Archive a result without its edits or a manifest entry, and return its new name."""
    directory = result_directory.parent
    [name] = choose_archive_names(directory, [f"{result_directory.name}-{suffix}"])
    (directory / ARCHIVE_DIRECTORY).mkdir(exist_ok=True)
    move_path(result_directory, directory / name)
    return name


def lock_directory(directory: Path) -> AbstractContextManager[None]:
    """Wait for exclusive write access to a results directory. The lock is reentrant."""
    return acquire_lock(directory / STATE_DIRECTORY / "lock")


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest, or the files that version 0.3 had in its place. Writes nothing."""
    state_directory = directory / STATE_DIRECTORY
    path = state_directory / _MANIFEST_FILE
    try:
        if path.exists():
            content = json.loads(path.read_bytes())
            if content["format"] > _MANIFEST_FORMAT:
                raise InputError(
                    f"{directory} was written by a newer TJ Skeleton. Upgrade this one."
                )
        else:
            content = {}
            for key, filename in LEGACY_MANIFEST_FILES.items():
                path = state_directory / filename
                content[key] = json.loads(path.read_bytes()) if path.exists() else {}
        sources = {
            name: SourceMetadata.from_json(name, source)
            for name, source in content["results"].items()
        }
        return Manifest(directory, sources, dict(content["files"]))
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Restore or delete that file.") from error


@contextmanager
def open_manifest(directory: Path) -> Iterator[Manifest]:
    """Lock `directory` and yield its manifest, first migrating a directory that has none."""
    with lock_directory(directory), translate_write_errors(directory):
        manifest, state_directory = read_manifest(directory), directory / STATE_DIRECTORY
        if not (state_directory / _MANIFEST_FILE).exists():
            backup_directory = directory / ARCHIVE_DIRECTORY / "version-0.2"
            for name in back_up_format_1_files(
                directory, backup_directory, manifest.file_checksums.keys()
            ):
                manifest.file_checksums[name] = [hash_files(directory / name)]
            manifest.write_json()
            for filename in LEGACY_MANIFEST_FILES.values():
                (state_directory / filename).unlink(missing_ok=True)
        yield manifest


def write_managed_files(directory: Path, files: Mapping[str, FileContent]) -> None:
    """Write or delete `files`, whose keys are paths relative to the results `directory`.

    Only unmodified generated files are replaced or deleted. If any other file would be overwritten,
    `InputError` is raised and nothing is written.
    """
    with open_manifest(directory) as manifest:
        contents = {name: content for name, content in files.items() if content is not None}
        manifest.require_replaceable(contents)
        obsolete = list(filter(manifest.is_generated, files.keys() - contents.keys()))
        with ExitStack() as stack:
            for name, content in contents.items():
                temporary_path = stack.enter_context(replace_atomically(directory / name))
                if callable(content):
                    content(temporary_path)
                elif isinstance(content, bytes):
                    temporary_path.write_bytes(content)
                else:
                    write_text(temporary_path, content)
                # The old checksum stays valid, in case of a crash before the file is replaced.
                paths = filter(Path.exists, (temporary_path, directory / name))
                manifest.file_checksums[name] = sorted(set(map(hash_files, paths)))
            manifest.write_json()
        for name in obsolete:
            (directory / name).unlink()
