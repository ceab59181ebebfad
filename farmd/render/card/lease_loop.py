"""The life of one lease: asking the parent for items, giving each a try, and handing the card back."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from farmd.host.contracts import Tree
from farmd.protocol import EXIT_TRY_AGAIN, FarmdError
from farmd.render.card.energy import EnergyTeller
from farmd.render.card.outbox import Outbox
from farmd.render.card.receipts import Receipts
from farmd.render.card.renderer import Renderer
from farmd.render.card.renderer_set import RendererSet
from farmd.render.card.watched_try import WatchedTry
from farmd.render.messages import Assignment, Ended, Finish, Launched, Order, Ready, Started
from farmd.render.rules.ranges import name_chunk
from farmd.wrapper.held import HeldLease
from farmd.wrapper.reporter import announcement
from farmd.wrapper.task import OWN_ENDS, Ending, PreparedTask, TaskResult, not_started

_POLL_S = 0.25
_UNANSWERED_S = 2  # after this, a parent that has sent no frame does not keep a waiter from the card
_LEASE_LIMIT = "the longest that a lease may last (limits.lease_s)"


class LeaseLoop:
    def __init__(self, order: Order, job: PreparedTask, tree: Tree, held: HeldLease, outbox: Outbox) -> None:
        self.gave_way = False
        self._order, self._job, self._tree, self._held, self._outbox = order, job, tree, held, outbox
        self._receipts = Receipts(held.grant, outbox, not order.is_job)
        self._renderers = RendererSet(order, job, held, outbox, tree.wake)
        self._energy = EnergyTeller(outbox)
        self._tries_started = 0
        # When it began to wait for an item. A lease for one item sends no `Ready`, and waits from its grant.
        self._asked_s: float | None = None if order.keeps_lease else time.monotonic()
        self._item: Assignment | None = None  # given, and not yet started
        self._is_closing = False  # it asks for no more items
        # The try of a lease for one item, which shares its receipt.
        self._last: tuple[WatchedTry, Ended] | None = None

    def work(self, messages: Callable[[], Iterable[object]]) -> TaskResult:
        """Render until there is no more to do, or the card is wanted back. Then release it."""
        if self._order.keeps_lease:
            self._held.poll_s = _POLL_S
            self._outbox.decide(f"lease {self._held.grant.lease_id} granted")
        while True:
            for message in messages():
                self._hear(message)
            self._follow_lease()
            for renderer in list(self._renderers.alive):
                self._attend(renderer)
            self._start_item()
            self._renderers.resize(has_work=not self._is_closing or self._item is not None)
            if self._is_closing and not self._renderers.alive and not self._item:
                return self._release()
            self._held.wait(self._ask_for_item())

    def _release(self) -> TaskResult:
        outcome = self._held.release(self._last[1].outcome if self._last else self._lease_outcome())
        self._energy.tell(outcome.energy_wh, outcome.cost)
        for warning in self._held.warnings:
            self._outbox.warn(warning)
        if self._last:
            self._last[0].pass_on_warnings()
            self._receipts.ended(self._last[0], replace(self._last[1], outcome=outcome))
        self._receipts.close()
        if self._order.keeps_lease:
            self._outbox.decide(f"released after {self._renderers.tries_ended} tries")
        return outcome

    def _lease_outcome(self) -> TaskResult:
        held, status = self._held, 128 + self._tree.interrupted if self._tree.interrupted else 0
        outcome = TaskResult(
            status, held.grant.lease_id, [card.index for card in held.grant.cards], "released"
        )
        if held.end_reason:
            outcome = outcome._replace(
                status=EXIT_TRY_AGAIN, end_reason=held.end_reason, code=Ending.TAKEN_AWAY
            )
        if held.end_reason == Ending.TIME_LIMIT and not self._tries_started:
            return outcome._replace(failure=f"loading takes more than {_LEASE_LIMIT}", code=Ending.TIME_LIMIT)
        return outcome

    def _hear(self, message: object) -> None:
        if isinstance(message, Assignment):
            self._item, self._asked_s = message, None
        elif isinstance(message, Finish):
            self._is_closing = True

    # The lease

    @property
    def _why_stopped(self) -> str | None:
        if self._held.end_reason:
            return f"the lease was taken away ({self._held.end_reason})"
        return "it was stopped" if self._tree.interrupted or self._tree.abandoned else None

    def _must_give_way(self) -> bool:
        if not (self._held.yield_requested and self._order.keeps_lease):
            return False
        # Each lease renders something first, or waiters or a short limit would keep it loading for ever.
        is_unwanted = self._asked_s is not None and time.monotonic() > self._asked_s + _UNANSWERED_S
        can_wait = self._held.view.get("yield_reason") in ("waiter", "limit")
        return bool(self._tries_started or is_unwanted or not can_wait)

    def _follow_lease(self) -> None:
        view = self._held.view
        if self._why_stopped:
            for renderer in self._renderers.alive:
                renderer.is_leaving = True
                renderer.command.stop()
        elif not self._is_closing and self._must_give_way():
            self.gave_way = True
            self._outbox.decide(f"giving way after the running frames ({view.get('yield_reason')})")
        if self._why_stopped or self.gave_way or view.get("card_fault"):
            self._is_closing, self._item = True, None
        self._renderers.measure()
        self._energy.follow(view)
        self._tell_daemon_of_progress()

    def _tell_daemon_of_progress(self) -> None:
        tries = [
            {"number": watched.item.id, "frame": watched.frame, "percent": watched.progress[1]}
            for watched in self._renderers.running
            if not self._order.is_job
        ]
        self._held.renewal["tries"] = tries
        if tries:
            self._held.progress.update(frame=tries[0]["frame"], percent=tries[0]["percent"])

    # The renderers

    def _attend(self, renderer: Renderer) -> None:
        outcome = renderer.command.outcome  # first: once it is set, all output has been heard
        if watched := renderer.current:
            watched.pass_on_warnings()
            watched.pass_on_progress()
        if renderer.is_ready and not renderer.is_leaving and not renderer.command.is_stopping:
            if renderer.load_s is None:
                self._renderers.on_loaded(renderer)
            elif watched:
                self._on_frame_done(renderer, watched)
        if outcome:
            self._on_exit(renderer, outcome)
        elif renderer.may_have_missed_signal and not renderer.is_leaving:
            self._renderers.await_signal(renderer)

    def _on_frame_done(self, renderer: Renderer, watched: WatchedTry) -> None:
        renderer.command.rest()
        if not self._end_try(renderer, TaskResult(0, end_reason="released", code=Ending.EXITED)):
            self._renderers.dismiss(renderer, "its frame failed")  # a GPU fault would fail later ones too
        elif why := self._renderers.gauge.leak(renderer, watched, bool(self._job.task.want.share_gib)):
            self._renderers.dismiss(renderer)
            self._outbox.decide(f"restarting a renderer, since {why}", tell=True)

    def _on_exit(self, renderer: Renderer, outcome: TaskResult) -> None:
        if renderer.is_warm and renderer.current and outcome.status == 0:
            outcome = outcome._replace(failure="the renderer exited in the middle of the frame")
        if renderer.current:
            self._end_try(renderer, outcome)
        self._renderers.on_exit(renderer, outcome)

    # The items

    def _ask_for_item(self) -> float:
        """Send `Ready` if a frame could start now. Returns how long to sleep."""
        if self._is_closing or self._item or self._asked_s is not None:
            return _POLL_S
        if (wait_s := self._renderers.wait_s()) > 0:
            return min(wait_s, _POLL_S)
        self._asked_s = time.monotonic()
        self._outbox.send(Ready())
        return _POLL_S

    def _open_try(self, item: Assignment) -> WatchedTry:
        self._renderers.pacing.started(self._renderers.gauge.mark(), len(self._renderers.running))
        self._item, self._tries_started = None, self._tries_started + 1
        self._is_closing |= not self._order.keeps_lease
        watched = WatchedTry(item, self._job.profile, item.argv, self._outbox)
        watched.has_whole_lease = not self._renderers.tries_ended
        watched.log.say(f"{item.heading}, {time.strftime('%Y-%m-%d %H:%M:%S')}")
        watched.log.say(announcement(self._held.grant))
        self._outbox.send(Started(item.id))
        return watched

    def _start_item(self) -> None:
        if not self._item:
            return
        if not self._renderers.is_warm:
            self._start_cold(self._open_try(self._item))
        elif renderer := self._renderers.next_free():
            watched = self._open_try(self._item)
            renderer.command.begin(self._job.task.timeout_s)
            renderer.feed(watched)
            self._on_started(renderer, watched)
            self._renderers.drop_needless()

    def _start_cold(self, watched: WatchedTry) -> None:
        failed_load, self._renderers.failed_load = self._renderers.failed_load, None
        if failed_load:
            watched.log.write(failed_load[1])
            if not watched.item.argv:
                self._renderers.is_warm = True  # with no cold command, the next item tries a warm start
                self._report(watched, failed_load[0])
                return
            text = f"the warm start failed ({failed_load[0].failure}), so each frame starts the renderer anew"
            watched.log.say(text)
            self._outbox.tell_once(text)
        try:
            self._on_started(self._renderers.start(watched.item.argv, {}, watched), watched)
        except FarmdError as error:
            self._report(watched, not_started(error))

    def _on_started(self, renderer: Renderer, watched: WatchedTry) -> None:
        self._receipts.started(watched, renderer.command.pid)
        if not renderer.is_warm:
            self._outbox.send(Launched())
            self._held.renewal.setdefault("load_s", 0)
        if self._order.keeps_lease:
            self._outbox.decide(
                f"renderer {renderer.number} starts {name_chunk(watched.item.frames)}; "
                f"{len(self._renderers.running)} running, starts {self._renderers.pacing.gap_s:.2f} s apart"
            )

    def _end_try(self, renderer: Renderer, outcome: TaskResult) -> bool:
        """True if the item was rendered."""
        watched = renderer.take_try()
        assert watched
        watched.reader.finish()
        is_over_limit = outcome.code is Ending.TAKEN_AWAY and outcome.end_reason == Ending.TIME_LIMIT
        if is_over_limit and watched.has_whole_lease:
            self._report(watched, outcome._replace(failure=f"it takes more than {_LEASE_LIMIT}"))
            return False
        if why := self._why_stopped:
            self._receipts.cut_short(watched, self._for_try(watched, outcome), why)
            return False
        outcome = self._report(watched, outcome._replace(failure=watched.reader.failure or outcome.failure))
        if self._order.keeps_lease:
            name = name_chunk(watched.item.frames)
            self._outbox.decide(f"renderer {renderer.number} ended {name} after {outcome.duration_s:.2f} s")
        if outcome.status or outcome.failure:
            self._renderers.pacing.failed()
            return False
        if self._order.keeps_lease:
            self._renderers.reconsider(watched, outcome.duration_s)
        return True

    def _for_try(self, watched: WatchedTry, outcome: TaskResult) -> TaskResult:
        """A renderer's outcome, with the lease and the time of this one try."""
        grant, view = self._held.grant, self._held.view
        return outcome._replace(
            lease_id=grant.lease_id,
            indexes=[card.index for card in grant.cards],
            duration_s=time.monotonic() - watched.started_s,
            verdict=(view.get("receipt") or {}).get("verdict", "unknown"),
        )

    def _report(self, watched: WatchedTry, outcome: TaskResult) -> TaskResult:
        view, reader, outcome = self._held.view, watched.reader, self._for_try(watched, outcome)
        if reader.failure:
            watched.log.say(f"warning: its output shows a known problem: {reader.failure}")
        elif outcome.failure:
            watched.log.say(outcome.failure)
        if own_end := OWN_ENDS.get(outcome.end_reason or ""):
            watched.log.say(f"stopped, since {own_end}")
        ended = Ended(
            watched.item.id,
            outcome,
            list(reader.files),
            watched.started_at,
            self._renderers.crowded_out(watched, outcome),
            view.get("card_fault"),
            reader.failure_kind,
            reader.movie,
        )
        self._renderers.tries_ended += 1
        if self._order.keeps_lease:
            self._receipts.ended(watched, ended)
        else:
            self._last = watched, ended
        return outcome
