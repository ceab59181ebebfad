"""The last lines of a shot."""

from types import SimpleNamespace

import pytest

from farmd.render import report
from farmd.render.rules.entries import Started, Verdict, Working
from farmd.render.rules.state import State
from farmd.states import FrameState


@pytest.mark.parametrize(
    ("spent_s", "expected"),
    [
        (61, "600 frames an hour; the cards' mean load was 80%"),
        (150, "600 frames an hour, not counting 1 min 30 s without a card; the cards' mean load was 80%"),
    ],
)
def test_the_pace_owns_up_to_time_without_a_card(spent_s, expected):
    entries = [Working(True, 100), Started((0, 10, 1), 1, (1,), "log", 100)]
    entries += [*(Verdict(frame, FrameState.DONE) for frame in range(10)), Working(False, 160)]
    assert list(report.result(SimpleNamespace(), State(10, entries=entries), spent_s, None, 0.8, 0)) == [
        expected
    ]
