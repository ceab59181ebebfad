import pytest

from tests.render.studio import Studio


@pytest.fixture
def studio(farm, tmp_path):
    return Studio(farm, tmp_path)


@pytest.fixture
def used_studio(used_farm, tmp_path):
    return Studio(used_farm, tmp_path)
