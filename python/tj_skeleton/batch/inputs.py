"""Input discovery: expanding files, directories and glob patterns into image files."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import TEMPORARY_PREFIX
from tj_skeleton.io.image_files import READERS_BY_SUFFIX, get_image_stem, is_zarr
from tj_skeleton.io.label_suffixes import LABEL_IMAGE_SUFFIXES
from tj_skeleton.results.run_metadata import RUN_FILE, read_run_metadata
from tj_skeleton.results.tracks import TRACKS_FILE
from tj_skeleton.results.writer import MAP_PREFIX, REQUIRED_FILES, USER_COPY_PREFIX
from tj_skeleton.tracking.tracks import TRACKED_LABELS_FILE

# Microscope formats that need --imagej. Without it they are reported as failures.
_BIO_FORMATS_SUFFIXES = {
    ".oir", ".vsi", ".ims", ".dv", ".r3d", ".zvi", ".lei", ".lof", ".ics", ".sld", ".sldy", ".mvd2",
    ".svs", ".ndpi", ".scn", ".qptiff", ".mrxs", ".pic", ".obf", ".msr", ".poir", ".cxd", ".dcimg",
    ".flex", ".lim", ".sif", ".spe", ".ipl", ".liff",
}  # fmt: skip
_UNSUPPORTED_SUFFIXES = {
    ".gif", ".webp", ".jp2", ".jpx", ".j2k", ".jxl", ".jfif", ".heic", ".avif", ".psd", ".xcf", ".tga",
    ".pgm", ".ppm", ".pbm", ".dcm", ".nii", ".nrrd", ".mrc", ".fits", ".raw", ".dng", ".h5", ".hdf5",
    ".npy", ".npz", ".mat", ".avi", ".mp4", ".mov", ".nd", ".xlef", ".lifext", ".dm3", ".dm4",
    ".xlif", ".ids", ".ets", ".jxr", ".exr", ".img", ".nef", ".cr2", ".heif", ".pnm", ".ozx",
}  # fmt: skip
_IMAGE_SUFFIXES = READERS_BY_SUFFIX.keys() | _BIO_FORMATS_SUFFIXES | _UNSUPPORTED_SUFFIXES
_SYSTEM_DIRECTORIES = {
    "$recycle.bin", "recycler", "#recycle", "@recycle", "system volume information", "lost+found",
    "__macosx", "@eadir", "#snapshot",
}  # fmt: skip
_THUMBNAIL_PATTERN = re.compile(r"(?<![a-z])thumb(nail)?s?(?![a-z])|_thumb[\da-f]{8}-", re.I)
# File names written by Cellpose, ilastik and Tissue Analyzer.
_TOOL_OUTPUT_PATTERN = re.compile(
    r"(_cp_(masks|outlines|output|flows|cellprob)|_Probabilities|_Simple Segmentation"
    r"|_Object[ _](Predictions|Identities)"
    r"|^(handCorrection|cell_identity|bond_identity|tracked_cells_resized))$",
    re.I,
)
_MASK_PATTERN = re.compile(r"(^|[_ .-])masks?([_ .-]?\d+)?$|^masks?([_ .-]| of )", re.I)
# These suffixes mark a derived image only if the original is in the same directory.
_DERIVED_PATTERN = re.compile(
    r"[_ .-](labels?|seg|segmentation|segmented|outlines|flows|dP|binary|skeleton"
    r"|pred|predictions?|cellpose|stardist|overlay|preview)$",
    re.I,
)
_RESULT_REASON, _TOOL_OUTPUT_REASON = "earlier results", "another tool's masks or output"

_Candidate = tuple[Path, str]  # a path and its skip reason, which is empty for an input


def find_images(
    inputs: Iterable[str | Path], report_skipped: Callable[[str], None] = lambda _: None
) -> list[Path]:
    """Return the image files in `inputs`, without duplicates. Directories are searched recursively.

    `report_skipped` is called with one line per directory and reason, naming the skipped files.
    Raises `InputError` if a directory or pattern, or all of `inputs`, gives no image.
    """
    images: dict[Path, Path] = {}
    skipped: dict[Path, str] = {}
    for argument in inputs:
        is_pattern = not Path(argument).exists() and glob.has_magic(str(argument))
        candidates = list(
            _expand_pattern(str(argument)) if is_pattern else _expand_path(Path(argument))
        )
        for path, reason in candidates:
            if reason:
                skipped[path] = reason
            else:
                images.setdefault(path.resolve(), path)
        if all(reason for _, reason in candidates) and (is_pattern or Path(argument).is_dir()):
            raise InputError(
                f"No image was found in {argument}. {_describe_remedy(dict(candidates))}"
            )
    if not images:
        raise InputError(f"None of these files is an image to analyse. {_describe_remedy(skipped)}")
    for line in _describe_skipped(
        {path: reason for path, reason in skipped.items() if path.resolve() not in images}
    ):
        report_skipped(line)
    return list(images.values())


def _describe_remedy(skipped: dict[Path, str]) -> str:
    return " ".join(
        [*_describe_skipped(skipped)[:3], "Check the path, and give the original images."]
    )


def _describe_skipped(skipped: dict[Path, str]) -> list[str]:
    groups = defaultdict(list)
    for path, reason in skipped.items():
        # Report a result directory once, in place of each of its files.
        reported_path = path.parent if reason == _RESULT_REASON else path
        groups[reported_path.parent, reason].append(reported_path.name)
    return [
        f"Skipped in {directory}, as {reason}: {', '.join(dict.fromkeys(names))}."
        for (directory, reason), names in groups.items()
    ]


def _expand_path(path: Path) -> Iterator[_Candidate]:
    """Expand a literal path. Tool output is skipped even here, since a shell may have globbed it."""
    if path.is_dir() and not is_zarr(path):
        yield from _search_directory(path)
    elif _is_result_file(path):
        yield path, _RESULT_REASON
    else:
        is_tool_output = _TOOL_OUTPUT_PATTERN.search(path.stem) or path.name.endswith("_seg.npy")
        yield path, _TOOL_OUTPUT_REASON if is_tool_output else ""


def _expand_pattern(pattern: str) -> Iterator[_Candidate]:
    # Path.glob takes no absolute pattern.
    paths = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    stems, literal_parts = {get_image_stem(path) for path in paths}, Path(pattern).parts
    for path in paths:
        directories = [
            directory for directory in path.parents if directory.name not in literal_parts
        ]
        if not any(map(_is_image_container, directories)):
            reason = next(filter(None, map(_get_directory_skip_reason, directories)), "")
            if not reason:
                yield from _classify_entry(path, stems)
            elif path.suffix.lower() in _IMAGE_SUFFIXES:
                yield path, reason


def _search_directory(directory: Path) -> Iterator[_Candidate]:
    try:
        children = sorted(directory.iterdir())
        stems = {
            get_image_stem(child) for child in children if child.suffix.lower() in READERS_BY_SUFFIX
        }
        candidates = [entry for child in children for entry in _classify_entry(child, stems)]
    except OSError:
        candidates = [(directory, "unreadable")]
    yield from candidates


def _classify_entry(path: Path, sibling_stems: Collection[str]) -> Iterator[_Candidate]:
    """Yield the candidates at `path`. `sibling_stems` are the stems of the images beside it."""
    if path.is_dir() and not is_zarr(path):
        is_loop = path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())
        if is_loop or path.name.startswith(TEMPORARY_PREFIX) or _is_image_container(path):
            return
        if path.name.startswith("."):
            if any(file.suffix.lower() in _IMAGE_SUFFIXES for file in path.rglob("*")):
                yield path, "hidden"
        elif reason := _get_directory_skip_reason(path):
            yield path, reason
        elif path.name in sibling_stems and any(path.glob("handCorrection.*")):
            yield path, _TOOL_OUTPUT_REASON
        else:
            yield from _search_directory(path)
    elif path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith(
        ("._", TEMPORARY_PREFIX)
    ):
        yield path, _get_file_skip_reason(path, sibling_stems)


def _is_image_container(directory: Path) -> bool:
    return directory.name.lower().endswith((".oif.files", ".zarr"))


def _get_directory_skip_reason(directory: Path) -> str:
    name = directory.name.lower()
    if name in _SYSTEM_DIRECTORIES:
        return "system directories"
    if name == "metadata":  # Leica's exports store a logo and colour bars there
        return "a microscope's metadata"
    if name in ("mask", "masks"):
        return _TOOL_OUTPUT_REASON
    return "thumbnails" if _THUMBNAIL_PATTERN.fullmatch(name) else ""


def _get_file_skip_reason(path: Path, sibling_stems: Collection[str]) -> str:
    name = get_image_stem(path)
    derived_match = _DERIVED_PATTERN.search(name)
    is_derived = derived_match and name[: derived_match.start()] in sibling_stems
    reasons = {
        _RESULT_REASON: _is_result_file(path),
        "hidden": path.name.startswith("."),
        "labels": path.name.endswith(LABEL_IMAGE_SUFFIXES),
        _TOOL_OUTPUT_REASON: _TOOL_OUTPUT_PATTERN.search(name)
        or _MASK_PATTERN.search(name)
        or is_derived,
        "thumbnails": _THUMBNAIL_PATTERN.search(name),
        "formats that must first be saved as TIFF": path.suffix.lower() in _UNSUPPORTED_SUFFIXES,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def _is_result_file(path: Path) -> bool:
    if path.name.endswith(TRACKED_LABELS_FILE) and (path.parent / TRACKS_FILE).exists():
        return True
    if not (path.parent / RUN_FILE).exists():
        return False
    generated_files = (read_run_metadata(path.parent) or {}).get("files", ())
    return path.name in (*REQUIRED_FILES, *generated_files) or path.name.startswith(
        (MAP_PREFIX, USER_COPY_PREFIX)
    )
