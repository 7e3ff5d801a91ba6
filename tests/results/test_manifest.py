import pytest

from tj_skeleton import InputError
from tj_skeleton.results.manifest import write_managed_files


def test_only_unmodified_generated_files_are_replaced_or_deleted(tmp_path):
    write_managed_files(
        tmp_path, {"a.csv": "1", "figures/b.svg": b"1", "c": lambda p: p.write_text("1")}
    )
    (tmp_path / "c").write_text("changed by the user")
    write_managed_files(tmp_path, {"a.csv": "2", "figures/b.svg": None, "c": None})
    assert not (tmp_path / "figures/b.svg").exists()
    with pytest.raises(InputError, match="Rename or move it"):
        write_managed_files(tmp_path, {"a.csv": "3", "c": "3"})
    assert [(tmp_path / name).read_text() for name in ("a.csv", "c")] == [
        "2",
        "changed by the user",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 99}', "newer TJ Skeleton"), ("[]", "Cannot read"), ("{", "manifest.json")],
)
def test_unreadable_manifest_is_rejected(tmp_path, content, message):
    write_managed_files(tmp_path, {"a.csv": "1"})
    (tmp_path / ".tj-skeleton/manifest.json").write_text(content)
    with pytest.raises(InputError, match=message):
        write_managed_files(tmp_path, {"a.csv": "2"})
    assert (tmp_path / "a.csv").read_text() == "1"
