import re

import fileseq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farmd.protocol import MAX_FRAMES, UsageError
from farmd.render.rules.ranges import chunks, format_chunk, format_frames, parse_frames
from farmd.render.scene.command import FrameCommand
from tests.support.planning import profile_of, words

spans = st.builds(range, st.integers(-30, 30), st.integers(-30, 30), st.sampled_from([1, 1, 2, 5, -1, -3]))
frame_lists = st.lists(spans).map(lambda parts: list(dict.fromkeys(f for part in parts for f in part)))


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("7", [7]),
        ("0001-0003", [1, 2, 3]),
        ("1-12x5", [1, 6, 11]),
        ("1,5,10-12", [1, 5, 10, 11, 12]),
        ("1..3", [1, 2, 3]),
        ("-3--1", [-3, -2, -1]),
        ("-1..1", [-1, 0, 1]),
        ("-3 - -2", [-3, -2]),
        (" 1 - 5 X 2 , -9, ", [1, 3, 5, -9]),
        ("1 5\xa09;11", [1, 5, 9, 11]),
        ("1\u20133", [1, 2, 3]),
        ("\u22122 \u2014 0", [-2, -1, 0]),
        ("1\u20263", [1, 2, 3]),
        ("3-1", [3, 2, 1]),
        ("10-1x4", [10, 6, 2]),
        ("3,1-4,3", [3, 1, 2, 4]),
    ],
)
def test_ranges_as_people_type_them(text, frames):
    assert parse_frames(text) == frames


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (" , ", "at least one frame"),
        ("1-", "not a frame"),
        ("1.5", "not a frame"),
        ("1-2-3", "not a frame"),
        ("all", "not a frame"),
        ("9" * 5000, "not a frame"),
        ("1-9x0", "step"),
        ("1 -5", "a range's end or a negative frame"),
        ("1-999999999", "100,000 at most"),
        (f"0-{MAX_FRAMES}", "100,000 at most"),
    ],
)
def test_bad_ranges_are_refused(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse_frames(text)


def test_frames_named_twice_count_once_towards_the_limit():
    assert len(parse_frames("1,50000,1-99999")) == 99_999


@settings(deadline=None)
@given(frame_lists.filter(bool))
def test_a_printed_range_reads_back_here_and_in_fileseq(frames):
    text = format_frames(frames)
    assert parse_frames(text) == list(fileseq.FrameSet(text)) == sorted(frames)


@settings(deadline=None)
@given(frame_lists, st.integers(1, 9), st.booleans())
def test_chunks_hold_every_frame_once_and_no_other(frames, size, stepped):
    parts = list(chunks(frames, size, stepped))
    assert sorted(frame for part in parts for frame in part) == sorted(frames)
    assert all(0 < len(part) <= size and (part.step == 1 or (stepped and part.step > 1)) for part in parts)


@pytest.mark.parametrize(
    ("text", "stepped", "expected"),
    [
        ("1-9", False, "1-4 5-8 9"),
        ("1,10-13", True, "1 10-13"),
        ("1-26x5", True, "1-16x5 21,26"),
        ("1-11x5", False, "1 6 11"),
        ("6-1", False, "3-6 1-2"),
    ],
)
def test_chunks_are_as_long_as_they_can_be(text, stepped, expected):
    assert " ".join(map(format_chunk, chunks(parse_frames(text), 4, stepped))) == expected


def command(*argv):
    return FrameCommand(profile_of(argv), argv)


def test_placeholders_are_filled_and_other_braces_are_left():
    others = [
        "-gpu",
        "{0}",
        "${frame}",
        "${HOME}",
        '{"frame": 1}',
        "print({x: 1}, f'{y:04}')",
        "{frames}",
        "{start: 1}",
        "{start:1,end:2}",
        "${FRAME}",
        "{",
    ]
    filled = command("r", "{start}-{end:03}x{step}", "a.{start:04d}.{start:4}", *others).for_chunk(
        range(-5, 8, 3)
    )
    assert filled == ["r", "-5-007x3", "a.-005.-005", *others]


def test_doubled_braces_give_a_placeholders_own_text():
    assert command("r", "{frame}:{{frame}}:{{Frame:04}}").for_chunk(range(7, 8)) == [
        "r",
        "7:{frame}:{Frame:04}",
    ]
    assert command("blender", "-b", "{{frame}}.blend").for_chunk(range(7, 8))[2:5] == [
        "{frame}.blend",
        "-s",
        "7",
    ]


@pytest.mark.parametrize("typo", ["{Frame}", "{END:04}", "{frame:%04d}", "{frame:####}", "{start:}"])
@pytest.mark.parametrize("rest", [["r", "{frame}"], ["blender", "-b", "a.blend"]])
def test_a_mistyped_placeholder_is_refused(rest, typo):
    with pytest.raises(UsageError, match=re.escape(f"{typo} is not a placeholder")):
        command(*rest, f"out.{typo}.exr")


@pytest.mark.parametrize(
    "line",
    [
        "blender -b a.blend -o out/{frame:04}/",
        "blender -b a.blend -o 'été (2)/{start}-{end}' -a",
        "Commandline -render a.c4d -frame 1 9 -oimage beauty{frame}",
        "vray -sceneFile=a.vrscene -imgFile=a.{frame}.exr",
    ],
)
def test_a_placeholder_in_the_outputs_name_alone_is_refused(line):
    with pytest.raises(UsageError, match="which frame to render"):
        command(*words(line))


@pytest.mark.parametrize(
    "line",
    [
        "blender -b a.blend -o out/{frame}/ -f {frame}",
        "blender -b -P job.py -- out/{frame}.png",
        "blender -b a.blend --python-expr 'import job; job.render({frame})'",
        "vray -sceneFile=a.{frame}.vrscene -imgFile=a.{frame}.exr",
        "vray -sceneFile=a.vrscene -frames={start}-{end},{step}",
        "Commandline -render a.c4d '-frame {start} {end}'",
        "Nuke15.1 -F {start}-{end}x{step} -x a.nk",
        "kick -i a.ass -o a.{frame}.exr",
        "hython job.py out/{frame}.exr",
    ],
)
def test_a_frame_may_reach_the_renderer_by_a_flag_a_scene_or_a_script(line):
    filled = line.format(frame=7, start=7, end=7, step=1)
    assert command(*words(line)).for_chunk(range(7, 8)) == words(filled)


@pytest.mark.parametrize(
    ("argv", "takes_spans", "takes_steps"),
    [
        (["r", "{frame}"], False, False),
        (["r", "{start}"], False, False),
        (["r", "{start}", "{end}", "out.{frame}"], False, False),
        (["r", "{start}", "{end}"], True, False),
        (["r", "{start}", "{end}", "{step}"], True, True),
        (["blender", "-b", "a.blend"], True, True),
        (["blender", "-b", "a.blend", "-f", "{frame}"], False, False),
    ],
)
def test_a_command_gets_only_chunks_that_it_can_express(argv, takes_spans, takes_steps):
    assert (command(*argv).takes_spans, command(*argv).takes_steps) == (takes_spans, takes_steps)


def test_a_scene_with_a_placeholder_is_a_file_for_each_frame():
    assert command("redshiftCmdLine", "a.{frame:03}.rs").scene_paths([2, 1]) == ["a.001.rs", "a.002.rs"]
    assert command("python", "r.py", "--in=a.xml", "{frame}.exr").scene_paths([2, 1]) == ["a.xml"]
