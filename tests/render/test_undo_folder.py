"""The hidden folder by itself: kills between any two steps, other machines, links, age and room."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from farmd.render.disks import lack_of_room
from farmd.render.undo import aside, index, restoring
from farmd.render.undo.keeper import Backup, Keeper
from farmd.render.undo.owners import SILENT_S

SHOT, OTHER = "aaaaaa", "bbbbbb"
# It ends itself at once before its Nth change to the disk.
DYING = """
import os, sys
from farmd.render.undo import index, restoring
from farmd.render.undo.keeper import Backup, Keeper
left, path, ending = int(sys.argv[1]), sys.argv[2], sys.argv[3]
def step(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") and ".farmd-undo" in str(arguments):
        left -= 1
        if not left:
            os._exit(9)
sys.addaudithook(step)
if ending == "undo":
    sys.exit(len(restoring.undo(index.read("aaaaaa")).left))
backup = Backup(Keeper("aaaaaa", "shot", False), None)
backup.take(path)
os.makedirs(os.path.dirname(path), exist_ok=True)
with open(path, "w") as file:
    file.write("new")
if ending == "hold":
    print(flush=True)
    sys.stdin.read()
    os._exit(9)
backup.accept([path]) if ending == "accept" else backup.close()
"""


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    for name in "XDG_STATE_HOME", "LOCALAPPDATA":
        monkeypatch.setenv(name, str(tmp_path / "state"))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "out é").mkdir()
    (path := tmp_path / "out é" / "f.rat").write_text("old")
    return path


def dying(steps, path, ending):
    return subprocess.run([sys.executable, "-c", DYING, str(steps), path, ending], input=b"").returncode


def replace(path, text, shot=SHOT):
    backup = Backup(Keeper(shot, "shot", True), None)
    assert backup.take(str(path))
    path.write_text(text)
    backup.accept([str(path)])
    return backup


def undo(shot=SHOT):
    return restoring.undo(index.read(shot))


def contents(folder):
    return sorted(each.read_text() for each in folder.rglob("*.rat"))


def the_mark(folder):
    [mark] = folder.rglob("*.mark")
    return mark


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["accept", "reject", "undo"])
def test_a_kill_at_any_step_loses_nothing_and_leaves_no_failed_picture(tmp_path, ending):
    for steps in itertools.count(1):
        (folder := tmp_path / str(steps)).mkdir()
        (path := folder / "f.rat").write_text("old")
        if ending == "undo":
            replace(path, "new")
        status = dying(steps, path, ending)
        Keeper(OTHER, "next", True).prepare([str(path)])
        assert not list(folder.rglob("*.mark"))
        if ending == "reject":
            assert path.read_text() == "old"
        if index.read(SHOT):
            undo()
        assert path.read_text() == "old"
        assert contents(folder) in (["new", "old"], *[["old"]] * (ending != "undo"))
        if not status:
            break
    assert steps > 4


def test_a_killed_tries_picture_goes_even_if_its_folder_was_new(tmp_path):
    path = tmp_path / "new" / "0001" / "f.rat"
    assert dying(0, path, "hold") == 9
    assert not Keeper(OTHER, "next", True).is_taken(str(path))
    assert (path.exists(), (tmp_path / aside.NAME).exists()) == (False, False)
    assert (path.parent / aside.NAME / SHOT / "failed" / "f.rat").read_text() == "new"


def test_a_live_process_keeps_its_mark(path):
    command, keeper = [sys.executable, "-c", DYING, "0", path, "hold"], Keeper(OTHER, "next", True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        keeper.prepare([str(path)])
        assert (Backup(keeper, None).take(str(path)), path.read_text()) == (False, "new")
        assert index.read(SHOT).is_running
    assert (keeper.is_taken(str(path)), path.read_text()) == (False, "old")


@pytest.mark.parametrize("emptied", [False, True])
def test_a_mark_of_another_machine_or_of_a_power_cut_holds_until_it_falls_silent(path, emptied):
    dying(0, path, "hold")
    mark, keeper = the_mark(path.parent), Keeper(OTHER, "next", True)
    fields = json.loads(mark.read_text())
    fields["process"][0] = "elsewhere"
    mark.write_text("" if emptied else json.dumps(fields))
    assert keeper.is_taken(str(path))
    for each in mark, path:
        os.utime(each, (0, time.time() - SILENT_S - 5))
    keeper.prepare([str(path)])
    assert (path.read_text(), contents(path.parent)) == ("old", ["new", "old"])


def test_a_picture_made_long_after_the_kill_stays(path):
    dying(0, path, "hold")
    os.utime(the_mark(path.parent), (0, time.time() - 2 * SILENT_S))
    path.write_text("by hand")
    Keeper(OTHER, "next", True).prepare([str(path)])
    assert path.read_text() == "by hand"
    assert (undo().restored, path.read_text()) == ([str(path)], "old")


def test_undo_after_a_kill_names_the_picture_that_it_puts_back(path):
    dying(0, path, "hold")
    assert (undo().restored, path.read_text()) == ([str(path)], "old")


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can give a file to another user")
@pytest.mark.parametrize(("owner", "left"), [(4321, "old"), (0, "new")])
def test_another_users_mark_speaks_only_for_her_own_file(path, owner, left):
    dying(0, path, "hold")
    os.chown(the_mark(path.parent), 4321, -1)
    os.chown(path, owner, -1)
    Keeper(OTHER, "next", True).prepare([str(path)])
    assert (path.read_text(), contents(path.parent)) == (left, ["new", "old"])


def test_every_version_can_be_had_through_undo(path):
    replace(path, "first")
    replace(path, "redone")
    done = undo()
    assert (path.read_text(), done.later) == ("old", 1)
    undo(done.keeper.id)
    assert path.read_text() == "redone"
    assert (undo().later, path.read_text()) == (0, "first")
    assert (undo().restored, contents(path.parent)) == ([], ["first", "old", "redone"])


def test_a_frame_that_passed_in_a_chunk_can_still_fail(path):
    [place] = replace(path, "wrong").reject([str(path)], [str(path)], ())
    assert (path.read_text(), Path(place).read_text(), undo().restored) == ("old", "wrong", [])


@pytest.mark.parametrize("leaves_copies", [False, True])
def test_a_file_that_the_renderer_did_not_write_comes_back_and_no_folder_stays(path, leaves_copies):
    backup, inode = Backup(Keeper(SHOT, "shot", True), None, leaves_copies), path.stat().st_ino
    backup.take(str(path))
    assert path.exists() == leaves_copies
    backup.accept([str(path)])
    assert (path.stat().st_ino, os.listdir(path.parent)) == (inode, ["f.rat"])


@pytest.mark.skipif(os.name == "nt", reason="links and modes")
def test_a_link_stays_and_the_hidden_folder_is_as_open_as_its_parent(path, tmp_path):
    path.parent.chmod(0o2775)
    (link := tmp_path / "link.rat").symlink_to(path)
    replace(link, "new")
    assert (link.is_symlink(), path.read_text()) == (True, "new")
    folders = [each for each in path.parent.rglob("*") if each.is_dir()]
    assert [each.stat().st_mode & 0o7777 for each in folders] == [0o2775] * 3
    undo()
    assert link.read_text() == "old"


def test_a_picture_that_cannot_be_moved_is_named(path):
    (path.parent / aside.NAME).write_text("in the way")
    backup = Backup(Keeper(SHOT, "shot", True), None)
    assert (backup.take(str(path)), backup.unprotected[0], path.read_text()) == (True, str(path), "old")


def date(folder, shot, days_ago):
    for each in (folder / aside.NAME / shot / "replaced", *folder.parent.rglob(f"{shot}.jsonl")):
        os.utime(each, (0, time.time() - days_ago * 86_400))


def test_what_is_older_than_seven_days_is_cleared(path):
    replace(path, "a")
    replace(path, "b", OTHER)
    date(path.parent, SHOT, 7.1)
    date(path.parent, OTHER, 6.9)
    index.clear_expired()
    assert (contents(path.parent), index.ids()) == (["a", "b"], [OTHER])


@pytest.mark.parametrize(("fitting", "left"), [(4, ["a", "b", "c"]), (1, ["c"])])
def test_the_oldest_is_given_up_for_room_and_no_more_than_needed(path, monkeypatch, fitting, left):
    for days_ago, (text, shot) in zip((3, 2, 1), {"a": OTHER, "b": "cccccc", "c": SHOT}.items(), strict=True):
        replace(path, text, shot)
        date(path.parent, shot, days_ago)
    monkeypatch.setattr("farmd.render.disks._has_room", lambda *_: len(contents(path.parent)) < fitting)
    trouble = lack_of_room([str(path.parent)], 1, False, lambda *both: bool(index.make_room(*both, SHOT)))
    assert (contents(path.parent), trouble.has_passed) == (left, fitting > 1)
