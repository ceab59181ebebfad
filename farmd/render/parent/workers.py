"""A shot's card workers: which leases they ask for, and which piece each one gets."""

import itertools
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from farmd.protocol import DAEMON_AWAY_S, EXIT_TRY_AGAIN, EXIT_UNAVAILABLE, EXIT_USAGE
from farmd.render import messages
from farmd.render.parent.attempt import Attempt
from farmd.render.parent.card_worker import CardWorker
from farmd.render.parent.progress import Controls, Progress, Services
from farmd.render.rules.ranges import format_chunk, name_chunk
from farmd.render.rules.schedule import Cards, Piece, Uuids
from farmd.wrapper.task import Ending, Outcome

_SHORTEST_WAIT_S = 1  # between two frames the card drains for a moment, which is not what --wait 0 means
_LEAVING_S = 10  # for a worker that was only waiting
_LAUNCHING_S = 0.1
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 5
_FALSE_STARTS = 4
_MOST_LOST_LOADS = 6
# Quick frames can outrun a slow daemon or reader, and a crash loses those that are not yet recorded.
_MOST_UNRECORDED = 48

# The cards that earlier shots want, each with the first such shot. The key "" is there if any wants one.
Claims = Mapping[str, "Workers"]


@dataclass
class _Lease:
    """What one worker has asked for or holds."""

    only_on: Uuids | None
    priority: int
    waiting: messages.Waiting | None = None
    granted: messages.Granted | None = None
    first_piece: Piece | None = None  # set aside at the grant, so that no other card is asked for it
    is_ready: bool = False
    launching_until: float = 0  # no other card is asked for meanwhile
    was_used: bool = False
    left_at: float | None = None  # when it was told that no more pieces come
    leaves_for: "Workers | None" = None
    attempts: dict[int, Attempt] = field(default_factory=dict)

    @property
    def uuids(self) -> Uuids:
        return tuple(uuid for _, uuid, _ in self.granted.cards) if self.granted else self.only_on or ()


class Workers:
    def __init__(
        self,
        progress: Progress,
        services: Services,
        controls: Controls,
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self._progress, self._link, self._controls, self._post = progress, services.link, controls, post
        self._shot, self._schedule = progress.shot, progress.schedule
        self._keeps_leases = messages.keeps_lease(self._shot.warm, self._shot.per_card)
        self._leases: dict[CardWorker, _Lease] = {}
        self._idle: list[CardWorker] = []
        self._ending: set[CardWorker] = set()  # they have released, and their processes are on the way out
        self._numbers = itertools.count(1)
        self._refused: set[Uuids] = set()  # choices of cards that the daemon can never grant
        self._troubles, self._troubled_at, self._ask_at = 0, 0.0, 0.0
        self._lost_loads = 0  # since a frame last started
        self._stopped_at: float | None = None
        self._held_card_at = time.monotonic()
        self._givers: set[CardWorker] = set()  # other shots' workers that are making way for this shot
        self.waiting_for: str | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._leases or self._ending)

    @property
    def holds_a_card(self) -> bool:
        return any(lease.granted for lease in self._leases.values())

    @property
    def has_work(self) -> bool:
        return bool(self._schedule) or any(
            each.first_piece or each.attempts for each in self._leases.values()
        )

    def wanted(self, cards: Cards, claims: Claims, now: float) -> dict[Uuids | None, Piece]:
        """The leases to wait for, kept off the cards that earlier shots want."""
        wanted: dict[Uuids | None, Piece] = {}
        for only_on, piece in self._schedule.requests(cards, now).items():
            only_on = None if only_on in self._refused else only_on
            if claims:
                only_on = tuple(uuid for uuid in only_on or cards.in_service if uuid not in claims)
            if only_on is None or (len(only_on) >= cards.needed and only_on not in self._refused):
                wanted[only_on] = piece
        return wanted

    def ask(self, wanted: Mapping[Uuids | None, Piece], cards: Cards, priority: int, now: float) -> None:
        """Make the waiting requests match these."""
        if self._shot.outer_cards:
            self._share_out(wanted, cards, priority)
            return
        missing = dict(wanted)
        for worker, lease in self._leases.items():
            if not lease.granted and lease.left_at is None:
                if lease.priority == priority and lease.only_on in missing:
                    del missing[lease.only_on]
                else:
                    self._finish(worker)
        if now >= max([self._ask_at, *(lease.launching_until for lease in self._leases.values())]):
            for only_on, piece in missing.items():
                self._order(only_on, piece, priority)
        if not wanted:
            self.waiting_for = None
            while self._idle and not self._leases:
                self._idle.pop().close()

    def _share_out(self, wanted: Mapping[Uuids | None, Piece], cards: Cards, priority: int) -> None:
        """Inside a lease there is no queue, so the free cards of that lease are dealt out here."""
        taken = {uuid for lease in self._leases.values() for uuid in lease.uuids}
        if time.monotonic() < self._ask_at or not all(lease.granted for lease in self._leases.values()):
            return
        for only_on, piece in reversed(list(wanted.items())):
            if len(free := [uuid for uuid in only_on or cards.suitable if uuid not in taken]) >= cards.needed:
                self._order(tuple(free[: cards.needed]), piece, priority)
                return

    def _order(self, only_on: Uuids | None, piece: Piece, priority: int) -> None:
        shot, task = self._shot, self._shot.prepared.task
        try:
            start = partial(CardWorker, self._put, shot.prepared.env, shot.folder, shot.umask)
            worker = self._idle.pop() if self._idle else start()
        except OSError as error:
            if not os.path.isdir(shot.folder):
                self._controls.give_up(EXIT_USAGE, f"the shot's folder {shot.folder} is gone")
            self._trouble(EXIT_UNAVAILABLE, f"cannot start a worker process ({error.strerror})")
            return
        self._leases[worker] = _Lease(only_on, priority)
        # A kept lease may end without a frame, and the history must not say that it rendered one.
        frame = None if self._keeps_leases else format_chunk(piece.frames)
        want = task.want._replace(gpus=only_on or task.want.gpus, frame=frame, priority=priority or None)
        # Waiting behind the shot's own frames does not count towards --wait, so `tick` times later waits.
        wait_s = None if self._progress.tally.cards else task.wait_s
        log = os.path.join(shot.logs, "cards.log")
        worker.ask(messages.Order(shot.prepared, want, wait_s, shot.id, shot.warm, shot.per_card, log))

    def _finish(self, worker: CardWorker) -> None:
        lease = self._leases[worker]
        if lease.first_piece:
            self._schedule.put_back(lease.first_piece)
        if lease.left_at is None:
            lease.left_at, lease.is_ready, lease.first_piece = time.monotonic(), False, None
            worker.finish()

    def finish(self) -> None:
        """Running frames go on to their ends, and then every card is released."""
        for worker in self._leases:
            self._finish(worker)
        while self._idle:
            self._idle.pop().close()

    def stop(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.time()
            for worker in self._leases:
                worker.ask_to_stop()
            self.finish()

    def kill(self) -> None:
        for worker in (*self._leases, *self._ending):
            worker.kill()

    @property
    def is_ready(self) -> bool:
        return any(lease.is_ready for lease in self._leases.values())

    def feed(self, cards: Cards, claims: Claims, scene: float | None, now: float) -> None:
        """Answer each worker that can take a piece. `scene` is the present version of the scene."""
        for worker, lease in self._leases.items():
            if not lease.is_ready:
                continue
            earlier = next((claims[uuid] for uuid in lease.uuids if uuid in claims), None)
            if earlier and len(earlier._givers) < len(earlier._schedule):
                lease.leaves_for = earlier
                earlier._givers.add(worker)
                self._finish(worker)
            elif len(lease.attempts) + self._progress.unjudged >= _MOST_UNRECORDED:
                continue
            elif piece := lease.first_piece or self._take(lease, cards, now) or self._take_over(lease):
                lease.first_piece, lease.is_ready = None, False
                self._give(worker, lease, piece, scene)
            else:
                self._finish(worker)

    def _take(self, lease: _Lease, cards: Cards, now: float) -> Piece | None:
        piece = self._schedule.next_piece(lease.uuids, cards, now)
        if piece is None and lease.only_on is None and not lease.was_used and self._refused:
            piece = self._schedule.next_piece((), cards, now)  # the cards that it prefers cannot be had
        if piece:
            self._schedule.take(piece)
        return piece

    def _take_over(self, lease: _Lease) -> Piece | None:
        """At the end of a shot, a loaded renderer is quicker than one that has still to load."""
        for worker, other in self._leases.items():
            piece = other.first_piece
            if piece and lease.was_used and not (other.is_ready or piece.failed_on):
                other.first_piece = None
                self._finish(worker)
                return piece
        return None

    def _give(self, worker: CardWorker, lease: _Lease, piece: Piece, scene: float | None) -> None:
        assert lease.granted
        progress, number, tries = self._progress, next(self._numbers), piece.failures + 1
        attempt = Attempt(number, self._shot, piece, lease.granted, scene)
        progress.running[number] = lease.attempts[number] = attempt
        argv = progress.command.for_chunk(piece.frames) if progress.command.takes_frames else []
        heading = f"{name_chunk(piece.frames)}, attempt {tries}"
        left, held = len(self._schedule), sum(bool(each.granted) for each in self._leases.values())
        worker.give(messages.Assignment(number, piece.frames, argv, attempt.log, heading, left, tries, held))

    def tick(self, now: float) -> None:
        for worker, lease in self._leases.items():
            if not lease.granted and lease.left_at is not None and now > lease.left_at + _LEAVING_S:
                worker.kill()
        asking = [lease for lease in self._leases.values() if lease.left_at is None]
        if self.holds_a_card or not (asking or self._troubles):
            self._held_card_at = now
        wait_s = self._shot.prepared.task.wait_s
        if wait_s is None or not self._progress.tally.cards or not all(each.waiting for each in asking):
            return
        places = [lease.waiting.place for lease in asking if lease.waiting]
        if now - self._held_card_at > max(wait_s, _SHORTEST_WAIT_S) and self._link.are_all_waiting(places):
            self._controls.give_up(
                EXIT_TRY_AGAIN, f"the wait ran out: {self.waiting_for or 'no card is free'}"
            )

    def _put(self, worker: CardWorker, event: messages.Event) -> None:
        """Called on a worker's own thread."""
        self._post(partial(self._hear, worker, event))

    def _hear(self, worker: CardWorker, event: messages.Event) -> None:
        if isinstance(event, messages.Gone):
            self._on_gone(worker, event.status)
        elif lease := self._leases.get(worker):
            match event:
                case messages.Waiting():
                    lease.waiting, self.waiting_for = event, event.reason
                    self._link.note_own_lease(event.place)
                    self._troubles = 0 if event.place else self._troubles
                case messages.Granted():
                    self._on_granted(worker, lease, event)
                case messages.Ready():
                    lease.is_ready = lease.left_at is None
                case messages.Launched():
                    lease.launching_until = 0
                case messages.Released():
                    self._on_released(worker, event)
                case messages.Load():
                    self._progress.tally.busy_s += event.busy_s
                    self._progress.tally.measured_s += event.measured_s
                case _:
                    self._hear_of_piece(lease, event)

    def _hear_of_piece(
        self, lease: _Lease, event: messages.Started | messages.Advanced | messages.Notice | messages.Ended
    ) -> None:
        attempt = lease.attempts.get(event.piece or 0)
        match event:
            case messages.Notice(warning=True):
                self._progress.warn(event.text, attempt)
            case messages.Notice():
                self._progress.say(event.text)
            case messages.Started() if attempt:
                lease.was_used, self._troubles, self._lost_loads = True, 0, 0
                self._progress.started(attempt)
            case messages.Advanced() if attempt:
                attempt.frame, attempt.percent = event.frame, event.percent
            case messages.Ended() if attempt:
                lease.was_used = True
                attempt.end(event)
                # A renderer that got the same signal as this process may have exited with 0.
                ended_at = event.started_at + event.outcome.duration_s
                if self._stopped_at is not None and ended_at >= self._stopped_at:
                    attempt.interruption = "the shot was stopped"
                self._progress.ended(lease.attempts.pop(attempt.number))

    def _on_granted(self, worker: CardWorker, lease: _Lease, granted: messages.Granted) -> None:
        tally, lease.granted, self.waiting_for = self._progress.tally, granted, None
        self._link.note_own_lease(granted.lease_id)
        if lease.left_at is None:
            tally.cards.update({uuid: (index, name) for index, uuid, name in granted.cards})
            tally.simulated = granted.simulated
            lease.first_piece = self._take(lease, self._controls.cards(), time.monotonic())
            if not lease.first_piece:
                self._finish(worker)
            elif not self._keeps_leases:
                # With few cores, the next request would hold up this frame's start while its card idles.
                lease.is_ready, lease.launching_until = True, time.monotonic() + _LAUNCHING_S

    def _close_lease(self, worker: CardWorker, interruption: str | None, failure: str | None) -> _Lease:
        """Settle the pieces that the worker never finished."""
        lease = self._leases.pop(worker)
        if lease.leaves_for:
            lease.leaves_for._givers.discard(worker)
        if lease.first_piece:
            self._schedule.put_back(lease.first_piece)
        for attempt in reversed(lease.attempts.values()):
            if attempt.since is None:
                self._schedule.put_back(self._progress.running.pop(attempt.number).piece)
                continue
            attempt.outcome = Outcome(0, duration_s=time.monotonic() - attempt.since)
            attempt.interruption = interruption if self._stopped_at is None else "the shot was stopped"
            attempt.failure = failure
            self._progress.ended(attempt)
        return lease

    def _on_released(self, worker: CardWorker, released: messages.Released) -> None:
        outcome = released.outcome
        if outcome.code == Ending.SUPERVISOR_DIED or (outcome.failure and outcome.code != Ending.TAKEN_AWAY):
            lease = self._close_lease(
                worker, None, outcome.failure or "its worker process ended unexpectedly"
            )
        else:
            is_lost = outcome.code == Ending.TAKEN_AWAY
            why = f"it lost its lease: {outcome.end_reason}" if is_lost else "its worker was stopped"
            lease = self._close_lease(worker, why, None)
        # A request to stop may still be on its way to the worker, and would hit its next frame.
        if released.reusable and self._stopped_at is None:
            self._idle.append(worker)
        else:
            self._ending.add(worker)
            worker.close()
        if not (lease.was_used or lease.left_at is not None or released.gave_way):
            self._on_refusal(lease, outcome)

    def _on_refusal(self, lease: _Lease, outcome: Outcome) -> None:
        why, began = outcome.failure or "a request for a card was ended", bool(self._progress.tally.rendered)
        is_patient = began or self._shot.stored or self.holds_a_card
        if outcome.code == Ending.UNAVAILABLE and lease.only_on and not self._shot.outer_cards:
            self._refused.add(lease.only_on)
        elif outcome.code == Ending.NO_DAEMON and (is_patient or self._progress.tally.cards):
            self._trouble(outcome.status, why, float("inf") if self._shot.stored else DAEMON_AWAY_S)
            self.waiting_for = "waiting for the daemon to come back"
        elif outcome.code in (Ending.REVOKED_WAITING, Ending.TAKEN_AWAY):
            self._progress.say("the shot's waiting request was revoked, so it asks again")
            self._ask_at = time.monotonic() + _SHORTEST_WAIT_S
        elif outcome.code == Ending.WAIT_RAN_OUT and self._progress.tally.cards:
            pass  # it was asked before the first grant, with the user's own limit
        elif lease.granted:
            self._on_lost_load(outcome.failure or "its worker was stopped, or its card failed")
        elif began or outcome.code in (Ending.INTERRUPTED, Ending.SUPERVISOR_DIED, Ending.STOPPED):
            self._trouble(outcome.status or EXIT_UNAVAILABLE, why)
        else:
            self._controls.give_up(outcome.status or EXIT_UNAVAILABLE, why)

    def _on_gone(self, worker: CardWorker, status: int) -> None:
        self._ending.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        if worker in self._leases:
            why = f"its worker process ended unexpectedly, with status {status}"
            lease = self._close_lease(worker, None, why)
            if lease.was_used or lease.left_at is not None:
                return
            if lease.granted:
                self._on_lost_load(why)
            else:
                self._trouble(EXIT_UNAVAILABLE, f"the shot cannot go on: {why}")

    def _on_lost_load(self, why: str) -> None:
        """A lease ended before its first frame. That uses no frame's retry, so it has its own limit."""
        self._lost_loads += 1
        if self._lost_loads < _MOST_LOST_LOADS or self._progress.running:
            self._progress.say(f"a card was lost before its first frame ({why}), so the shot asks again")
            self._ask_at = time.monotonic() + _FIRST_PAUSE_S
        else:
            lost = f"{self._lost_loads} cards in a row were lost before their first frame"
            self._controls.give_up(EXIT_UNAVAILABLE, f"{lost} ({why})")

    def _trouble(self, status: int, why: str, patience_s: float | None = None) -> None:
        """Ask again after a pause. A shot that has been working outlasts, say, a reinstall of farmd."""
        now, self._troubles = time.monotonic(), self._troubles + 1
        self._ask_at = now + min(_FIRST_PAUSE_S * 2 ** min(self._troubles - 1, 8), _LONGEST_PAUSE_S)
        if patience_s is None:
            is_new = not (self._progress.tally.cards or self._shot.stored)
            patience_s = 0 if is_new and self._troubles >= _FALSE_STARTS else DAEMON_AWAY_S
        if self._troubles == 1 or self.holds_a_card:
            self._troubled_at = now
        if not self.holds_a_card and now - self._troubled_at >= patience_s:
            self._controls.give_up(status, why)
