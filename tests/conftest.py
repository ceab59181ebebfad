import contextlib
import itertools
import shutil
import signal
import sys
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tests.support.farm import Farm
from tests.support.waiting import until

# A test gets its tier from its file, unless it carries one of these markers itself. See CONTRIBUTING.md.
TIERS = {
    "wine": ["*wine*"],
    "slow": [
        *(
            "benchmarks/*",
            "compat/*",
            "crash/*",
            "demo/*",
            "faults/*",
            "farm/test_*_room.py",
            "packaging/*",
            "web/*",
            "*blender*",
        ),
        *("daemon/test_schema.py", "deploy/test_monitoring.py", "docs/test_examples.py"),
        *("managers/test_open*", "profiles/test_real_*"),
        # These start a daemon for almost every test, and each start takes seconds.
        *("doctor/*", "managers/test_deadline.py", "managers/test_snippets.py", "daemon/test_network.py"),
        *("daemon/test_history.py", "host/*", "render/test_failures.py", "run/test_autostart.py"),
        "render/test_dispatch.py",
    ],
    "fast": ["farm/*", "core/*", "daemon/*", "docs/*", "gpus/*", "profiles/*", "render/*"],
}
# These take minutes with few tests, so a run that began them last would end on one core.
LONGEST = [
    "packaging/test_installer_under_wine.py",
    "farm/test_faults_in_a_room.py",
    "daemon/test_schema.py",
    "*chaos.py",
    "farm/test_node_under_wine.py",
    "addon/test_story_in_blender.py",
    "shots/*_with_blender.py",
    "stories/*",
]


def pytest_configure():
    """In the background or under nohup these are ignored, and every child would inherit that."""
    for name in ("SIGINT", "SIGQUIT", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL)


def _file_of(item):
    return item.path.relative_to(Path(__file__).parent).as_posix()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.get_closest_marker, TIERS)):
            continue
        file = _file_of(item)
        tier = next(
            (name for name, patterns in TIERS.items() if any(fnmatch(file, p) for p in patterns)), None
        )
        starts_a_daemon = {"new_farm", "module_farm", "studio"} & set(item.fixturenames)
        if tier and not (tier == "fast" and starts_a_daemon):
            item.add_marker(tier)


@pytest.hookimpl(tryfirst=True)  # before a worker reports its tests
def pytest_collection_finish(session):
    """With --no-loadscope-reorder, the longest files go first, and then those with the most tests."""
    if session.config.getoption("loadscopereorder", True):
        return
    counts = Counter(map(_file_of, session.items))
    places = {
        file: ([not fnmatch(file, pattern) for pattern in LONGEST], -count, file)
        for file, count in counts.items()
    }
    session.items.sort(key=lambda item: places[_file_of(item)])


@pytest.fixture
def new_farm(tmp_path):
    """Makes farms, started unless `start=False`, and ends all their processes afterwards."""
    numbers = itertools.count()
    with contextlib.ExitStack() as farms:

        def make(simulate="workstation", *, start=True, **options):
            farm = farms.enter_context(Farm(tmp_path / f"home{next(numbers)}", simulate, **options))
            return farm.start() if start else farm

        yield make
    if sys.platform == "win32":  # few tests run there, and under Wine a file is slow to delete
        return
    # Or a whole run would leave a million files in private copies of farmd, which take minutes to delete.
    for pattern in ("home*/copies", "state*/farmd/copies"):
        for copies in tmp_path.glob(pattern):
            shutil.rmtree(copies, ignore_errors=True)


@pytest.fixture
def farm(new_farm):
    """The workstation: a monitor on GPU 0, and GPUs 1 and 2 free."""
    return new_farm()


@pytest.fixture(scope="module")
def module_farm(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("home")) as farm:
        yield farm.start()


@pytest.fixture
def used_farm(module_farm):
    """The same, but one daemon serves the whole file. For tests that change no card and read no history."""
    env = dict(module_farm.env)
    yield module_farm
    module_farm.env = env
    module_farm.end_commands()
    idle = ([], ["excluded", "free", "free"])
    until(lambda: (module_farm.leases(), module_farm.states()) == idle, "the cards to be free")
