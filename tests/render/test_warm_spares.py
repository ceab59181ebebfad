"""The renderers that `--per-card auto` loads during the first frame, in case they are added after it."""

import contextlib
import sys

import psutil
import pytest

from tests.render.studio import ending, is_gone
from tests.render.test_warm import WarmStudio
from tests.support.waiting import until

pytestmark = pytest.mark.slow


class Shot(WarmStudio):
    """Its first frame leaves the card mostly idle, and lasts until `finish`."""

    def __init__(self, farm, folder, *rules, options="--renderer blender"):
        super().__init__(farm, folder)
        options = f"--warm --per-card auto --frames 1-12 {options}"
        self.process = self.begin(options, "linger", "hold@1", *rules)
        self.started(1)

    def wait_for_spares(self):
        until(lambda: len(self.events("load")) == 3, "two spare renderers", 60)
        self.wait_for_readings()
        return [psutil.Process(event["pid"]) for event in self.events("load")[1:]]

    def finish(self):
        self.touch("go")
        status, said = ending(self.process)
        assert status == 0, said
        assert {event["frame"] for event in self.events("frame")} == set(range(1, 13))
        return said

    def finish_with_no_limit_set(self):
        said = self.finish()
        assert "renderers from now on" in said
        assert not any(words in said for words in ("going on with", "no room", "memory ran out")), said
        return said


def test_they_get_no_frame_before_the_first_ends(farm, tmp_path):
    shot = Shot(farm, tmp_path)
    shot.wait_for_spares()
    assert len(shot.events("frame")) == 1
    shot.finish_with_no_limit_set()


def test_a_program_of_the_users_own_gets_none_since_its_load_may_fill_the_card(farm, tmp_path):
    shot = Shot(farm, tmp_path, options="")
    shot.wait_for_readings()
    shot.wait_for_readings()
    assert len(shot.events("load")) == 1
    shot.finish_with_no_limit_set()


def test_their_death_sets_no_limit(farm, tmp_path):
    shot = Shot(farm, tmp_path)
    spares = shot.wait_for_spares()
    for spare in spares:
        spare.kill()
    until(lambda: not any(spare.is_running() for spare in spares), "the dead to be reaped")
    shot.wait_for_readings()
    shot.finish_with_no_limit_set()


def test_a_budget_that_is_short_for_a_while_sets_no_limit(new_farm, tmp_path):
    farm = new_farm(settings="ram_budget_gib = 13")
    other = farm.hold("--gpus", "2", "--ram", "8")
    other.stdout.readline()
    shot = Shot(farm, tmp_path, options="--renderer blender --ram 3")
    for _ in range(2):
        seen_s = max(lease["measured_s"] for lease in farm.leases("active"))
        until(lambda at=seen_s: max(each["measured_s"] for each in farm.leases("active")) > at + 1)
    assert len(shot.events("load")) == 1
    other.stdin.close()
    assert other.wait(30) == 0
    shot.finish_with_no_limit_set()


def test_a_renderer_that_grows_after_they_were_declared_keeps_to_the_budget(new_farm, tmp_path):
    shot = Shot(new_farm(settings="ram_budget_gib = 0.6"), tmp_path, "swell@1")
    spares = shot.wait_for_spares()
    shot.touch("go-1")
    until(lambda: all(is_gone(spare.pid) for spare in spares), "the spares to be ended")
    until(lambda: (shot.folder / "swollen").exists(), "the growth to end")
    shot.wait_for_readings()
    assert "no room for 2 renderers" in shot.finish()
    assert len(set(shot.pids())) == 1


def test_the_declared_ram_follows_the_renderer_after_they_have_gone(farm, tmp_path):
    shot = Shot(farm, tmp_path, "swell@1")
    spare = shot.wait_for_spares()[0]
    spare.kill()
    until(lambda: not spare.is_running(), "the dead to be reaped")
    shot.wait_for_readings()
    shot.touch("go-1")
    until(lambda: 0.35 < farm.leases("active")[0]["ram_gib"] < 0.78, "one grown renderer to be declared")
    shot.finish()


def test_they_are_not_blamed_when_the_first_frame_runs_out_of_the_cards_memory(farm, tmp_path):
    shot = Shot(farm, tmp_path, "oom@1")
    spares = shot.wait_for_spares()
    said = shot.finish()
    assert "ran short of GPU memory" in said
    assert "memory ran out" not in said
    assert not {spare.pid for spare in spares} & set(shot.pids())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a process for lack of RAM")
@pytest.mark.parametrize("spares_killed", [0, 2])
def test_a_first_frame_that_is_killed_beside_them_uses_no_retry(farm, tmp_path, spares_killed):
    shot = Shot(farm, tmp_path, options="--renderer blender --retries 0")
    spares = shot.wait_for_spares()
    for process in psutil.Process(shot.pids()[0]), *spares[:spares_killed]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    shot.started(2)
    assert "memory ran out" not in shot.finish()
