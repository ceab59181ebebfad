"""Which of a card's renderers gets the next frame, and which ones end. Pure, so that a model can play it."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from farmd.render.card.pacing import Pacing, Start


class Paced(Protocol):
    is_warm: bool
    is_leaving: bool
    was_fed: bool
    passed_over: int  # the frames that others were given since its last

    @property
    def is_idle(self) -> bool:
        """It is loaded, and can take a frame."""

    @property
    def start(self) -> Start | None:
        """Of the frame that it has now."""


_R = TypeVar("_R", bound=Paced)


def wait_s(pacing: Pacing, renderers: Sequence[Paced], now_s: float, is_first: bool) -> float:
    """Until one more frame may start beside theirs."""
    return pacing.wait_s(Start(now_s, is_first), [each.start for each in renderers if each.start])


def next_up(pacing: Pacing, renderers: Sequence[_R], now_s: float) -> list[tuple[float, _R]]:
    """The idle ones with their waits, soonest first. The oldest wins a tie, so that a needless one shows."""
    idle = [(wait_s(pacing, renderers, now_s, not each.was_fed), each) for each in renderers if each.is_idle]
    return sorted(idle, key=lambda pair: pair[0])


def _warm_and_staying(renderers: Sequence[_R]) -> list[_R]:
    return [each for each in renderers if each.is_warm and not each.is_leaving]


def surplus(renderers: Sequence[_R], wanted: int) -> list[_R]:
    """The newest warm ones beyond that number, as far as they have no frame."""
    staying = _warm_and_staying(renderers)
    return [each for each in reversed(staying) if not each.start][: max(len(staying) - wanted, 0)]


def is_one_starting(renderers: Sequence[Paced]) -> bool:
    """Whether a warm one has yet to end its first frame."""
    staying = _warm_and_staying(renderers)
    return any(each.start.is_first if each.start else not each.was_fed for each in staying)


def has_room(pacing: Pacing, renderers: Sequence[Paced]) -> bool:
    """Those that are leaving still count, since their memory is not free yet."""
    return len(renderers) < pacing.count


def drop_needless(pacing: Pacing, renderers: Sequence[_R]) -> list[_R]:
    """Call when a frame has started. Returns those that the others keep the card busy without."""
    needless: list[_R] = []
    staying = [each for each in renderers if not each.is_leaving]
    for each in staying:
        each.passed_over = each.passed_over + 1 if each.is_idle else 0
        if pacing.is_automatic and each.passed_over > 2 * pacing.count + 2:
            needless.append(each)
            pacing.drop_idle(len(staying) - len(needless))
    return needless
