"""A queue that 1.1.0 left half rendered, when the power failed, goes on under today's code."""

import contextlib
import fcntl
import json
import re
import shlex
import sqlite3
import subprocess

import psutil
import pytest

from tests.compat.folders import OUTPUT, RENDERER, Folder
from tests.compat.releases import Installation, lost
from tests.support.farm import Farm
from tests.support.waiting import until

PROFILE = """
executables = ["lumen"]
[[gpu]]
args = ["--card", "{uuid}"]
position = "start"
[frames]
args = ["--frame", "{start}"]
[output]
files = ['wrote (.+)']
"""
WRITE_UNIT = """
from farmd.host.user_service import install_steps
[step] = [each for each in install_steps() if each.description.startswith("write")]
step.perform()
"""
COLD = [*OUTPUT, "--", *RENDERER, "{frame}"]
ON_DONE = ("--on-done", "echo $FARMD_SHOT_STATE >> ended")
# Sentences for people, and estimates.
PASSING = {"reason", "frames_per_hour", "finish_at"}


class Queue:
    def __init__(self, farm, installed, folder):
        self.farm, self.installed, self._folder = farm, installed, folder
        farm.env["XDG_STATE_HOME"] = str(folder / "state")
        self.store = folder / "state/farmd/shots"
        self.ids, self.folders = {}, {}

    def submit(self, name, gpu, *words, signs=()):
        folder = self.folders[name] = Folder(self._folder / "prójekt 1" / name, *signs)
        line = ("submit", "--label", name, "--frames", "1-3", "--gpus", gpu, "--retries", 0, *words)
        self.ids[name] = self.installed.output(self.farm, *line, cwd=folder.path, env={"SHOW": name}).strip()

    def shots(self, verb, name, *words, status=0):
        found, printed = self.installed.command(self.farm, "shots", verb, self.ids[name], *words)
        assert found == status, printed

    def listed(self):
        return {
            shot["name"]: shot for shot in json.loads(self.installed.output(self.farm, "shots", "--json"))
        }

    def shown(self, name):
        return json.loads(self.installed.output(self.farm, "shots", "show", self.ids[name], "--json"))

    def reaches(self, name, **wanted):
        def is_shown():
            shot = self.farm.http.get(f"/shots/{self.ids[name]}").json()
            return all(shot.get(key) == value for key, value in wanted.items())

        until(is_shown, f"{name} to have {wanted}", 90)

    def holds(self, name, frame):
        until(lambda: frame in self.folders[name].frames(), f"frame {frame} of {name}", 90)
        self.reaches(name, frames_done=frame - 1)

    def cut_power(self):
        """Every process of this queue stops before any of them dies, so none reacts to another's death."""
        stopped = set()
        while found := set(self._processes()) - stopped:
            stopped |= found
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
        for process in stopped:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(self._processes()), "the queue's processes to end")

    def _processes(self):
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("XDG_STATE_HOME") == self.farm.env["XDG_STATE_HOME"]:
                yield process


def end_some_shots(queue):
    queue.submit("done", 0, *ON_DONE, *COLD)
    queue.submit("redo asked", 0, *COLD)
    queue.submit("failed", 1, *COLD, signs=["fail-2"])
    queue.submit("cancelled", 2, *COLD, signs=["hold-2"])
    queue.submit("paused", 3, *COLD, signs=["hold-2"])
    queue.holds("cancelled", 2)
    queue.shots("cancel", "cancelled")
    queue.holds("paused", 2)
    queue.shots("pause", "paused")
    queue.folders["paused"].mend()
    queue.reaches("paused", state="paused", frames_done=2)
    for name, state in {"done": "done", "redo asked": "done", "failed": "failed"}.items():
        queue.reaches(name, state=state)


def fill_the_cards(queue, lumen):
    queue.submit("cold", 0, *ON_DONE, *COLD, signs=["hold-3"])
    queue.submit("warm", 1, "--warm", "--per-card", 1, *OUTPUT, "--", *RENDERER, signs=["hold-3"])
    queue.submit("own profile", 2, "--", lumen, signs=["hold-3"])
    queue.submit("pause asked", 3, *COLD, signs=["hold-2"])
    for name, frame in {"cold": 3, "warm": 3, "own profile": 3, "pause asked": 2}.items():
        queue.holds(name, frame)
    queue.submit("never started", 0, *COLD)
    queue.submit("urgent", 0, *COLD)
    queue.shots("priority", "urgent", 5)


def ask_a_dead_runner(queue):
    """The commands take the held lock for a runner, store their wishes, and wait for it in vain."""

    def stored():
        with contextlib.closing(sqlite3.connect(queue.store / "queue.db")) as store:
            return store.execute("SELECT sum(revision) FROM shots").fetchone()[0]

    with open(queue.store / "runner.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = stored()
        queue.installed.spawn(queue.farm, "shots", "pause", queue.ids["pause asked"])
        queue.installed.spawn(queue.farm, "shots", "redo", queue.ids["redo asked"], "2")
        until(lambda: stored() == before + 2, "both wishes to be stored")
        queue.cut_power()


def installed_unit(queue, home):
    """The command of the unit that `farmd service install --user` writes. No systemd hears of it."""
    env = queue.farm.env | {"HOME": str(home)}
    subprocess.run([queue.installed.python, "-P", "-c", WRITE_UNIT], env=env, check=True)
    [unit] = home.rglob("*.service")
    return shlex.split(re.search(r"(?m)^ExecStart=(.*)", unit.read_text())[1])


@pytest.fixture(scope="module")
def queue(sources, tmp_path_factory):
    """After the upgrade and a reboot, once all that can be rendered has been."""
    folder = tmp_path_factory.mktemp("night")
    with Farm(folder / "home", "a6000-quad") as farm, contextlib.ExitStack() as ending:
        queue = Queue(farm, Installation(folder / "installed", sources, "1.1.0"), folder)
        ending.callback(queue.cut_power)
        (farm.home / "profiles").mkdir()
        (farm.home / "profiles/lumen.toml").write_text(PROFILE)
        (lumen := folder / "lumen").write_text(f'#!/bin/sh\nexec {shlex.join(RENDERER)} "$@"\n')
        lumen.chmod(0o755)
        queue.installed.serve(farm)
        end_some_shots(queue)
        fill_the_cards(queue, lumen)
        queue.listed_then = queue.listed()
        queue.shown_then = {name: queue.shown(name) for name in ("done", "failed", "cancelled", "paused")}
        unit = installed_unit(queue, folder / "user")
        queue.cut_power()
        ask_a_dead_runner(queue)
        queue.pictures_then = {name: each.pictures() for name, each in queue.folders.items()}

        queue.installed.upgrade()
        for each in queue.folders.values():
            each.mend()
        farm.start()
        farm.adopt(subprocess.Popen(unit, env=farm.env, cwd="/", stdin=subprocess.DEVNULL))
        for name in ("cold", "warm", "own profile", "never started", "urgent"):
            queue.reaches(name, state="done")
        until(lambda: len(queue.folders["redo asked"].frames()) > 3, "the redo", 90)
        queue.shots("wait", "redo asked")
        queue.listed_now = queue.listed()
        queue.shown_now = {name: queue.shown(name) for name in queue.shown_then}
        queue.frames_now = {name: each.frames() for name, each in queue.folders.items()}
        yield queue


def test_only_the_frames_that_were_not_finished_are_rendered(queue):
    assert queue.frames_now == {
        **{name: [1, 2, 3] for name in ("done", "failed", "never started", "urgent")},
        **{name: [1, 2] for name in ("cancelled", "paused", "pause asked")},
        **{name: [1, 2, 3, 3] for name in ("cold", "warm", "own profile")},
        "redo asked": [1, 2, 2, 3],
    }
    changed = {
        (name, frame)
        for name, pictures in queue.pictures_then.items()
        for frame, picture in pictures.items()
        if queue.folders[name].pictures()[frame] != picture
    }
    assert changed == {("redo asked", 2)}


def test_each_shot_is_listed_as_it_stands(queue):
    assert {name: (shot["state"], shot["frames_done"]) for name, shot in queue.listed_now.items()} == {
        **dict.fromkeys(("done", "redo asked", "cold", "warm", "own profile"), ("done", 3)),
        **dict.fromkeys(("never started", "urgent"), ("done", 3)),
        "failed": ("failed", 2),
        "cancelled": ("cancelled", 1),
        "paused": ("paused", 2),
        "pause asked": ("paused", 1),
    }
    for name, then in queue.listed_then.items():
        kept = ("id", "submitted_at", "frames_total", "priority")
        assert not lost(
            then, queue.listed_now[name], PASSING if name in queue.shown_then else then.keys() - kept
        )


def test_a_shot_that_nothing_has_touched_is_shown_as_before(queue):
    assert [frame["state"] for frame in queue.shown_then["failed"]["frames"]] == ["done", "failed", "done"]
    assert not lost(queue.shown_then, queue.shown_now, PASSING)


def test_a_shot_keeps_its_priority_its_variables_and_its_profile(queue):
    assert queue.listed_now["urgent"]["ended_at"] < queue.listed_now["never started"]["ended_at"]
    assert queue.folders["urgent"].starts()[0] == ["1", "urgent"]
    assert queue.folders["own profile"].starts()[-1][:4] == ["3", "--card", queue.farm.uuid(2), "--frame"]


def test_on_done_runs_once(queue):
    for name in ("done", "cold"):
        queue.shots("wait", name)
        assert (queue.folders[name].path / "ended").read_text() == "done\n"


@pytest.mark.parametrize(
    ("verb", "name", "frames"),
    [
        ("redo", "failed", [1, 2, 2, 3]),
        ("resume", "cancelled", [1, 2, 2, 3]),
        ("resume", "paused", [1, 2, 3]),
        ("resume", "pause asked", [1, 2, 2, 3]),
    ],
)
def test_a_shot_is_taken_up_again(queue, verb, name, frames):
    queue.shots(verb, name)
    queue.shots("wait", name)
    assert queue.folders[name].frames() == frames
    assert sorted(queue.folders[name].pictures()) == [1, 2, 3]
