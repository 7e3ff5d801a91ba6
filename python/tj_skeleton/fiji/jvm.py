"""Starting the JVM with ImageJ on its classpath, once per process."""

import os
import sys
from pathlib import Path
from typing import Any

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.installation import (
    DEBIAN_JAR,
    find_bundled_javas,
    find_fiji_root,
    find_imagej_jar,
    find_installed_fijis,
    read_java_version,
)

_MIN_JAVA_VERSION = 11  # required by JPype
_JAVA_REMEDY = (
    "Give --imagej a Fiji with a bundled Java, or set JAVA_HOME to Java 21 "
    f"({_MIN_JAVA_VERSION} or later for an older Fiji or an ij.jar)."
)
_gateway: Any = None


def start_imagej(imagej: str | os.PathLike[str] | None = None, *, gateway: bool = True) -> Any:
    """Start a headless ImageJ, unless a JVM is running.

    Parameters
    ----------
    imagej
        An ij.jar, a Fiji or ImageJ directory, or a Maven endpoint. By default, an installed ImageJ.
    gateway
        If False, only a Fiji's ij.jar is loaded, which is much faster.

    Returns
    -------
    pyimagej's gateway, or None if the installation lacks the jars that it requires.
    """
    global _gateway
    import scyjava

    if scyjava.jvm_started():
        return _gateway
    defaults = (path for path in (*find_installed_fijis(), DEBIAN_JAR) if path.exists())
    location = str(imagej or next(defaults, ""))
    path = Path(location).expanduser().absolute()
    is_jar = path.is_file() and path.suffix == ".jar"
    root = find_fiji_root(path) if location and not is_jar else None
    jar = path if is_jar else root and find_imagej_jar(root)
    is_endpoint = not path.exists() and ":" in location[2:]
    if jar is None and not is_endpoint:
        raise InputError(
            f"No ImageJ was found{location and f' at {location}'}. "
            "Give --imagej a Fiji directory or an ij.jar."
        )
    _select_java(jar)
    try:
        _gateway = _start_local(jar, root if gateway else None) if jar else _start_maven(location)
        import_java_class("ij.IJ")
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        remedy = _JAVA_REMEDY
        if scyjava.jvm_started() and "ClassVersion" not in cause:
            remedy = "Update it, or give --imagej only its ij.jar."
        elif jar is None or scyjava.config.endpoints:
            remedy = (
                "pyimagej needs Maven. Offline, give a Fiji directory, and do not import imagej."
            )
        raise InputError(f"ImageJ at {location} did not start ({cause}). {remedy}") from error
    return _gateway


def import_java_class(name: str) -> Any:
    """Return the Java class with the fully qualified `name`. The JVM must be running."""
    import scyjava

    return scyjava.jimport(name)


def _select_java(jar: Path | None) -> None:
    """Set JAVA_HOME to the Java that is bundled with `jar`, or else to the system's."""
    import jpype

    bundled = find_bundled_javas(jar.parents[jar.parent.name == "jars"]) if jar else []
    if bundled and bundled[0][0] >= _MIN_JAVA_VERSION:
        os.environ["JAVA_HOME"] = str(bundled[0][1])
    try:
        parents = Path(jpype.getDefaultJVMPath()).parents[:5]
        homes = (home for parent in parents for home in (parent, parent / "Home"))
        # scyjava's own version parser rejects a suffix, as in conda-forge's "21.0.10-internal".
        home = next(home for home in homes if read_java_version(home))
    except Exception as error:  # each platform's search raises its own exception type
        raise InputError(f"No Java was found, and none is downloaded. {_JAVA_REMEDY}") from error
    if (version := read_java_version(home)) < _MIN_JAVA_VERSION:
        raise InputError(f"The Java at {home} is version {version}. {_JAVA_REMEDY}")
    os.environ["JAVA_HOME"] = str(home)
    os.environ["PATH"] = os.pathsep.join([str(home / "bin"), os.environ.get("PATH", "")])


def _start_local(jar: Path, root: Path | None) -> Any:
    """Start the JVM with `jar` and the libraries in `root`, and return the gateway or None."""
    import scyjava

    def has_jar(name: str) -> bool:
        return root is not None and any(root.glob(f"jars/{name}*.jar"))

    # Importing pyimagej makes imglyb mandatory, and adds its Maven endpoint. Fiji does not ship it.
    has_imglyb = has_jar("imglib2-imglyb") and has_jar("imglib2-unsafe")
    has_gateway = has_jar("imagej-legacy") and (has_imglyb or "imagej" in sys.modules)
    if has_gateway:
        import imagej as pyimagej  # before the JVM starts, to register its callbacks

        scyjava.config.add_options(
            ["--add-opens=java.base/java.lang=ALL-UNNAMED", f"-Dplugins.dir={root}"]
        )
    if has_imglyb:
        endpoints = scyjava.config.endpoints
        endpoints[:] = [name for name in endpoints if ":imglib2-imglyb" not in name]
    libraries = [*root.glob("jars/**/*.jar"), *root.glob("plugins/**/*.jar")] if root else []
    scyjava.config.add_classpath(*map(str, dict.fromkeys([jar, *sorted(libraries)])))
    scyjava.config.enable_headless_mode()
    # Without a version constraint, scyjava does not parse the version string.
    scyjava.config.set_java_constraints(fetch="never", version="")
    scyjava.start_jvm()
    return pyimagej.init(str(root), mode="headless") if has_gateway else None


def _start_maven(endpoint: str) -> Any:
    import imagej as pyimagej
    import scyjava

    scyjava.config.set_java_constraints(fetch="auto")  # with "never", pyimagej 1.8 crashes
    return pyimagej.init(endpoint, mode="headless")
