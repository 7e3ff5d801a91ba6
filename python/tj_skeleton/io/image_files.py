"""Reader selection for an image file, and translation of reader exceptions into `InputError`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.axes import create_file_sources
from tj_skeleton.io.image_source import ImageSource

READERS_BY_SUFFIX = {
    ".tif": "tiff", ".tiff": "tiff", ".btf": "tiff", ".tf8": "tiff", ".tf2": "tiff",
    ".lsm": "tiff", ".stk": "tiff", ".ome": "tiff",
    ".png": "picture", ".jpg": "picture", ".jpeg": "picture", ".bmp": "picture",
    ".czi": "zeiss", ".lif": "leica", ".nd2": "nikon", ".oib": "olympus", ".oif": "olympus",
    ".zarr": "ome_zarr",
}  # fmt: skip
# Files are often renamed to another of these formats, so the signature overrides the suffix.
_READERS_BY_SIGNATURE = {
    b"II": "tiff", b"MM": "tiff", b"\x89P": "picture", b"\xff\xd8": "picture", b"BM": "picture",
}  # fmt: skip
_PACKAGES_BY_MODULE = {"PIL": "pillow"}


def get_image_stem(path: Path) -> str:
    """Return the file name without its format suffix, such as ".tif" or ".ome.tif"."""
    inner = Path(path.stem)
    return inner.stem if inner.suffix.lower() in (".ome", ".companion") else path.stem


def is_zarr(path: Path) -> bool:
    """Return whether `path` is a Zarr directory, which is a single input."""
    return path.suffix.lower() == ".zarr" and path.is_dir()


@contextmanager
def open_image_sources(
    path: Path, axes: str | None = None, *, stored_values: bool = False
) -> Iterator[list[ImageSource]]:
    """Yield every field of view in the file `path`, readable until the context exits.

    `axes`, such as "ZCYX", overrides the file's axis names. `stored_values` ignores a lookup table.
    Opening and reading raise `InputError` if the file is missing, unsupported or corrupt.
    """
    if not (path.is_file() or is_zarr(path)):
        raise InputError(f"There is no file {path}. Check the path.")
    with ExitStack() as exit_stack:
        with _translate_read_errors():
            module = import_module(f"tj_skeleton.io.formats.{_select_reader(path)}")
            openers = module.list_series(path, exit_stack)
            sources = create_file_sources(openers, axes, stored_values=stored_values)
            if not sources:
                raise OSError("it contains no image")
        yield [_wrap_read_errors(source) for source in sources]


def _wrap_read_errors(source: ImageSource) -> ImageSource:
    read_band = _translate_read_errors()(source.read_band) if source.read_band else None
    return replace(
        source, read_plane=_translate_read_errors()(source.read_plane), read_band=read_band
    )


def _select_reader(path: Path) -> str:
    reader = READERS_BY_SUFFIX.get(path.suffix.lower())
    if reader is None:
        raise InputError(
            f"{path.suffix or 'A name with no suffix'} is not one of {', '.join(READERS_BY_SUFFIX)}. "
            "For other microscope formats add --imagej FIJI_DIR, or save as TIFF from Fiji."
        )
    if is_zarr(path):
        return reader
    with path.open("rb") as file:
        detected = _READERS_BY_SIGNATURE.get(file.read(2))
    return detected if detected and reader in _READERS_BY_SIGNATURE.values() else reader


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    """Raise `InputError`, distinguishing a corrupt file from a missing reader, permission or feature."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        module = (error.name or "imagecodecs").partition(".")[0]
        raise InputError(
            f"The reader for this file is missing or broken ({_summarize_error(error)}). "
            f"Run: pip install --force-reinstall {_PACKAGES_BY_MODULE.get(module, module)}"
        ) from error
    except PermissionError as error:
        raise InputError(
            "The file cannot be opened. Close it in the program that is writing it, "
            "or get permission to read it."
        ) from error
    except Exception as error:  # a reader can raise any exception on a corrupt file
        cause = _summarize_error(error)
        if isinstance(error, NotImplementedError) or "not supported" in cause:
            raise InputError(
                f"The file uses a feature that cannot be read ({cause}). Save it as TIFF from Fiji."
            ) from error
        raise InputError(
            f"The file is damaged or is not an image ({cause}). Copy or export it again."
        ) from error


def _summarize_error(error: Exception) -> str:
    return " ".join(str(error).split())[:120] or type(error).__name__
