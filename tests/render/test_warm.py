"""Renderers that stay loaded, and several of them on one card, through `farmd render` with a stand-in."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from tests.render.studio import ending, is_gone
from tests.support.farm import python
from tests.support.waiting import until

STANDIN = [sys.executable, str(Path(__file__).parent / "programs/warm_standin.py")]
PROFILE = f"""
executables = ["{Path(sys.executable).name}"]
[frames]
args = ["--frame", "{{start}}"]
[warm]
args = ["broken"]
[output]
frame = ['Fra:(\\d+)']
progress = ['Sample (\\d+)/(\\d+)']
"""


class WarmStudio:
    def __init__(self, farm, folder):
        self.farm, self.folder = farm, folder

    def begin(self, options, *rules):
        options = f"--gpus 1 --output out/#.txt --logs logs {options}".split()
        return self.farm.spawn("render", *options, "--", *STANDIN, *rules, cwd=self.folder)

    def render(self, options, *rules):
        return ending(self.begin(options, *rules))

    def events(self, what):
        events = (json.loads(path.read_text()) for path in sorted(self.folder.glob("events/*")))
        return [event for event in events if event["what"] == what]

    def started(self, count):
        until(lambda: len(self.events("frame")) >= count, f"{count} frames to start")
        return self.events("frame")

    def pids(self):
        """The process of each try, in the order of their starts."""
        return [event["pid"] for event in self.events("frame")]

    def wait_for_readings(self):
        """For long enough that the worker has heard of what the daemon knows now."""
        [lease] = self.farm.leases("active")
        until(lambda: self.farm.leases("active")[0]["measured_s"] > lease["measured_s"] + 1, "more readings")

    def touch(self, name):
        (self.folder / name).touch()

    def log(self, frame):
        return (self.folder / f"logs/frame-{frame:04}.log").read_text()

    def decisions(self):
        return (self.folder / "logs/cards.log").read_text()


@pytest.fixture
def studio(farm, tmp_path):
    (tmp_path / "shot").mkdir()
    return WarmStudio(farm, tmp_path / "shot")


def test_one_load_serves_every_frame_and_each_has_its_own_log_receipt_and_row(studio):
    status, said = studio.render("--warm --frames 3,1,2")
    assert status == 0, said
    assert [event["frame"] for event in studio.events("frame")] == [3, 1, 2]
    assert len(studio.events("load")) == len(studio.events("exit")) == 1
    assert "loading the scene" in studio.log(3)
    _, _, *output, receipt = studio.log(1).splitlines()
    assert output == ["Fra:1 | Sample 1/4", "output of 1"]
    assert receipt.startswith("farmd: receipt for lease")
    rows = studio.farm.get("/history")
    assert sorted((row["frame"], row["outcome"]) for row in rows) == [(frame, "finished") for frame in "123"]
    assert len({row["lease_id"] for row in rows}) == 1


def test_a_python_program_need_not_flush_its_ready_line(farm, tmp_path):
    code = "import sys\nwhile print('FARMD_READY') or sys.stdin.readline(): pass"
    options = ["--warm", "--frames=1", "--retries=0", "--timeout=30"]
    result = farm.command("render", *options, "--", *python(code), cwd=tmp_path, env={"PYTHONUNBUFFERED": ""})
    assert result.returncode == 0, result.stderr


def test_a_frame_that_only_mentions_the_ready_line_and_crashes_is_not_done(farm, tmp_path):
    code = (
        "import farmd, time\n"
        "for _ in farmd.frames(): print('next I print FARMD_READY'); time.sleep(1); raise SystemExit(3)"
    )
    result = farm.command("render", "--warm", "--frames=1", "--retries=0", "--", *python(code), cwd=tmp_path)
    assert (result.returncode, farm.get("/history")[0]["exit_status"]) == (1, 3), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    ["input()", "print('FARMD_READY'); input(); print('99%FARMD_READY'); input()"],
    ids=["load", "frame"],
)
def test_a_program_that_waits_without_its_ready_line_is_named_and_then_ended(farm, tmp_path, code):
    options = ["--warm", "--frames=1", "--retries=0", "--stall=20"]
    result = farm.command("render", *options, "--", *python(code), cwd=tmp_path)
    assert (result.returncode, result.stderr.count(f"{sys.executable} to print")) == (1, 1), result.stderr
    assert [row["end_reason"] for row in farm.get("/history")] == ["stalled"]


def test_a_run_gets_the_card_when_the_running_frames_end_and_the_shot_goes_on_after_it(studio):
    shot = studio.begin("--warm --per-card 2 --frames 1-5", "hold")
    first = studio.started(2)
    look = f"import os, psutil; print(len(os.listdir('out')), any(map(psutil.pid_exists, {studio.pids()})))"
    run = studio.farm.spawn("run", "--gpus", "1", "--", *python(look), cwd=studio.folder)
    until(lambda: studio.farm.leases("active")[0]["yield_requested"], "the request to give way")
    studio.wait_for_readings()
    studio.touch("go")
    assert run.stdout.read().split() == ["2", "False"]
    status, said = ending(shot)
    assert status == 0, said
    assert sorted(event["frame"] for event in studio.events("frame")) == [1, 2, 3, 4, 5]
    assert first[0]["lease"] == first[1]["lease"] != studio.events("frame")[2]["lease"]


@pytest.mark.slow
def test_a_frame_that_hangs_or_quits_is_retried_by_a_new_renderer(studio):
    status, said = studio.render("--warm --frames 1-4 --timeout 10", "hang@2", "quit@3")
    assert status == 0, said
    for frame in 2, 3:
        failed, retried = (event["pid"] for event in studio.events("frame") if event["frame"] == frame)
        assert failed != retried
    assert "time limit" in studio.log(2)
    assert "exited in the middle of the frame" in said
    assert sorted(row["frame"] for row in studio.farm.get("/history?outcome=failed")) == ["2", "3"]


@pytest.mark.slow
def test_a_renderer_that_keeps_growing_is_restarted_between_frames(studio):
    status, said = studio.render("--warm --frames 1-6 --retries 0", "leak")
    assert status == 0, said
    first, *_, last = studio.pids()
    assert studio.pids() == [first] * 4 + [last] * 2
    assert first != last
    assert "memory keeps growing" in said


@pytest.mark.slow
def test_a_renderer_that_keeps_growing_on_the_card_is_restarted_too(studio):
    shot = studio.begin("--warm --frames 1-8 --retries 0", "hoard", "hold")
    for frame in range(1, 9):
        if len({event["pid"] for event in studio.started(frame)}) > 1:
            break
        until(lambda: studio.farm.get("/gpus")[1]["memory_used_mib"] >= 1000 * frame, "a reading")  # noqa: B023
        studio.wait_for_readings()
        studio.touch(f"go-{frame}")
    studio.touch("go")
    status, said = ending(shot)
    assert status == 0, said
    assert "memory on the card keeps growing" in said
    assert studio.pids()[3] == studio.pids()[0] != studio.pids()[-1]


@pytest.mark.slow
def test_two_shots_on_one_card_take_long_turns(studio, tmp_path):
    other = WarmStudio(studio.farm, tmp_path / "other")
    other.folder.mkdir()
    first = studio.begin("--warm --frames 1-3", "hold@1", "load=6")
    studio.started(1)
    second = other.begin("--warm --frames 1-2")
    until(
        lambda: any(each["shot"] != studio.farm.leases("active")[0]["shot"] for each in studio.farm.leases()),
        "the second shot",
    )
    studio.wait_for_readings()
    studio.touch("go")
    assert (ending(first)[0], ending(second)[0]) == (0, 0)
    assert len(studio.events("load")) == len(other.events("load")) == 1


@pytest.mark.slow
def test_saving_a_watched_file_loads_the_scene_again(studio):
    studio.touch("a.c4d")
    shot = studio.begin("--warm --frames 1-3", "a.c4d", "hold@1")
    studio.started(1)
    (studio.folder / "a.c4d").write_text("changed")
    studio.touch("go")
    assert ending(shot)[0] == 0
    first, second, third, _ = studio.pids()  # frame 1 goes again at the end
    assert first != second == third


def test_a_warm_start_that_fails_falls_back_to_cold(studio):
    (studio.farm.home / "profiles").mkdir()
    (studio.farm.home / "profiles/own.toml").write_text(PROFILE)
    status, said = studio.render("--renderer own --frames 1-2 --retries 0")
    assert status == 0, said
    assert said.count("the warm start failed") == 1
    assert "no such scene" in studio.log(1)
    assert len(studio.events("load")) == 3


@pytest.mark.slow
def test_a_program_with_no_cold_form_fails_its_frames_with_the_cause(studio):
    status, said = studio.render("--warm --frames 1 --retries 0", "broken")
    assert status == 1
    assert "before it printed FARMD_READY" in said
    assert "no such scene" in studio.log(1)


@pytest.mark.slow
def test_running_out_of_memory_beside_another_renderer_costs_no_retry(studio):
    shot = studio.begin("--warm --renderer blender --per-card 2 --frames 1-4 --retries 0", "hold", "oom@2")
    studio.started(2)
    studio.touch("go")
    status, said = ending(shot)
    assert status == 0, said
    assert "1 renderer from now on" in said
    assert [event["frame"] for event in studio.events("frame")].count(2) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a process for lack of RAM")
def test_a_frame_that_is_killed_while_an_added_renderer_loads_uses_no_retry(studio):
    shot = studio.begin("--warm --per-card auto --frames 1-12 --retries 0", "turns", "crowd")
    until(lambda: (studio.folder / "held").exists(), "a frame beside a load", 60)
    held = studio.events("frame")[-1]
    psutil.Process(held["pid"]).kill()  # the kernel picks the biggest process, which is the loaded one
    until(lambda: studio.farm.get("/history", outcome="stopped"), "the kill")
    studio.touch("go")
    status, said = ending(shot)
    assert status == 0, said
    assert "memory ran out" in said
    assert [event["frame"] for event in studio.events("frame")].count(held["frame"]) == 2


@pytest.mark.slow
def test_any_command_runs_several_times_on_a_card_within_the_ram_budget(new_farm, tmp_path):
    studio = WarmStudio(new_farm(settings="ram_budget_gib = 10"), tmp_path)
    shot = studio.begin("--per-card 3 --ram 4 --frames 1-4", "hold", "--frame", "{frame}")
    until(lambda: len(studio.events("load")) == 2, "two renderers")
    [lease] = studio.farm.leases("active")
    assert lease["ram_gib"] == 8
    assert {event["lease"] for event in studio.events("load")} == {lease["id"]}
    studio.touch("go")
    status, said = ending(shot)
    assert status == 0, said
    assert "no room for 3 renderers" in said


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "are_added"), [("mib=2000", True), ("mib=16000", False)])
def test_auto_adds_renderers_to_an_idle_card_if_they_fit(studio, memory, are_added):
    status, said = studio.render(
        f"--warm --per-card auto --frames 1-{10 if are_added else 4}", "turns", memory
    )
    assert status == 0, said
    assert (len(studio.events("load")) > 1) == are_added == ("renderers from now on" in said)
    assert len({event["lease"] for event in studio.events("load")}) == 1
    assert are_added or "memory allowed no more" in studio.decisions()
    first, *added = (event["rendered"] for event in studio.events("load"))
    assert first is None
    assert set(added) <= {str(event["frame"]) for event in studio.events("frame")}


@pytest.mark.slow
def test_auto_adds_nothing_on_a_lent_display_card(studio):
    studio.farm.http.put(
        "/gpus/0/pin", json={"mode": "include"}, headers=studio.farm.admin
    ).raise_for_status()
    options = ["--gpus", "0", "--warm", "--per-card", "auto", "--frames", "1-4"]
    assert studio.farm.command("render", *options, "--", *STANDIN, "turns", cwd=studio.folder).returncode == 0
    assert len(studio.events("load")) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a guardian under the worker")
@pytest.mark.parametrize("victim", ["worker", "guardian"])
@pytest.mark.parametrize("blow", ["kill", "terminate"])
def test_a_worker_that_is_ended_during_the_first_load_is_replaced(studio, victim, blow):
    shot = studio.begin("--warm --frames 1-2 --retries 0", "hang@load")
    until(lambda: (studio.folder / "did-hang-load").exists(), "the load to begin")
    guardian, worker, *_ = psutil.Process(studio.events("load")[0]["pid"]).parents()
    getattr({"worker": worker, "guardian": guardian}[victim], blow)()
    status, said = ending(shot)
    assert status == 0, said
    assert sorted(event["frame"] for event in studio.events("frame")) == [1, 2]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a guardian under the worker")
def test_a_shot_whose_every_load_is_killed_gives_up_and_says_why(studio):
    status, said = studio.render("--warm --frames 1-2", "murder")
    assert (status, said.count("so the shot asks again")) == (69, 5), said
    assert "6 cards in a row were lost before their first use" in said


@pytest.mark.slow
def test_a_revoke_costs_no_retry_and_a_stop_leaves_no_renderer(studio):
    shot = studio.begin("--warm --per-card 2 --frames 1-2 --retries 0", "hold")
    lease = studio.started(2)[0]["lease"]
    studio.farm.http.delete(f"/lease/{lease}", headers=studio.farm.admin).raise_for_status()
    studio.started(4)
    assert all(map(is_gone, studio.pids()[:2]))
    shot.terminate()
    assert ending(shot)[0] == 143
    assert all(map(is_gone, studio.pids()))
    assert {row["outcome"] for row in studio.farm.get("/history")} == {"stopped"}
