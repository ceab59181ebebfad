"""The queue outlasts its terminal, its runner, its daemon, an upgrade and a damaged store."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import farmd
from farmd.assets import asset_folder
from tests.render.studio import STANDIN, is_gone
from tests.shots.night import Night, end_at_once, with_last_argument
from tests.support.chat import Chat
from tests.support.farm import FARMD, python
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def test_submits_and_runners_at_the_same_moment_lose_no_shot_and_render_no_frame_twice(night):
    lines = [("submit", "--frames", f"{n}1-{n}3", "--", *STANDIN) for n in range(1, 7)]
    submits = [night.farm.spawn(*line, cwd=night.folder) for line in lines]
    until((night.queue / "queue.db").exists, "the first submit", 120)
    command = [sys.executable, "-m", "farmd.shots.runner", str(night.queue)]
    rivals = [subprocess.Popen(command, env=night.farm.env) for _ in range(3)]
    said = [each.communicate(timeout=120) for each in submits]
    assert [each.returncode for each in submits] == [0] * 6, said
    shots = [printed.strip() for printed, _ in said]
    night.shots("wait", *shots)
    assert night.listed().keys() == set(shots)
    assert night.frames() == [10 * n + frame for n in range(1, 7) for frame in (1, 2, 3)]
    assert [each.wait(60) for each in rivals] == [0] * 3


def test_a_closed_terminal_changes_nothing_and_a_killed_runner_comes_back_by_itself(night):
    script = "import subprocess, sys; subprocess.run(sys.argv[1:]); print(flush=True); sys.stdin.read()"
    line = python(script, *FARMD, "submit", "--frames", "1-4", "--", *STANDIN, "hold@frame=3", "hold@frame=4")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    shell = subprocess.Popen(line, env=night.farm.env, cwd=night.folder, start_new_session=True, **pipes)
    shot, _ = night.farm.adopt(shell).stdout.readline().strip(), shell.stdout.readline()
    night.reaches(shot, frames_done=2)
    night.started(4)
    worker = night.worker
    os.killpg(shell.pid, signal.SIGHUP)
    shell.wait(60)
    assert night.worker == worker

    worker.kill()
    starts = night.started(6)
    assert all(is_gone(start["pids"][0]) for start in starts[:4])
    night.touch("go")
    night.reaches(shot, state="done")
    assert night.frames() == [1, 2, 3, 3, 4, 4]


def test_a_shot_with_no_runner_does_not_look_alive_and_any_command_wakes_it(night):
    shot = night.submit("--frames 1-2", "hold")
    night.started(2)
    night.on_page(shot, state="rendering", alive=True)
    night.worker.parent().terminate()  # as systemd stops the unit
    until(lambda: not night.runners(), "both of the runner's processes to end")
    night.on_page(shot, alive=False, frames_rendering=0)
    night.touch("go")
    assert "your queue had stopped" in night.shots("show", shot)
    night.reaches(shot, state="done")


def test_a_shot_that_ends_while_the_daemon_is_away_is_announced_once_it_is_back(new_farm, tmp_path):
    with Chat() as chat, Night(new_farm(settings=f'[notify]\nwebhook = "{chat.url}"\n'), tmp_path) as night:
        shot = night.submit("--frames 1-2", "hold")
        night.started(2)
        night.farm.kill()
        night.touch("go")
        night.reaches(shot, state="done")
        night.kill_runner()
        later = night.farm.command("submit", "--frames", "3", "--", *STANDIN, cwd=night.folder)
        assert "the shot waits" in later.stderr
        night.farm.start()
        night.shots("wait", later.stdout.strip())
        night.on_page(shot, state="done", frames_done=2)
        for words in ("1 of 1 frames", "2 of 2 frames"):  # each shot's own process tells the daemon
            until(lambda words=words: any(words in post["text"] for post in chat.accepted), "the webhook")
        assert sum("2 of 2 frames done" in post["text"] for post in chat.accepted) == 1
        assert night.frames() == [1, 2, 3]


def test_after_a_reboot_the_runner_starts_a_daemon_that_is_no_service(new_farm, tmp_path):
    """The default address is moved to the farm's own port, away from any real daemon."""
    farm = new_farm(start=False)
    (tmp_path / "sitecustomize.py").write_text(
        "from farmd import protocol\nfrom farmd.host import system\n"
        f"protocol.DEFAULT_PORT, protocol.DEFAULT_URL = {farm.port}, {farm.url!r}\n"
        "system.service_is_installed = lambda: False\n"
    )
    farm.env |= {"PYTHONPATH": str(tmp_path), "FARMD_SIMULATE": "workstation"}
    try:
        with Night(farm, tmp_path) as night:
            shot = night.submit("--frames 1", "hold")
            night.started(1)
            end_at_once([*with_last_argument(f"--port={farm.port}"), *night.runners()])
            night.touch("go")
            del farm.env["FARMD_SIMULATE"]  # as at boot, where only the stored shot has it
            night.shots("wait", shot)
            assert night.frames() == [1, 1]
    finally:
        end_at_once(with_last_argument(f"--port={farm.port}"))


def test_after_an_upgrade_running_frames_finish_and_the_new_code_takes_over(night, tmp_path):
    installed = tmp_path / "site" / "farmd"
    shutil.copytree(Path(farmd.__file__).parent, installed)
    shutil.copytree(asset_folder("migrations"), installed / "_migrations", dirs_exist_ok=True)
    night.farm.env |= {"PYTHONPATH": str(installed.parent)}
    shot = night.submit("--frames 1-4", "hold")
    night.reaches(shot, frames_rendering=2)
    old = night.worker
    with open(installed / "version.py", "a") as file:
        file.write("\n__version__ += '+next'\n")
    until(lambda: "upgraded" in (night.summary(shot).reason or ""), "the runner to notice")
    assert night.summary(shot).state == "rendering"
    night.touch("go")
    night.reaches(shot, state="done")
    assert not old.is_running()
    assert night.frames() == [1, 2, 3, 4]


def test_a_store_that_is_damaged_in_mid_shot_is_set_aside_and_no_frame_is_lost(night):
    shot = night.submit("--frames 1-3", "hold")
    night.reaches(shot, frames_rendering=2)
    (night.queue / "rubbish").write_bytes(b"not a database" * 999)
    (night.queue / "rubbish").replace(night.queue / "queue.db")
    until(lambda: not night.farm.leases("waiting"), "the shot to stop asking")
    night.touch("go")
    until(lambda: not night.runners(), "the runner to leave")
    [aside] = night.queue.glob("queue-damaged-*.db")
    assert str(aside) in night.shots("wait", night.submit("--frames 1-3 --resume", "hold"))
    assert aside.read_bytes() == b"not a database" * 999
    assert night.frames() == [1, 2, 3]


def test_a_shot_that_cannot_be_read_fails_alone(night):
    shots = [night.submit(f"--frames {frame}", "hold") for frame in (1, 2, 3)]
    night.kill_runner()
    with contextlib.closing(sqlite3.connect(night.queue / "queue.db")) as database, database:
        database.execute("UPDATE specs SET spec = substr(spec, 1, 99) WHERE id = ?", shots[:1])
        database.execute("UPDATE specs SET format = 99 WHERE id = ?", shots[1:2])
    night.touch("go")
    night.shots("wait", shots[2])
    assert "damaged" in night.shots("wait", shots[0], status=2)
    assert "newer farmd" in night.shots("wait", shots[1], status=2)
    night.shots("remove", *shots)
    assert night.listed() == {}


def test_after_a_reboot_a_shot_waits_for_its_disk_to_be_mounted(night):
    shot = night.submit("--frames 1", "hold")
    night.kill_runner()
    night.touch("go")
    with contextlib.closing(sqlite3.connect(night.queue / "queue.db")) as database, database:
        database.execute("UPDATE shots SET submitted_at = 0")  # before this boot
    away = night.folder.rename(night.folder.with_name("not mounted"))
    night.shots()
    until(lambda: "after the reboot" in (night.summary(shot).reason or ""), "the shot to wait")
    assert not night.folder.exists()
    away.rename(night.folder)
    night.reaches(shot, state="done", reason=None)


def test_a_runner_whose_folder_is_deleted_leaves(night):
    night.submit("--frames 1", "hold")
    [start] = night.started(1)
    night.queue.rename(night.queue.with_name("moved"))
    until(lambda: not night.runners() and is_gone(start["pids"][0]), "the runner to leave")
    assert not night.queue.exists()
