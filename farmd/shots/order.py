"""The order of a user's shots: each may start frames only on the cards that no earlier one wants. No I/O.

That is all that the runner decides. Which request gets a card is up to the daemon.
"""

from collections.abc import Iterable, Iterator

from farmd.render.rules.items import Uuids
from farmd.render.rules.schedule import Cards
from farmd.shots.messages import Turn


def turns(shots: Iterable[tuple[Cards, Uuids | None]]) -> Iterator[Turn]:
    """For each shot in order, given the cards that it could use and those that it wants, as in `Report`."""
    taken: frozenset[str] | None = None
    for cards, wants in shots:
        has_turn = taken is None or len(set(cards.in_service) - taken) >= cards.needed
        yield Turn(taken, has_turn)
        if has_turn and wants is not None:
            taken = frozenset(wants or cards.in_service).union(taken or ())
