"""The same command, run again."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from farmd.cli.render import parse_plans
from farmd.protocol import UsageError
from farmd.render.earlier_runs import CommandLock, inherit
from farmd.render.journal import Journal
from farmd.render.rules.entries import TookStock, Verdict
from farmd.render.rules.versions import Inputs
from farmd.render.shot import Shot, command_hash
from farmd.shots import specs
from farmd.states import FrameState
from tests.render.studio import ending
from tests.support.waiting import until


@pytest.fixture
def farm(used_farm):
    return used_farm


def test_unfinished_resumes_and_finished_or_changed_starts_afresh(studio):
    def again(options=""):
        before = len(studio.starts())
        arguments = "fail@frame=2", "shot.blend", "--password=s3cret"
        said = studio.render(f"--frames 1-3 --retries 0 {options}", *arguments).stderr
        return studio.frames(since=before), said

    scene = studio.folder / "shot.blend"
    scene.write_text("one")
    assert again()[0] == [1, 2, 3]
    frames, said = again()
    assert (frames, "resuming: 2 of 3 done earlier" in said) == ([2], True)
    assert again("--fresh")[0] == [1, 2, 3]
    scene.write_text("two!")
    frames, said = again()
    assert (frames, "the scene file has changed" in said) == ([1, 2, 3], True)
    scene.write_text("three")
    studio.touch("mended")
    assert again("--resume")[0] == [2]
    frames, said = again("--resume")
    assert (frames, "nothing is missing" in said) == ([], True)
    frames, said = again()
    assert (frames, "the last run of this command finished" in said) == ([1, 2, 3], True)
    assert "s3cret" not in studio.record.read_text()


def test_a_run_that_keeps_pictures_of_an_older_scene_names_them(studio):
    def again():
        return studio.paint("--frames 1-3 --skip-existing", "shot.blend").stderr

    (scene := studio.folder / "shot.blend").write_text("one")
    again()
    assert studio.painted() == [1, 2, 3]
    scene.write_text("two!")
    (studio.folder / "out/f.0001.png").unlink()
    assert "warning: the scene has changed since the pictures of frames 2-3 were made" in again()
    assert studio.painted() == [1]


def test_different_commands_share_neither_folder_nor_record(studio):
    for options, rule in (("--frames 1-2", "a"), ("--frames 1-2", "b"), ("--frames 1-3", "a")):
        studio.render(f"{options} --retries 0", "fail@frame=2", rule)
    assert studio.frames() == [1, 1, 1, 2, 2, 2, 3]
    assert len(list(studio.folder.glob("farmd-logs/*"))) == 3


def test_a_second_run_of_the_same_command_is_refused(studio):
    first = studio.begin("--frames 1-3", "hold")
    studio.started(2)
    second = studio.render("--frames 1-3 --fresh", "hold")
    assert (second.returncode, "being rendered already" in second.stderr) == (75, True)
    studio.touch("go")
    assert (ending(first)[0], studio.frames(), studio.done) == (0, [1, 2, 3], "1-3")


@pytest.mark.slow
def test_a_refused_start_leaves_the_record_alone(studio):
    studio.touch("a.blend")
    studio.render("--frames 1-2 --retries 0", "fail@frame=2", "a.blend")
    (studio.folder / "a.blend").write_text("saved again")
    assert (studio.render("--frames 1-2 --gpus 9", "fail@frame=2", "a.blend").returncode, studio.done) == (
        69,
        "1",
    )


@pytest.fixture
def shot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FARMD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NOT_TEXT", "caf\udce9")
    return parse_plans(["--frames", "1-3", "--resume", "--", sys.executable, "{frame}"])[0][0].shot


def journal_of(shot):
    journal = Journal(shot.heading, shot.new_state(), [TookStock("scenes", 1)])
    journal.save_to(shot.record_path, CommandLock(shot).renew)
    return journal


def finish(journal, frame):
    journal.add(Verdict(frame, FrameState.DONE))
    until(lambda: journal.flush() is None or journal.is_saved, "the journal to be saved")


@pytest.fixture
def record(shot):
    journal = journal_of(shot)
    for frame in (1, 2):
        finish(journal, frame)
    return Path(shot.record_path)


def load(shot):
    """The frames that are taken over, and what the user is told."""
    inheritance = inherit(shot, Inputs())
    return set(inheritance.done), inheritance.note


def first_release_record(shot, **changes):
    path = Path(shot.spec.logs, f"record-{shot.hash[:12]}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"version": 1, "command": shot.hash, "scenes": "", "done": "1-2", **changes}
    path.write_text(json.dumps(content, indent=2))
    return path


@pytest.mark.parametrize("profile", ["cuda", "blender", "maya"])
def test_a_shot_survives_being_stored(shot, profile):
    options = ["--frames", "3,1", "--renderer", profile, "--gpus", "1,2", "--output", "é.####.png"]
    made = parse_plans([*options, "--", sys.executable, "{frame}"])[0][0].shot
    read = specs.unpack(specs.pack(made.spec))
    assert (read, read.env["NOT_TEXT"]) == (made.spec, "caf\udce9")
    assert Shot(read).launch.prepared.profile.name == profile


def test_a_deleted_current_folder_is_one_line(shot, tmp_path):
    (tmp_path / "gone").mkdir()
    os.chdir("gone")
    os.rmdir("../gone")
    with pytest.raises(UsageError, match="current folder has been deleted"):
        parse_plans(["--frames", "1", "--", sys.executable, "{frame}"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_by_hand_is_read(shot, record, encoding):
    record.write_bytes(
        record.read_text().replace('"frame": 2', '"frame": 3').replace("\n", "\r\n").encode(encoding)
    )
    assert load(shot)[0] == {1, 3}
    record.unlink()
    old = first_release_record(shot, done="1, 3, 99")
    old.write_bytes(old.read_text().replace("\n", "\r\n").encode(encoding))
    assert load(shot)[0] == {1, 3}


def test_a_finished_record_of_the_first_release_resumes_a_longer_range(shot):
    spec = shot.spec
    shorter = command_hash(spec.folder, spec.argv, [1, 2])
    first_release_record(Shot(spec._replace(frames="1-2", logs=spec.logs[:-8] + shorter[:8])))
    assert (load(shot)[0], load(Shot(spec._replace(resume=False)))[0]) == ({1, 2}, set())


def test_a_power_cut_at_any_byte_costs_only_the_line_being_written(shot, record):
    whole = record.read_bytes()
    last_line_at = whole.rindex(b"\n", 0, -1) + 1
    for size in range(last_line_at, len(whole) - 1):
        record.write_bytes(whole[:size] + bytes(size % 3))
        assert load(shot)[0] == {1}


def test_each_line_reaches_the_disk_and_a_deleted_record_is_written_again(shot, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    journal = journal_of(shot)
    for frame in (1, 2, 3):
        finish(journal, frame)
        assert os.path.getsize(shot.record_path) in synced
        if frame == 2:
            shutil.rmtree(shot.spec.logs)
    assert load(shot)[0] == {1, 2, 3}


@pytest.mark.parametrize("content", [b"", b'{"version": 2, "com', b"\xff\x00" * 9, b"[" * 100_000, b"[2]"])
def test_a_damaged_record_skips_nothing(shot, record, content):
    record.write_bytes(content)
    done, why = load(shot)
    assert (done, "damaged" in why) == (set(), True)


@pytest.mark.parametrize("change", [{"done": [1, 2]}, {"done": "1-999999999"}, {"command": "b" * 64}])
def test_a_damaged_record_of_the_first_release_skips_nothing(shot, change):
    first_release_record(shot, **change)
    done, why = load(shot)
    assert (done, "damaged" in why) == (set(), True)


def test_a_newer_record_is_left_alone(shot, record):
    record.write_text(json.dumps({"version": 4}))
    with pytest.raises(UsageError, match="newer farmd"):
        load(shot)


def test_the_logs_folder_has_the_label_and_another_label_resumes_all_the_same(studio):
    assert studio.render("--frames 1-2 --retries 0 --label 'a/b", "fail@frame=2").returncode == 1
    assert studio.render("--frames 1-2 --retries 0 --label final", "fail@frame=2").returncode == 1
    assert sorted(path.name[:-9] for path in studio.folder.glob("farmd-logs/*")) == ["a-b", "final"]
    assert studio.frames() == [1, 2, 2]
