"""A profile with patterns reads the output, which passes through unchanged all the same."""

import random
import subprocess

import pytest

from tests.support.farm import FARMD, finish, python
from tests.support.terminal import Terminal
from tests.support.waiting import until

AS_BLENDER = ("run", "--quiet", "--renderer", "blender", "--")
PROGRESS = "Fra:12 Mem:10M | Scene, ViewLayer | Sample 2/8"


@pytest.fixture
def farm(used_farm):
    return used_farm


def test_bytes_pass_through_unchanged_on_both_streams(farm):
    data = random.Random(1).randbytes(3 << 20)
    copy = python(
        "from sys import *; d = stdin.buffer.read(); stdout.buffer.write(d); stderr.buffer.write(d[::-1])"
    )
    done = farm.command(*AS_BLENDER, *copy, input=data, text=False)
    assert (done.stdout == data, done.stderr == data[::-1]) == (True, True)


def test_two_streams_into_one_file_keep_their_order(farm):
    script = "for i in $(seq 300); do echo $i; echo $i >&2; done"
    merged = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = farm.command(*AS_BLENDER, "sh", "-c", script, **merged)
    assert done.stdout.split() == [str(number) for number in range(1, 301) for _ in range(2)]


def test_progress_reaches_the_lease_and_half_a_line_is_not_held_back(farm):
    run = farm.spawn(*AS_BLENDER, "sh", "-c", f"echo '{PROGRESS}'; printf half; cat")
    assert run.stdout.read(len(PROGRESS) + 5) == f"{PROGRESS}\nhalf"
    until(lambda: [(lease["frame"], lease["percent"]) for lease in farm.leases()] == [("12", 25)])
    assert finish(run) == 0


def test_without_patterns_the_command_writes_straight_to_the_callers_file(farm, tmp_path):
    with open(tmp_path / "log", "w") as log:
        farm.command("run", "--", "readlink", "/proc/self/fd/1", capture_output=False, stdout=log)
    assert (tmp_path / "log").read_text() == f"{tmp_path / 'log'}\n"


def test_in_a_terminal_the_command_has_a_terminal_of_the_same_size(farm):
    script = (
        f"import os\nprint({PROGRESS!r})\nwhile input(): print(tuple(os.get_terminal_size()), end='!\\n')"
    )
    with Terminal([*FARMD, *AS_BLENDER, *python(script)], farm.env, (30, 100)) as terminal:
        until(lambda: [lease["percent"] for lease in farm.leases()] == [25])
        terminal.type("size\n")
        terminal.expect("(100, 30)!\r\n")
        terminal.resize((40, 120))
        until(lambda: terminal.type("size\n") or terminal.shows("(120, 40)"))
        assert b"\r\r" not in terminal.screen


def test_a_known_failure_is_pointed_out_and_the_exit_status_is_still_the_commands(farm):
    line = "Error: Found no Cycles device of the specified type"
    done = farm.command(*AS_BLENDER, "sh", "-c", f"echo '{line}'")
    assert (done.returncode, done.stdout) == (0, f"{line}\n")
    assert "known problem" in done.stderr


def test_farmds_lines_do_not_continue_a_line_that_the_renderer_left_open(farm):
    script = "printf 'Fra:1 | Sample 2/8\\nhalf'; read go; printf rest"
    merged = {"env": {"OPENJD_SESSION_WORKING_DIR": "."}, "stderr": subprocess.STDOUT}
    run = farm.spawn("run", "--renderer=blender", "--", "sh", "-c", script, **merged)
    assert [run.stdout.readline() for _ in range(4)][2:] == ["half\n", "openjd_progress: 25.0\n"]
    assert run.communicate("go\n")[0].startswith("rest\nfarmd: receipt")


def test_the_notice_of_a_stop_does_not_continue_an_open_line(farm):
    run = farm.spawn(
        *AS_BLENDER, "sh", "-c", f"printf '{PROGRESS}\\nhalf'; exec cat", stderr=subprocess.STDOUT
    )
    [lease] = until(lambda: [lease for lease in farm.leases() if lease["percent"] == 25])
    assert farm.command("revoke", lease["id"]).returncode == 0
    assert run.stdout.read().startswith(f"{PROGRESS}\nhalf\nfarmd: stopping the task")
