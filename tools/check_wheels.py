"""Fail if installation would need a compiler on any supported platform.

Nothing is installed. uv resolves the dependencies for each platform and Python version twice: as pip
would, taking the newest release even if it has no wheel, and with wheels only. The two must agree.
"""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
PYTHON_VERSIONS = [text.split()[-1] for text in PROJECT["classifiers"] if ":: Python :: 3." in text]
# The wheel platform, `sys_platform` and `platform_machine`.
PLATFORMS = {
    "Windows x64": ("x86_64-pc-windows-msvc", "win32", "AMD64"),
    # An emulated x64 Python takes x64 wheels, but may report the host's machine type.
    "Windows on ARM": ("x86_64-pc-windows-msvc", "win32", "ARM64"),
    "Apple silicon": ("aarch64-apple-darwin", "darwin", "arm64"),
    "Intel Mac": ("x86_64-apple-darwin", "darwin", "x86_64"),
    "Linux x86-64": ("x86_64-manylinux_2_28", "linux", "x86_64"),
    "Linux on ARM": ("aarch64-manylinux_2_28", "linux", "aarch64"),
}
UNSUPPORTED = {("Intel Mac", "3.14")}  # ONNX Runtime has no wheel
MIN_MACOS_VERSION = "14.0"


def select_requirements(platform: str, python_version: str) -> list[str]:
    """Return the requirements whose markers hold on `platform`, without the markers."""
    _, system, machine = PLATFORMS[platform]
    markers = {
        "sys_platform": system,
        "platform_machine": machine,
        "python_version": python_version,
    }
    lines = PROJECT["dependencies"]
    if platform not in ("Windows x64", "Linux x86-64"):  # the extra must add no second runtime
        lines = lines + PROJECT["optional-dependencies"]["cuda"]
    return [
        line.partition(";")[0]
        for line in lines
        if (marker := Requirement(line).marker) is None or marker.evaluate(markers)
    ]


def resolve_requirements(platform: str, python_version: str, *options: str) -> set[str]:
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "-q"]
    # By default uv downloads each Python version, or spends minutes trying to.
    command += ["--python", sys.executable, "--no-python-downloads"]
    command += ["--python-platform", PLATFORMS[platform][0], "--python-version", python_version]
    process = subprocess.run(
        [*command, "--no-header", "--no-annotate", *options],
        input="\n".join(select_requirements(platform, python_version)),
        capture_output=True,
        text=True,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": MIN_MACOS_VERSION},
    )
    if process.returncode:
        raise LookupError(" ".join(process.stderr.split())[:400])
    return set(process.stdout.split())


def check_target(platform: str, python_version: str) -> str:
    """Return the reason why wheels alone do not install, or "" if they do."""
    try:
        wheels = resolve_requirements(platform, python_version, "--only-binary", ":all:")
        newest = resolve_requirements(platform, python_version)
    except LookupError as error:
        return str(error)
    if source_only := newest - wheels:
        return f"pip would compile {', '.join(sorted(source_only))}"
    runtimes = sorted(pin for pin in wheels if pin.startswith("onnxruntime"))
    return "" if len(runtimes) == 1 else f"expected one ONNX Runtime, got {runtimes}"


def main() -> None:
    targets = [(p, v) for p in PLATFORMS for v in PYTHON_VERSIONS if (p, v) not in UNSUPPORTED]
    with ThreadPoolExecutor(8) as pool:
        errors = list(pool.map(lambda target: check_target(*target), targets))
    for (platform, python_version), error in zip(targets, errors, strict=True):
        if error:
            print(f"{platform}, Python {python_version}: {error}")
    print(f"Wheels alone install on {errors.count('')} of {len(targets)} platforms and Pythons.")
    sys.exit(any(errors))


if __name__ == "__main__":
    main()
