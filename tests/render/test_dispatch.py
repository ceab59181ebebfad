"""Which frame goes to which card, and when."""

import json
import os
import re
import signal
import time

import pytest

from tests.render.studio import STANDIN, Studio, ending
from tests.support.farm import FARMD, cards_of, finish, python
from tests.support.scheduling import until_asleep
from tests.support.waiting import until


def test_each_frame_has_its_own_lease_and_a_log_that_ends_in_its_receipt(studio):
    result = studio.render("--frames -2--1, 4")
    assert (result.returncode, result.stdout, studio.frames()) == (0, "", [-2, -1, 4])
    assert len({start["lease"] for start in studio.starts()}) == 3
    for start in studio.starts():
        *_, output, receipt = studio.log(int(start["frame"])).splitlines()
        assert output == f"output of {start['frame']}"
        assert receipt.startswith(
            f"farmd: receipt for lease {start['lease']}: GPU {start['gpu']} (simulated)"
        )
    until(lambda: not studio.farm.leases(), "the cards to drain")
    assert sorted(lease["frame"] for lease in studio.farm.get("/history")) == ["-1", "-2", "4"]
    assert re.search(r"frame 4 on GPU \d \(simulated\) took", result.stderr)
    assert "finish at" in result.stderr
    assert "\x1b" not in result.stderr
    assert (studio.folder / result.stderr.split("logs in ")[1].split("\n")[0]) == studio.record.parent


def test_repeated_ranges_add_up(used_studio):
    result = used_studio.render("--frames 3 --gpus 1 --frames -2--1, 3 --frames=1")
    frames = [start["frame"] for start in used_studio.starts()]
    assert (result.returncode, frames) == (0, ["3", "-2", "-1", "1"])


def until_in_line(studio, count):
    """A waiter can be overtaken between its first request and its second, after which its guardian sleeps."""
    studio.waiting(count)
    until_asleep(studio.farm.leases("waiting")[-1]["pid"])


def test_one_request_waits_so_others_and_pins_act_between_frames(studio):
    render = studio.begin("--frames 1-50", "hold")
    first = {start["gpu"]: start["frame"] for start in studio.started(2)}
    until_in_line(studio, 1)
    other = studio.farm.hold()
    until_in_line(studio, 2)
    studio.touch(f"go-{first['1']}")
    assert studio.started(3)[2]["frame"] == "3"
    studio.touch("go-3")
    assert cards_of(other) == "1"

    studio.pin(2, "exclude")
    studio.touch(f"go-{first['2']}")
    until(lambda: studio.farm.states()[2] == "excluded")
    studio.pin(0, "include")
    assert studio.started(4)[3]["gpu"] == "0"
    studio.touch("go")
    assert (ending(render)[0], studio.frames()) == (0, list(range(1, 51)))
    assert set(studio.cards()[3:]) == {"0"}


@pytest.mark.parametrize(("option", "at_once"), [("--count 2", 1), ("--share 10", 4), ("--gpus 2", 1)])
def test_as_many_frames_run_as_the_request_allows(used_studio, option, at_once):
    render = used_studio.begin(f"--frames 1-6 {option}", "hold")
    used_studio.started(at_once)
    used_studio.waiting(1)
    assert len(used_studio.farm.leases("active")) == at_once
    used_studio.touch("go")
    assert (ending(render)[0], used_studio.frames()) == (0, [1, 2, 3, 4, 5, 6])


def test_chunks_follow_steps_and_gaps(used_studio):
    code = "import sys; print('got', list(range(int(sys.argv[1]), int(sys.argv[2]) + 1, int(sys.argv[3]))))"
    options = ("--frames", "1-4,10-20x5", "--chunk", "3", "--logs", "my logs", "--quiet")
    result = used_studio.farm.command(
        "render", *options, "--", *python(code, "{start}", "{end}", "{step}"), cwd=used_studio.folder
    )
    logs = sorted(used_studio.folder.glob("my logs/*.log"))
    assert (result.returncode, "rendered" in result.stderr) == (0, False)
    assert [json.loads(re.search("got (.*)", log.read_text())[1]) for log in logs] == [
        [4],
        [1, 2, 3],
        [10, 15, 20],
    ]


def test_a_single_frame_command_skips_nothing_under_chunk(used_studio):
    result = used_studio.render("--frames 1-3 --chunk 3")
    assert (result.returncode, used_studio.frames()) == (0, [1, 2, 3])
    assert "one frame at a time" in result.stderr


def test_the_renderer_inherits_no_pipe_or_lock(used_studio):
    script = "ls /proc/$$/fd; readlink /proc/$$/fd/0 # {frame}"
    used_studio.farm.command("render", "--frames", "1", "--", "sh", "-c", script, cwd=used_studio.folder)
    assert used_studio.log(1).splitlines()[2:-1] == ["0", "1", "2", "/dev/null"]


def test_inside_a_lease_frames_fan_out_over_its_cards(new_farm, tmp_path):
    studio = Studio(new_farm("a6000-quad"), tmp_path)
    inner = [*FARMD, *studio.line("--frames 1-5", "hold", "fail@gpu=2")]
    outer = studio.farm.spawn("run", "--count", "2", "--gpus", "2,3", "--", *inner, cwd=studio.folder)
    assert sorted(start["gpu"] for start in studio.started(2)) == ["2", "3"]
    [lease] = studio.farm.leases()
    studio.touch("go")
    assert ending(outer)[0] == 0
    assert {start["lease"] for start in studio.starts()} == {lease["id"]}
    assert all(studio.cards(frame) in (["3"], ["2", "3"]) for frame in range(1, 6))
    assert "receipt" in studio.log(5).splitlines()[-1]


def test_an_inherited_grant_is_kept_to(used_studio):
    result = used_studio.render("--frames 1-4", "fail@frame=2", env={"CUDA_VISIBLE_DEVICES": "2"})
    assert (result.returncode, used_studio.cards()) == (1, ["2"] * 5)


@pytest.mark.parametrize(
    ("options", "command", "status", "complaint"),
    [
        ("--frames 1-99 --count 3", STANDIN, 69, "can never meet"),
        ("--frames 1-99", ["no-such-renderer", "{frame}"], 127, "command not found"),
        ("--frames 1-99 --gpus 1", ["sh", "-c", "no-such-renderer {frame}"], 127, "cannot be run"),
        ("--frames 1-99", STANDIN[:-1], 2, "put {frame}"),
        ("--frames 1-99 --renderer nope", STANDIN, 2, "nope"),
        ("--frames 1-99 --logs /dev/null/logs", STANDIN, 2, "--logs"),
        ("--frames 1-999999999", STANDIN, 2, "100,000 at most"),
        ("--frames 1-60000 --frames 60001-120000", STANDIN, 2, "100,000 at most"),
        ("--frames 1-99", [*STANDIN, "out.{Frame}.exr"], 2, "not a placeholder"),
        ("--frames 1 --resume --fresh", STANDIN, 2, "not allowed with"),
        ("--frames", STANDIN, 2, "expected one argument"),
    ],
)
def test_what_cannot_work_stops_the_run_at_once(used_studio, options, command, status, complaint):
    result = used_studio.farm.command("render", *options.split(), "--", *command, cwd=used_studio.folder)
    assert (result.returncode, result.stderr.count(complaint), used_studio.starts()) == (status, 1, [])
    assert "Traceback" not in result.stderr
    assert len(list(used_studio.folder.rglob("*.log"))) <= 2


def test_no_daemon_gives_69(new_farm, tmp_path):
    result = Studio(new_farm(start=False), tmp_path).render("--frames 1-9")
    assert (result.returncode, "no daemon answers" in result.stderr) == (69, True)


def test_wait_counts_only_while_no_frame_of_the_run_is_rendering(studio):
    holder = studio.farm.hold("--gpus", "1")
    cards_of(holder)
    refused = studio.render("--frames 1-4 --gpus 1 --wait 0", "hold")
    assert (refused.returncode, "the wait ran out" in refused.stderr) == (75, True)
    finish(holder)
    until(lambda: not studio.farm.leases(), "the card to drain")

    # Frame 2 renders throughout, so a slow change from frame 1 to frame 3 is no wait.
    render = studio.begin("--frames 1-4 --wait 0", "hold")
    studio.started(2)
    studio.waiting(1)
    studio.touch("go-1")
    studio.started(3)
    studio.pin(1, "exclude")
    studio.pin(2, "exclude")
    studio.touch("go")
    status, said = ending(render)
    assert (status, "the wait ran out" in said, studio.done) == (75, True, "1-3")
    studio.waiting(0)


def test_the_summary_names_frames_that_strayed_or_used_no_gpu(studio):
    stray = {"OTHER_CARD": studio.farm.uuid(2)}
    render = studio.begin("--frames 1-2 --gpus 1", "hold", "stray@frame=1", env=stray)
    until(lambda: any(lease["warnings"] for lease in studio.farm.leases("active")), "the stray to be seen")
    studio.touch("go-1")
    studio.started(2)
    [second] = until(lambda: [each for each in studio.farm.leases("active") if each["running"]])
    readings = set()  # a verdict takes two, and the first one seen may be from before the frame
    until(lambda: readings.add(studio.farm.get(f"/lease/{second['id']}")["measured_s"]) or len(readings) > 2)
    studio.touch("go")
    status, said = ending(render)
    assert status == 0
    assert "1 frame ran on ANOTHER card than the leased one: 1\n" in said
    assert "1 frame never touched a GPU: 2\n" in said


def test_a_worker_that_is_paused_does_not_run_out_the_wait(studio):
    render = studio.begin("--frames 1-2 --gpus 1 --wait 0", "hold")
    studio.started(1)
    studio.waiting(1)
    [next_frame] = studio.farm.leases("waiting")
    os.kill(next_frame["pid"], signal.SIGSTOP)
    try:
        studio.touch("go")
        until(lambda: studio.done == "1", "the first frame")
        done_at = time.monotonic()
        until(lambda: time.monotonic() > done_at + 2, "the shortest wait to pass")
    finally:
        os.kill(next_frame["pid"], signal.SIGCONT)
    assert (ending(render)[0], studio.frames()) == (0, [1, 2])
