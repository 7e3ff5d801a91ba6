"""The package's version and bundled resources."""

from pathlib import Path

__version__ = "0.7.0"


def get_resource_directory(name: str) -> Path:
    """Return the directory `name`, "models" or "fiji-macros", of an installed wheel or a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name
