"""Which piece of a shot goes next, and on which cards. Nothing here reads a clock or a file.

A piece is a frame, or a chunk of frames that one start of the renderer makes. Cards are named by UUID.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

# How long a retry waits for a card that somebody else holds, who may keep it for days.
PATIENCE_S = 20
FAILURES_TO_DROP = 3
# Or a renderer that crashes once in a hundred frames would cost a long shot all its cards but one.
_PASSES_TO_FORGIVE_ONE = 10

Uuids = tuple[str, ...]


class Piece(NamedTuple):
    frames: range
    failures: int = 0
    failed_on: Uuids = ()  # the latest last
    failed_at: float = 0
    spoiled: bool = False  # a failed try may have left a picture that is whole but wrong


class Cards(NamedTuple):
    """The cards that a shot could use. Each list is a part of the one before."""

    suitable: Uuids = ()  # they meet --gpus, --model and --min-vram
    in_service: Uuids = ()  # they take work, now or when their lease ends
    within_reach: Uuids = ()  # they are free, or this process holds them
    needed: int = 1  # --count


def _without(uuids: Uuids, avoided: Collection[str]) -> Uuids:
    return tuple(uuid for uuid in uuids if uuid not in avoided)


class Schedule:
    """The pieces that are not being rendered, and what the failures so far say about the cards."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self.untried = deque(pieces)
        self.to_retry: list[Piece] = []
        self.dropped: set[str] = set()
        # For each card, its failures of pieces that then passed elsewhere or have yet to be tried again.
        self._doubts: Counter[str] = Counter()
        self._proven: Counter[str] = Counter()  # those that passed elsewhere
        self._passes: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.untried) + len(self.to_retry)

    def cards_for(self, piece: Piece, cards: Cards, now: float) -> Uuids | None:
        """The cards on which the piece should run, or None for any."""
        if piece.failed_on:
            patient = now - piece.failed_at < PATIENCE_S
            offered = _without(cards.in_service if patient else cards.within_reach, self.dropped)
            for avoided in (piece.failed_on, piece.failed_on[-cards.needed :], piece.failed_on[-1:]):
                if len(choice := _without(offered, avoided)) >= cards.needed:
                    return choice
        # A broken card fails in seconds, and would use up every frame's first try before one retry ended.
        doubted = {uuid for uuid, count in self._doubts.items() if count >= FAILURES_TO_DROP}
        if doubted and len(_without(cards.within_reach, doubted)) >= cards.needed:
            return _without(cards.suitable, doubted)
        kept = _without(cards.suitable, self.dropped)
        return kept if self.dropped and len(kept) >= cards.needed else None

    def next_piece(self, leased: Collection[str], cards: Cards, now: float) -> Piece | None:
        """What a worker that holds the `leased` cards should render next. Retries go first."""
        for piece in (*self.to_retry, *self._first_untried()):
            allowed = self.cards_for(piece, cards, now)
            if allowed is None or set(leased) <= set(allowed):
                return piece
        return None

    def requests(self, cards: Cards, now: float) -> dict[Uuids | None, Piece]:
        """The leases to wait for: one for the first retry and one for the first new piece, at most."""
        firsts = (*self._first_untried(), *self.to_retry[:1])
        return {self.cards_for(piece, cards, now): piece for piece in firsts}

    def _first_untried(self) -> list[Piece]:
        return [self.untried[0]] if self.untried else []

    def take(self, piece: Piece) -> None:
        (self.to_retry if piece.failed_on else self.untried).remove(piece)

    def put_back(self, piece: Piece) -> None:
        """It goes next, and uses no retry."""
        if piece.failed_on:
            self.to_retry.insert(0, piece)
        else:
            self.untried.appendleft(piece)

    def settle(self, piece: Piece, passed_on: Collection[str], successors: Sequence[Piece]) -> list[str]:
        """A try has been judged, and `successors` are what is left of its piece. Gives the cards to drop."""
        self._doubts.subtract(set(piece.failed_on))
        for successor in successors:
            self._doubts.update(set(successor.failed_on))
        self.to_retry.extend(each for each in successors if each.failed_on)
        self.untried.extendleft(each for each in reversed(successors) if not each.failed_on)
        for uuid in passed_on:
            self._passes[uuid] += 1
            if (
                self._proven[uuid]
                and uuid not in self.dropped
                and self._passes[uuid] % _PASSES_TO_FORGIVE_ONE == 0
            ):
                self._proven[uuid] -= 1
                self._doubts[uuid] -= 1
        blamed = set(piece.failed_on).difference(passed_on) if passed_on else set()
        self._doubts.update(blamed)
        self._proven.update(blamed)
        dropped = [uuid for uuid in blamed - self.dropped if self._proven[uuid] >= FAILURES_TO_DROP]
        self.dropped.update(dropped)
        return dropped
