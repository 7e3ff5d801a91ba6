"""Locating a Fiji installation, its ImageJ jar and its bundled Java."""

import os
import re
import sys
from pathlib import Path

DEBIAN_JAR = Path("/usr/share/java/ij.jar")
_SEARCH_DIRECTORIES = ("~", "~/Applications", "~/Desktop", "/Applications", "/opt")
_ROOT_NAMES = ("Fiji", "Fiji.app")
_JVM_LIBRARIES = {"win32": "bin/server/jvm.dll", "darwin": "lib/server/libjvm.dylib"}


def find_fiji_root(path: Path) -> Path | None:
    """Return the directory that contains `plugins` or ImageJ's jar, or None.

    `path` is that directory, its parent, its `plugins` directory or its macOS launcher. In current
    Fiji, `Fiji.app` is only the launcher; in older releases it is the root.
    """
    path = path.expanduser().absolute()
    candidates = [path, *(path / name for name in _ROOT_NAMES)]
    if path.name == "plugins" or path.suffix == ".app":
        candidates.append(path.parent)
    return next((c for c in candidates if (c / "plugins").is_dir() or find_imagej_jar(c)), None)


def find_installed_fijis() -> list[Path]:
    """Return the root of each Fiji in a conventional location."""
    paths = (Path(parent, name) for parent in _SEARCH_DIRECTORIES for name in _ROOT_NAMES)
    roots = map(find_fiji_root, paths)
    return list(dict.fromkeys(root for root in roots if root and root.name in _ROOT_NAMES))


def find_imagej_jar(root: Path) -> Path | None:
    """Return ImageJ 1's jar in a Fiji or ImageJ directory, or None."""
    return min([*root.glob("ij.jar"), *root.glob("jars/ij-[0-9]*.jar")], default=None)


def read_java_version(java_home: Path) -> int:
    """Return the major version in the `release` file of `java_home`, or 0 if there is none."""
    release = java_home / "release"
    text = release.read_text(errors="replace") if release.is_file() else ""
    match = re.search(r'JAVA_VERSION="(?:1\.)?(\d+)', text)
    return int(match[1]) if match else 0


def find_bundled_javas(root: Path) -> list[tuple[int, Path]]:
    """Return the major version and home of each Java in `root` for this platform, newest first."""
    library = _JVM_LIBRARIES.get(sys.platform, "lib/server/libjvm.so")
    directories = (Path(directory) for directory, *_ in os.walk(root / "java", followlinks=True))
    homes = [directory for directory in directories if (directory / library).exists()]
    return sorted(((read_java_version(home), home) for home in homes), reverse=True)
