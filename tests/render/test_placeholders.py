"""Where the frame's number goes in a file's name."""

import pytest

from farmd.render.rules.placeholders import filled, has_frame_number


@pytest.mark.parametrize(
    ("pattern", "frame", "path"),
    [
        ("a.####.exr", 7, "a.0007.exr"),
        ("take #2/a_##.png", 123, "take #2/a_123.png"),
        ("take #2/a.%04d.png", 7, "take #2/a.0007.png"),
        ("a.%d.png", 7, "a.7.png"),
        ("a.$F4.exr", 7, "a.0007.exr"),
        ("$FOLDER/a.${F3}.$F.exr", 7, "$FOLDER/a.007.7.exr"),
        ("{frame:04}/a.{frame}.exr", 7, "0007/a.7.exr"),
        ("a.####.png", -5, "a.-0005.png"),
        ("a.%04d.png", -5, "a.-005.png"),
        ("50%denoise/f_#.png", 7, "50%denoise/f_7.png"),
        ("50%denoise/f_%04d.png", 7, "50%denoise/f_0007.png"),
        ("f_#_50%denoise.png", 7, "f_7_50%denoise.png"),
        ("50%d_2\\my%20dir\\f_##.png", 7, "50%d_2\\my%20dir\\f_07.png"),
        ("$Final/f_$F4.exr", 7, "$Final/f_0007.exr"),
        ("{frame}/f_####.png", 7, "7/f_0007.png"),
        ("%04d/take#2.png", 7, "0007/take#2.png"),
        ("####/a.png", 7, "0007/a.png"),
        ("f_%dL.png", 7, "f_7L.png"),
        ("{{frame}}/{start}/f_#.png", 7, "{frame}/{start}/f_7.png"),
        ("100% é.png", 7, "100% é.png"),
    ],
)
def test_output_patterns(pattern, frame, path):
    assert filled(pattern, frame) == path


@pytest.mark.parametrize("pattern", ["50%denoise/a.png", "take #2/a.png", "$Final/a.png", "{{frame}}.png"])
def test_a_folders_name_is_no_place_for_the_frame(pattern):
    assert not has_frame_number(pattern)
