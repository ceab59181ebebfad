import os

import pytest


def _as_client(farm, monkeypatch):
    """This process is the farm's client."""
    for name in os.environ.keys() - farm.env.keys():
        monkeypatch.delenv(name)
    for name in ("FARMD_URL", "FARMD_HOME"):
        monkeypatch.setenv(name, farm.env[name])
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")  # which must not be used
    return farm


@pytest.fixture
def farm(farm, monkeypatch):
    return _as_client(farm, monkeypatch)


@pytest.fixture
def used_farm(used_farm, monkeypatch):
    return _as_client(used_farm, monkeypatch)
