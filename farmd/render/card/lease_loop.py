"""The renderers that work under one lease: starting them, feeding them in turn, and giving the card back."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from farmd.host.contracts import Tree
from farmd.profiles.arguments import scene_files
from farmd.profiles.model import FailureKind
from farmd.profiles.output import OutputReader
from farmd.protocol import EXIT_TRY_AGAIN, READY_LINE, FarmdError
from farmd.render.card.budget import RamBudget
from farmd.render.card.disk import Disk
from farmd.render.card.gauge import Gauge
from farmd.render.card.outbox import Outbox
from farmd.render.card.pacing import Pacing, Start
from farmd.render.card.receipts import Receipts
from farmd.render.card.renderer import Renderer, WatchedTry
from farmd.render.messages import Assignment, Ended, Finish, Launched, Load, Order, Ready, Started
from farmd.render.pictures.files import stamps
from farmd.render.rules.ranges import name_chunk
from farmd.wrapper.held import HeldLease
from farmd.wrapper.reporter import announcement
from farmd.wrapper.task import OWN_ENDS, Ending, Outcome, PreparedTask, not_started

_POLL_S = 0.25
_UNANSWERED_S = 2  # after this, a parent that has sent no frame does not keep a waiter from the card
_KILLED = 128 + 9
_SCENE_DISK = Disk()
_LEASE_LIMIT = "the longest that a lease may last (limits.lease_s)"


class LeaseLoop:
    def __init__(self, order: Order, job: PreparedTask, tree: Tree, held: HeldLease, outbox: Outbox) -> None:
        self.gave_way = False
        self._order, self._job, self._tree, self._held, self._outbox = order, job, tree, held, outbox
        self._receipts, self._gauge = Receipts(held.grant, outbox), Gauge()
        # On a shared card the load is not ours alone, so there is nothing to measure.
        self._fixed_count = order.per_card or (1 if job.task.want.share_gib else None)
        self._pacing = Pacing(self._fixed_count)
        self._renderers: list[Renderer] = []
        self._is_warm = order.warm is not None
        self._failed_load: tuple[Outcome, bytes] | None = None
        self._numbers_used = self._tries_started = self._tries_ended = 0
        self._budget = RamBudget(held.grant, job.task.want.ram_gib)
        # When it began to wait for an item. A lease for one item sends no `Ready`, and waits from its grant.
        self._asked_s: float | None = None if order.keeps_lease else time.monotonic()
        self._item: Assignment | None = None  # given, and not yet started
        self._is_closing = False  # it asks for no more items
        self._last: tuple[WatchedTry, Ended] | None = (
            None  # of a lease for one item, which shares its receipt
        )
        self._load_told = self._gauge.mark()

    def work(self, messages: Callable[[], Iterable[object]]) -> Outcome:
        """Render until there is no more to do, or the card is wanted back. Then release it."""
        if self._order.keeps_lease:
            self._held.poll_s = _POLL_S
            self._outbox.decide(f"lease {self._held.grant.lease_id} granted")
        while True:
            for message in messages():
                self._hear(message)
            self._follow_lease()
            for renderer in list(self._renderers):
                self._attend(renderer)
            self._start_item()
            self._staff()
            if self._is_closing and not self._renderers and not self._item:
                return self._release()
            self._held.wait(self._ask_for_item())

    def _release(self) -> Outcome:
        outcome = self._held.release(self._last[1].outcome if self._last else self._lease_outcome())
        for warning in self._held.warnings:
            self._outbox.warn(warning)
        if self._last:
            self._last[0].pass_on_warnings()
            self._receipts.ended(self._last[0], replace(self._last[1], outcome=outcome))
        self._receipts.close()
        if self._order.keeps_lease:
            self._outbox.decide(f"released after {self._tries_ended} tries")
        return outcome

    def _lease_outcome(self) -> Outcome:
        held, status = self._held, 128 + self._tree.interrupted if self._tree.interrupted else 0
        outcome = Outcome(status, held.grant.lease_id, [card.index for card in held.grant.cards], "released")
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
        return "the render was stopped" if self._tree.interrupted or self._tree.abandoned else None

    @property
    def _running(self) -> list[WatchedTry]:
        return [renderer.current for renderer in self._renderers if renderer.current]

    @property
    def _may_have_spares(self) -> bool:
        """A program that no profile lets take turns may fill the card's memory just by loading."""
        is_paced = self._is_warm and bool(self._job.profile.warm.take_turns)
        return is_paced and self._pacing.is_automatic and not self._tries_ended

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
            for renderer in self._renderers:
                renderer.is_leaving = True
                renderer.command.stop()
        elif not self._is_closing and self._must_give_way():
            self.gave_way = True
            self._outbox.decide(f"giving way after the running frames ({view.get('yield_reason')})")
        if self._why_stopped or self.gave_way or view.get("card_fault"):
            self._is_closing, self._item = True, None
        self._gauge.read_card(view, self._renderers)
        if self._pacing.is_automatic:
            self._gauge.read_renderers(self._renderers, self._pacing.count)
            if view.get("display"):
                self._pacing.limit(1)  # somebody's desktop needs the rest of this card
            if self._may_have_spares and self._running:
                item = self._running[0].item
                self._pacing.watch_first(self._gauge.mark(), self._gauge.room(1, item.left, item.cards))
        told, now = self._load_told, self._gauge.mark()
        if now.measured_s > told.measured_s:
            self._outbox.send(Load(now.busy_s - told.busy_s, now.measured_s - told.measured_s))
            self._load_told = now
        self._tell_daemon_of_progress()

    def _tell_daemon_of_progress(self) -> None:
        tries = [
            {"number": watched.item.id, "frame": watched.frame, "percent": watched.progress[1]}
            for watched in self._running
        ]
        self._held.renewal["tries"] = tries
        if tries:
            self._held.progress.update(frame=tries[0]["frame"], percent=tries[0]["percent"])

    def _declare_ram(self) -> None:
        """Each renderer counts against the daemon's RAM budget, before it starts."""
        wanted = self._pacing.loaded
        if wanted < len(self._renderers):
            return  # their RAM is not free yet
        allowed = self._budget.allow(wanted, self._gauge.ram_mib / 1024)
        if allowed < wanted and not self._pacing.drop_spares():
            self._pacing.limit(allowed)
            self._outbox.decide(f"the RAM budget has no room for {allowed + 1} renderers", tell=True)

    # The renderers

    def _start(self, argv: Sequence[str], env: Mapping[str, str], watched: WatchedTry | None) -> Renderer:
        """Raises FarmdError. With no try, the renderer is warm."""
        self._numbers_used += 1
        renderer = Renderer(self._numbers_used, watched is None, self._tree.wake)
        renderer.current, renderer.scene = watched, self._scene_version()
        job = self._job._replace(task=self._job.task._replace(argv=argv), env={**self._job.env, **env})
        renderer.command = self._held.start(job, on_output=renderer.hear, stdin=renderer.is_warm)
        self._renderers.append(renderer)
        return renderer

    def _scene_version(self) -> object:
        """None while its disk does not answer. That counts as a change, and `--timeout` ends the new load."""
        paths = scene_files(self._job.profile, self._order.warm.argv) if self._order.warm else []
        return _SCENE_DISK.call(lambda: stamps(paths)) if paths else None

    def _dismiss(self, renderer: Renderer, why: str | None = None) -> None:
        if why:
            self._outbox.decide(f"ending renderer {renderer.number}, since {why}")
        if renderer.is_idle:
            renderer.command.close_stdin()
            renderer.command.begin(max(self._job.settings.grace_s, 1))
        else:
            renderer.command.stop()
        renderer.is_leaving = True

    def _staff(self) -> None:
        """Keep as many warm renderers as the card should have."""
        self._declare_ram()
        wanted = 0 if not self._is_warm or (self._is_closing and not self._item) else self._pacing.loaded
        staying = [renderer for renderer in self._renderers if renderer.is_warm and not renderer.is_leaving]
        frameless = [renderer for renderer in reversed(staying) if not renderer.current]
        for renderer in frameless[: max(len(staying) - wanted, 0)]:
            self._dismiss(renderer)
        # Those that are leaving still count, since their memory is not free yet.
        while self._order.warm and self._is_warm and len(self._renderers) < min(wanted, self._pacing.loaded):
            try:
                renderer = self._start(self._order.warm.argv, self._order.warm.env, None)
                self._outbox.decide(f"renderer {renderer.number} is loading")
            except FarmdError as error:
                self._on_failed_load(not_started(error), b"")

    def _attend(self, renderer: Renderer) -> None:
        outcome = renderer.command.outcome  # first: once it is set, all output has been heard
        if watched := renderer.current:
            watched.pass_on_warnings()
            watched.pass_on_progress()
        if renderer.is_ready and not renderer.is_leaving and not renderer.command.is_stopping:
            if renderer.load_s is None:
                self._on_loaded(renderer)
            elif watched:
                self._on_frame_done(renderer, watched)
        if outcome:
            self._on_exit(renderer, outcome)
        elif renderer.may_have_missed_signal and not renderer.is_leaving:
            self._await_signal(renderer)

    def _await_signal(self, renderer: Renderer) -> None:
        if renderer.is_overdue():
            self._outbox.tell_once(
                f"still waiting for {self._job.task.argv[0]} to print {READY_LINE}; when it is ready, "
                "a warm program must print that on a line of its own, and flush its output"
            )
        if renderer.command.stall.stalled:
            renderer.command.stop(None, Ending.STALLED, Ending.STALLED)

    def _on_loaded(self, renderer: Renderer) -> None:
        renderer.load_s = time.monotonic() - renderer.started_s
        renderer.command.rest()
        self._outbox.decide(f"renderer {renderer.number} loaded in {renderer.load_s:.1f} s")
        self._held.renewal.setdefault("load_s", renderer.load_s)

    def _on_frame_done(self, renderer: Renderer, watched: WatchedTry) -> None:
        renderer.command.rest()
        renderer.frames += 1
        if not self._end_try(renderer, Outcome(0, end_reason="released", code=Ending.EXITED)):
            self._dismiss(renderer, "its frame failed")  # after a GPU fault, no later frame would work
        elif why := self._gauge.leak(renderer, watched, bool(self._job.task.want.share_gib)):
            self._dismiss(renderer)
            self._outbox.decide(f"restarting a renderer, since {why}", tell=True)

    def _on_exit(self, renderer: Renderer, outcome: Outcome) -> None:
        if renderer.is_warm and renderer.current and outcome.status == 0:
            outcome = outcome._replace(failure="the renderer exited in the middle of the frame")
        if renderer.current:
            self._end_try(renderer, outcome)
        self._renderers.remove(renderer)
        if renderer.is_warm and not renderer.is_leaving:
            self._outbox.decide(f"renderer {renderer.number} ended with status {outcome.status}")
            if not renderer.was_fed:
                self._on_failed_load(outcome, renderer.take_output())

    def _on_failed_load(self, outcome: Outcome, output: bytes) -> None:
        others = [renderer for renderer in self._renderers if not renderer.is_leaving]
        if others and self._may_have_spares:
            self._pacing.drop_spares()
            return
        if others:
            self._pacing.limit(len(others))
            if any(renderer.load_s is not None for renderer in others):
                self._outbox.decide(
                    f"going on with {len(others)}, since one more renderer did not start", True
                )
            return
        reader = OutputReader(self._job.profile, ())
        reader.feed(1, output + b"\n")
        why = OWN_ENDS.get(outcome.end_reason or "") or f"it exited with status {outcome.status}"
        why = outcome.failure or reader.failure or f"{why} before it printed {READY_LINE}"
        self._is_warm, self._failed_load = False, (outcome._replace(failure=why), output)
        self._pacing = Pacing(self._fixed_count)

    # The items

    def _wait_s(self, renderer: Renderer | None) -> float:
        """Until its turn. None stands for a cold renderer."""
        wanted = Start(time.monotonic(), is_first=bool(renderer and not renderer.was_fed))
        return self._pacing.wait_s(wanted, [watched.start for watched in self._running])

    def _free_renderer(self) -> Renderer | None:
        """The oldest whose turn it is, so that one who is not needed gets no frame, and is noticed."""
        for renderer in sorted((each for each in self._renderers if each.is_idle), key=self._wait_s):
            if renderer.scene == self._scene_version():
                return renderer
            self._dismiss(renderer, "the scene's file has changed")
        return None

    def _ask_for_item(self) -> float:
        """Send `Ready` if a frame could start now. Returns how long to sleep."""
        free = [renderer for renderer in self._renderers if renderer.is_idle] if self._is_warm else [None]
        if self._is_closing or self._item or self._asked_s is not None or not free:
            return _POLL_S
        wait_s = min(map(self._wait_s, free))
        if wait_s > 0:
            return min(wait_s, _POLL_S)
        self._asked_s = time.monotonic()
        self._outbox.send(Ready())
        return _POLL_S

    def _open_try(self, item: Assignment) -> WatchedTry:
        self._pacing.started(self._gauge.mark(), len(self._running))
        self._item, self._tries_started = None, self._tries_started + 1
        self._is_closing |= not self._order.keeps_lease
        watched = WatchedTry(item, self._job.profile, item.argv, self._outbox)
        watched.has_whole_lease = not self._tries_ended
        watched.log.say(f"{item.heading}, {time.strftime('%Y-%m-%d %H:%M:%S')}")
        watched.log.say(announcement(self._held.grant))
        self._outbox.send(Started(item.id))
        return watched

    def _start_item(self) -> None:
        if not self._item:
            return
        if not self._is_warm:
            self._start_cold(self._open_try(self._item))
        elif renderer := self._free_renderer():
            watched = self._open_try(self._item)
            renderer.command.begin(self._job.task.timeout_s)
            renderer.feed(watched)
            self._on_started(renderer, watched)
            self._drop_unneeded()

    def _start_cold(self, watched: WatchedTry) -> None:
        failed_load, self._failed_load = self._failed_load, None
        if failed_load:
            watched.log.write(failed_load[1])
            if not watched.item.argv:
                self._is_warm = True  # there is no cold command, so the next item tries a warm start again
                self._report(watched, failed_load[0])
                return
            text = f"the warm start failed ({failed_load[0].failure}), so each frame starts the renderer anew"
            watched.log.say(text)
            self._outbox.tell_once(text)
        try:
            self._on_started(self._start(watched.item.argv, {}, watched), watched)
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
                f"{len(self._running)} running, starts {self._pacing.gap_s:.2f} s apart"
            )

    def _drop_unneeded(self) -> None:
        for renderer in self._renderers:
            renderer.passed_over = renderer.passed_over + 1 if renderer.is_idle else 0
            if self._pacing.is_automatic and renderer.passed_over > 2 * self._pacing.count + 2:
                self._pacing.drop_idle()
                self._dismiss(renderer, "the others keep the card busy without it")

    def _end_try(self, renderer: Renderer, outcome: Outcome) -> bool:
        """True if the item was rendered."""
        watched = renderer.take_try()
        assert watched
        watched.reader.finish()
        others_are_spares = self._may_have_spares  # read first: the report counts this try as ended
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
            self._pacing.failed()
            if others_are_spares:  # one would take over before this renderer has left the card
                for spare in (each for each in self._renderers if each is not renderer):
                    self._dismiss(spare)
            return False
        if self._order.keeps_lease:
            self._reconsider(watched, outcome.duration_s)
        return True

    def _crowded_out(self, watched: WatchedTry, outcome: Outcome) -> str | None:
        """Why the try does not count, if it ran out of memory beside another renderer."""
        if outcome.code is Ending.TAKEN_AWAY:
            return None
        by_kernel = outcome.status == _KILLED and outcome.code is Ending.EXITED and self._pacing.is_automatic
        for_memory = watched.reader.failure_kind is FailureKind.OUT_OF_MEMORY or watched.card_was_full
        if not (watched.had_company and (outcome.status or outcome.failure) and (for_memory or by_kernel)):
            return None
        if self._may_have_spares:  # they take RAM, but none of the card
            return "it was killed while spare renderers took RAM" if by_kernel else None
        self._pacing.limit(self._pacing.count - 1)
        self._outbox.decide(f"memory ran out, so {_renderers(self._pacing.count)} from now on", tell=True)
        return "it ran out of memory beside another renderer"

    def _for_try(self, watched: WatchedTry, outcome: Outcome) -> Outcome:
        """A renderer's outcome, with the lease and the time of this one try."""
        grant, view = self._held.grant, self._held.view
        return outcome._replace(
            lease_id=grant.lease_id,
            indexes=[card.index for card in grant.cards],
            duration_s=time.monotonic() - watched.started_s,
            verdict=(view.get("receipt") or {}).get("verdict", "unknown"),
        )

    def _report(self, watched: WatchedTry, outcome: Outcome) -> Outcome:
        view, reader, outcome = self._held.view, watched.reader, self._for_try(watched, outcome)
        if reader.failure:
            watched.log.say(f"warning: the renderer's output shows a known problem: {reader.failure}")
        elif outcome.failure:
            watched.log.say(outcome.failure)
        if own_end := OWN_ENDS.get(outcome.end_reason or ""):
            watched.log.say(f"stopped, since {own_end}")
        ended = Ended(
            watched.item.id,
            outcome,
            list(reader.files),
            watched.started_at,
            self._crowded_out(watched, outcome),
            view.get("card_fault"),
            reader.failure_kind,
            reader.movie,
        )
        self._tries_ended += 1
        if self._order.keeps_lease:
            self._receipts.ended(watched, ended)
        else:
            self._last = watched, ended
        return outcome

    def _reconsider(self, watched: WatchedTry, duration_s: float) -> None:
        self._gauge.read_cores(self._pacing.count, watched.item.cards)
        room = self._gauge.room(self._pacing.count, watched.item.left, watched.item.cards)
        if decision := self._pacing.rendered(self._gauge.mark(), duration_s, room, watched.is_first):
            now = f"{_renderers(self._pacing.count)} from now on, since " if decision.changed else ""
            self._outbox.decide(now + decision.why, tell=decision.changed)
            self._outbox.decide(str(room))


def _renderers(count: int) -> str:
    return "1 renderer" if count == 1 else f"{count} renderers"
