"""Reading the encoded ROIs in ImageJ's RoiSet.zip and .roi files."""

import zipfile
from pathlib import Path

_MAX_ROI_BYTES = 20_000_000


def read_encoded_rois(path: Path) -> list[tuple[str, bytes]]:
    """Return the file name and bytes of each ROI in the .zip or .roi file `path`."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(".roi")
                and not Path(member.filename).name.startswith("._")
            ]
            if any(member.file_size > _MAX_ROI_BYTES for member in members):
                raise OSError(f"it contains a ROI of over {_MAX_ROI_BYTES:,} bytes")
            return [(Path(member.filename).name, archive.read(member)) for member in members]
    if path.stat().st_size > _MAX_ROI_BYTES:
        raise OSError(f"it has over {_MAX_ROI_BYTES:,} bytes")
    return [(path.name, path.read_bytes())]
