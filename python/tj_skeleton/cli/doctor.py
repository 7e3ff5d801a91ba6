"""`doctor`: what is installed, and whether it works."""

import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

import numpy as np

from tj_skeleton.api import analyze
from tj_skeleton.errors import InputError
from tj_skeleton.fiji import jvm
from tj_skeleton.fiji.installation import find_fiji_root, find_installed_fijis
from tj_skeleton.fiji.server import installer
from tj_skeleton.inference.model import get_model_path
from tj_skeleton.inference.normalization import build_input_planes, normalize_image
from tj_skeleton.inference.sessions import Session, diagnose_cuda, import_runtime
from tj_skeleton.io.image_files import READERS_BY_SUFFIX
from tj_skeleton.io.resources import __version__
from tj_skeleton.simulation.fields import simulate_field

OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"
_PACKAGES = ("numpy", "opencv-python-headless", "tifffile", "pyimagej", "torch", "distributed")
_RUNTIMES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
_MAX_CUDA_ERROR = 1e-3  # in mean probability; a quarter of one step of an 8-bit probability map
_CUDA_REQUIREMENTS = (
    "CUDA needs Windows or Linux on x86-64, an NVIDIA GPU of compute capability 7.5 or later, "
    'driver 580 or later, and: pip install ".[cuda]"'
)


@dataclass(frozen=True)
class Check:
    state: str
    subject: str
    detail: str


def run_checks(imagej: str | None = None) -> Iterator[Check]:
    """Yield the result of each check. `imagej` is the value of the --imagej option."""
    yield Check(
        OK,
        "tj-skeleton",
        f"{__version__} on Python {platform.python_version()} ({sys.executable}), {platform.platform()}",
    )
    yield Check(
        OK,
        "packages",
        ", ".join(f"{name} {_get_version(name) or 'not installed'}" for name in _PACKAGES),
    )
    checks: dict[str, Callable[[], tuple[str, str]]] = {
        "ONNX Runtime": _check_runtime,
        "readers": _check_readers,
        "model": _check_model,
        "CUDA": _check_cuda,
        "ImageJ": lambda: _check_imagej(imagej),
        "macro": lambda: _check_macro(imagej),
    }
    for subject, check in checks.items():
        try:
            state, detail = check()
        except Exception as error:  # one failed check must not prevent the others
            state, detail = PROBLEM, str(error)
        yield Check(state, subject, detail)


def _get_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _check_runtime() -> tuple[str, str]:
    installed = [name for name in _RUNTIMES if _get_version(name)]
    if len(installed) > 1:
        return (
            PROBLEM,
            f"{' and '.join(installed)} overwrite each other. Run: pip uninstall {' '.join(installed)}; "
            "then install TJ Skeleton again.",
        )
    if not installed:
        return PROBLEM, "It is not installed. Install TJ Skeleton again."
    import_runtime()
    return OK, f"{installed[0]} {_get_version(installed[0])}"


def _check_readers() -> tuple[str, str]:
    failures = []
    for reader in sorted(set(READERS_BY_SUFFIX.values())):
        try:
            import_module(f"tj_skeleton.io.formats.{reader}")
        except ImportError as error:
            failures.append(f"{reader} ({error})")
    if failures:
        return PROBLEM, f"Cannot import: {'; '.join(failures)}. Install TJ Skeleton again."
    if not (_get_version("pylibCZIrw") or _get_version("czifile")):
        return NOTE, "All but CZI, which on this computer needs Python 3.12 or later."
    return OK, " ".join(READERS_BY_SUFFIX)


def _check_model() -> tuple[str, str]:
    field = simulate_field(0)
    result = analyze(field.image, device="cpu")
    actual, expected = len(result.cells), len(np.unique(field.cells)) - 1
    detail = f"{result.model_sha256[:12]} finds {actual} of {expected} simulated cells on the CPU"
    return OK if abs(actual - expected) <= 0.05 * expected else PROBLEM, detail


def _check_cuda() -> tuple[str, str]:
    path = get_model_path(None)
    if cause := diagnose_cuda(path):
        return NOTE, f"The CPU is used: {cause}. {_CUDA_REQUIREMENTS}"
    session = Session(path.read_bytes(), "cuda")
    batch = build_input_planes(normalize_image(simulate_field(0).image), None)[None]
    pairs = zip(session.run(batch), Session(session.cuda_graph, "cpu").run(batch), strict=True)
    error = np.max([np.abs(actual - expected).mean() for actual, expected in pairs])
    detail = f"The float graph differs from the CPU's by {error:.1g} in mean probability."
    if error < _MAX_CUDA_ERROR:
        return OK, f"It works. {detail}"
    return PROBLEM, f"{detail} Use --device cpu, and update the driver."


def _check_imagej(imagej: str | None) -> tuple[str, str]:
    try:
        gateway = jvm.start_imagej(imagej, gateway=imagej is not None)
    except InputError as error:
        return PROBLEM if imagej else NOTE, f"{error} Only import-rois and the bridge need it."
    version, java = (
        jvm.import_java_class("ij.IJ").getFullVersion(),
        jvm.import_java_class("java.lang.System").getProperty("java.version"),
    )
    return OK, f"{version} on Java {java}{', through a pyimagej gateway' if gateway else ''}"


def _check_macro(imagej: str | None) -> tuple[str, str]:
    root = find_fiji_root(Path(imagej)) if imagej else None
    fijis = [root] if root else find_installed_fijis()
    directories = [
        directory
        for fiji in fijis
        if (directory := fiji / "plugins" / installer.MENU_NAME).is_dir()
    ]
    if not directories:
        return (
            NOTE,
            "Not installed. Run: tj-skeleton install-macro FIJI_DIR; to check it, give --imagej FIJI_DIR.",
        )
    for directory in directories:
        installer.verify_installation(directory)
    return OK, f"current and registered in {', '.join(map(str, directories))}"
