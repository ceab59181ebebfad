import functools
import sys

import pytest

from tests.compat.releases import RELEASES, TODAY, Installation, check_out
from tests.support.needs import require


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    require(sys.platform == "linux", "the upgrade on Windows is tested with the installer")
    return functools.cache(lambda version: check_out(version, tmp_path_factory.mktemp("source")))


@pytest.fixture
def install(sources, tmp_path):
    return lambda version: Installation(tmp_path / f"installed-{version}", sources, version)


@pytest.fixture(params=RELEASES)
def old(install, request):
    return install(request.param)


@pytest.fixture
def today(install):
    return install(TODAY)
