"""Where the frame's number goes in a file's name."""

import pytest

from farmd.render.rules.placeholders import filled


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
        ("100% é.png", 7, "100% é.png"),
    ],
)
def test_output_patterns(pattern, frame, path):
    assert filled(pattern, frame) == path
