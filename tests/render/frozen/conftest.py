import pytest

from farmd.render.frozen import reading
from tests.render.frozen.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An artist's folder, with a store of its own."""
    for name in "XDG_STATE_HOME", "LOCALAPPDATA":
        monkeypatch.setenv(name, str(tmp_path / "state"))
    monkeypatch.setattr(reading, "QUIET_S", 0)
    return Project(tmp_path / "art")
