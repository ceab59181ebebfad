"""What a script writes in a copy reaches the real folder, and harms no other file or shot."""

import os
import shutil

import pytest

from farmd.render import frozen
from farmd.render.frozen import store, written
from farmd.render.scene.launch import launch_for
from tests.render.frozen.project import place, spec_of


def save_anew(path, data):
    """As Blender does it."""
    path.with_name("draft").write_bytes(data)
    os.replace(path.with_name("draft"), path)


def scribble(path, data):
    path.chmod(0o600)
    path.write_bytes(data)


def test_a_script_reads_and_writes_beside_the_scene(project):
    old, replaced = project.write("shot/old.log", b"1"), project.write("settings.json", b"old")
    facts, new = project.freeze("a"), project.folder / "shot/reports/new.log"
    with open(place(facts, old), "ab") as file:
        file.write(b"2")
    save_anew(place(facts, replaced), b"new")
    place(facts, new).parent.mkdir()
    with open(place(facts, new), "ab", buffering=0) as file:
        for text in b"a", b"b":
            file.write(text)
            assert frozen.bring_back(facts.frozen) == []
            assert new.read_bytes().endswith(text)
        file.write(b"c")
    frozen.release("a")
    assert [path.read_bytes() for path in (old, replaced, new)] == [b"12", b"new", b"abc"]


def test_a_written_file_leaves_the_store_once_nobody_uses_it(project, monkeypatch):
    monkeypatch.setattr(written, "_LEFT_ALONE_S", -1)
    facts, log = project.freeze("a"), project.folder / "shot/log"
    with open(place(facts, log), "wb", buffering=0) as file:
        for text in b"a", b"b":
            file.write(text)
            frozen.bring_back(facts.frozen)
            frozen.bring_back(facts.frozen)
    frozen.bring_back(facts.frozen)
    assert (place(facts, log).is_symlink(), log.read_bytes()) == (True, b"ab")


def test_a_script_replaces_nothing_that_it_never_saw(project):
    facts = project.freeze("a")
    notes = project.write("shot/notes.txt", b"hers")
    project.scene.write_bytes(b"hers")
    for path in notes, project.scene:
        save_anew(place(facts, path), b"the script's")
    assert len(frozen.bring_back(facts.frozen)) == 2
    assert frozen.check(facts.frozen, is_first=False) == []
    assert place(facts, project.scene).read_bytes() == b"scene"
    frozen.release("a")
    found = {path: path.read_bytes() for path in notes.parent.iterdir()}
    assert [found.pop(notes), found.pop(project.scene), *found.values()] == [b"hers"] * 2 + [
        b"the script's"
    ] * 2


def test_a_written_file_waits_for_a_folder_that_is_away(project):
    facts, log = project.freeze("a"), project.folder / "shot/log"
    place(facts, log).write_bytes(b"log")
    os.rename(project.folder, away := project.folder.with_name("away"))
    frozen.release("a")
    assert project.stored() == []
    os.rename(away, project.folder)
    frozen.release("a")
    assert (log.read_bytes(), project.copies()) == (b"log", [])


def test_a_write_to_a_stored_file_is_seen_by_every_shot_and_mended(project):
    wood, other = project.write("wood.png", b"wood"), project.write("other.png", b"")
    a, b = project.freeze("a", wood), project.freeze("b", wood, other)
    assert not place(a, wood).stat().st_mode & 0o222
    scribble(place(a, wood), b"iron")
    assert place(project.freeze("c", wood, project.write("third.png", b"")), wood).read_bytes() == b"wood"
    wood.unlink()
    for facts in a, b:
        assert frozen.bring_back(facts.frozen) == []
        assert frozen.check(facts.frozen, is_first=False) == [str(wood)]
        assert place(facts, wood).read_bytes() == b"wood"
    scribble(place(a, wood), b"iron")
    with pytest.raises(frozen.DamagedCopyError):
        frozen.check(b.frozen)


def test_what_a_power_cut_spoiled_is_found_after_the_boot(project, monkeypatch):
    facts = project.freeze("a")
    times = place(facts, project.scene).stat()
    scribble(place(facts, project.scene), bytes(times.st_size))
    os.utime(place(facts, project.scene), ns=(times.st_atime_ns, times.st_mtime_ns))
    monkeypatch.setattr(store, "boot_id", lambda: "the next")
    assert frozen.check(facts.frozen) == [str(project.scene)]
    assert place(facts, project.scene).read_bytes() == b"scene"
    shutil.rmtree(store.Store().folder)
    with pytest.raises(frozen.DamagedCopyError):
        frozen.check(facts.frozen)


def test_a_command_names_the_copies_of_its_scene_and_script(project):
    project.scene, script = project.write("{frame}/a.blend", b""), project.write("setup.py", b"")
    words = "-P", "../setup.py", "-o", "//out/", "-a", "--", "a.blend"
    facts = project.freeze("a", script)
    command = launch_for(spec_of(project.scene, "a", *words)._replace(scene=facts), [7]).command
    argv = command.for_chunk(range(7, 8))
    assert argv[argv.index("-b") :][:6] == [
        "-b",
        str(place(facts, project.scene)),
        "-P",
        str(place(facts, script)),
        "-o",
        "//out/",
    ]
    assert argv[-4:] == ["1", "-a", "--", "a.blend"]
