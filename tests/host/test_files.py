"""Files that are replaced all at once."""

import os
import stat

import pytest

from farmd.host.files import replace_file

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("options", "mode"), [({}, 0o640), ({"private": True}, 0o600), ({"mode": 0o755}, 0o755)]
)
def test_a_file_is_replaced_with_the_rights_asked_for(tmp_path, options, mode):
    (path := tmp_path / "file").write_bytes(b"old")
    umask = os.umask(0o027)
    try:
        replace_file(path, b"new", **options)
    finally:
        os.umask(umask)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", mode)
    assert os.listdir(tmp_path) == ["file"]


def test_a_failure_leaves_no_draft(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        replace_file(tmp_path / "folder", b"new")
    assert os.listdir(tmp_path) == ["folder"]
