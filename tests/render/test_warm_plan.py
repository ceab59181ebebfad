"""When a shot is warm, and how many renderers a card gets."""

import shlex

import pytest

from farmd.profiles.catalog import select_profile
from farmd.protocol import UsageError
from farmd.render.scene.warm_plan import choose

PLAIN = "blender -b a.blend -a"


def chosen(command, **given):
    argv = shlex.split(command)
    options = {
        "warm": None,
        "per_card": None,
        "keep_data": False,
        "chunk": 1,
        "frames": [1],
        "engine": "CYCLES",
    }
    return choose(select_profile(argv, None, []), argv, has_placeholders="{" in command, **options | given)


@pytest.mark.parametrize(
    ("command", "given", "is_warm", "per_card"),
    [
        (PLAIN, {}, True, None),
        ("nice blender -b a.blend -o //x_## -F PNG", {}, True, None),
        (PLAIN, {"engine": "BLENDER_EEVEE"}, True, None),
        (PLAIN, {"engine": "BLENDER_WORKBENCH"}, True, 1),
        (PLAIN, {"engine": "octane"}, True, 1),
        (PLAIN, {"engine": None}, True, 1),
        (PLAIN, {"warm": False}, False, 1),
        (PLAIN, {"warm": False, "per_card": "auto"}, False, None),
        (PLAIN, {"per_card": 3}, True, 3),
        (PLAIN, {"chunk": 5}, False, None),
        (PLAIN, {"chunk": 5, "warm": True}, True, None),
        (PLAIN, {"frames": [-1, 0]}, False, None),
        ("blender -b a.blend -f {frame}", {}, False, None),
        ("blender -b a.blend -f {frame}", {"warm": True}, True, None),
        ("blender -b a.blend -P setup.py", {}, True, None),
        ("redshiftCmdLine a.{frame}.rs", {"engine": None}, False, 1),
        ("python own.py", {"engine": None, "warm": True}, True, 1),
    ],
)
def test_the_defaults(command, given, is_warm, per_card):
    choice = chosen(command, **given)
    assert (choice.warm is not None, choice.per_card) == (is_warm, per_card)


def test_doubled_braces_give_the_same_text_warm_as_cold():
    assert chosen("python own.py {{frame}}", warm=True).warm.argv == ["python", "own.py", "{frame}"]


def test_only_keep_data_turns_on_persistent_data_and_before_any_render():
    assert "use_persistent_data = True" not in str(chosen(PLAIN))
    choice = chosen(PLAIN, keep_data=True)
    for argv in choice.argv, choice.warm.argv:
        assert argv[2:4] == ["a.blend", "--python-expr"]
        assert "use_persistent_data" in argv[4]


@pytest.mark.parametrize(
    ("command", "given", "words"),
    [
        ("blender -b a.blend -o x{frame:04} -f {frame}", {"warm": True}, "write ####"),
        ("python own.py {frame}", {"warm": True}, "from stdin"),
        (PLAIN, {"warm": True, "frames": [-1]}, "negative frames"),
        (PLAIN, {"warm": False, "keep_data": True}, "add --warm"),
        ("python own.py", {"keep_data": True}, "cuda profile has no such switch"),
        (PLAIN, {"per_card": 17}, "from 1 to 16"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cure(command, given, words):
    with pytest.raises(UsageError, match=words):
        chosen(command, **given)
