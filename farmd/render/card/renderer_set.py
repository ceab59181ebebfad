"""The renderers under one lease: starting and ending them, so that there are as many as the pacing wants."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from farmd.profiles.arguments import scene_files
from farmd.profiles.model import FailureKind
from farmd.profiles.output import OutputReader
from farmd.protocol import READY_LINE, FarmdError
from farmd.render.card import lineup
from farmd.render.card.budget import RamBudget
from farmd.render.card.disk import Disk
from farmd.render.card.gauge import Gauge
from farmd.render.card.outbox import Outbox
from farmd.render.card.pacing import Pacing
from farmd.render.card.renderer import Renderer
from farmd.render.card.watched_try import WatchedTry
from farmd.render.messages import Load, Order
from farmd.render.pictures.files import stamps
from farmd.wrapper.held import HeldLease
from farmd.wrapper.task import OWN_ENDS, Ending, PreparedTask, TaskResult, not_started

_KILLED = 128 + 9
_MOST_STALE_LOADS = 3  # a renderer that writes a watched file as it loads would be started for ever
_SCENE_DISK = Disk()


class RendererSet:
    def __init__(
        self, order: Order, job: PreparedTask, held: HeldLease, outbox: Outbox, wake: Callable[[], None]
    ) -> None:
        self.alive: list[Renderer] = []
        self.is_warm = order.warm is not None
        self.failed_load: tuple[TaskResult, bytes] | None = None  # with its output
        self.tries_ended = 0
        # On a shared card the load is not ours alone, so there is nothing to measure.
        self._fixed_count = order.per_card or (1 if job.task.want.share_gib else None)
        self.pacing, self.gauge = Pacing(self._fixed_count), Gauge()
        self._warm, self._job, self._held, self._outbox, self._wake = order.warm, job, held, outbox, wake
        self._budget = RamBudget(held.grant, job.task.want.ram_gib)
        self._numbers_used = 0
        self._rendered_frame: int | None = None  # the last good one
        self._watched = order.watched
        self._stale_loads: set[str] = set()  # the versions loaded in vain since the last frame began
        self._load_told = self.gauge.mark()

    @property
    def running(self) -> list[WatchedTry]:
        return [renderer.current for renderer in self.alive if renderer.current]

    # How many there should be

    def measure(self) -> None:
        self.gauge.read_card(self._held.view, self.alive)
        if self.pacing.is_automatic:
            self.gauge.read_renderers(self.alive)
            if self._held.view.get("display"):
                self.pacing.limit(1)  # somebody's desktop needs the rest of this card
        told, now = self._load_told, self.gauge.mark()
        if now.measured_s > told.measured_s:
            self._outbox.send(Load(now.busy_s - told.busy_s, now.measured_s - told.measured_s))
            self._load_told = now

    def reconsider(self, watched: WatchedTry, duration_s: float) -> None:
        """Call after a good try."""
        self.gauge.read_cores()
        room = self.gauge.room(self.pacing.count, watched.item.left, watched.item.cards)
        self._rendered_frame = watched.item.frames[0]
        is_one_starting = lineup.is_one_starting(self.alive)
        decision = self.pacing.rendered(
            self.gauge.mark(), duration_s, room, watched.is_first, is_one_starting
        )
        if decision:
            now = f"{_renderers(self.pacing.count)} from now on, since " if decision.changed else ""
            self._outbox.decide(now + decision.why, tell=decision.changed)
            self._outbox.decide(str(room))

    def crowded_out(self, watched: WatchedTry, outcome: TaskResult) -> str | None:
        """Why the try does not count, if it ran out of memory beside another renderer."""
        if outcome.code is Ending.TAKEN_AWAY:
            return None
        by_kernel = outcome.status == _KILLED and outcome.code is Ending.EXITED and self.pacing.is_automatic
        for_memory = watched.reader.failure_kind is FailureKind.OUT_OF_MEMORY or watched.card_was_full
        if not (watched.had_company and (outcome.status or outcome.failure) and (for_memory or by_kernel)):
            return None
        self.pacing.limit(self.pacing.count - 1)
        self._outbox.decide(f"memory ran out, so {_renderers(self.pacing.count)} from now on", tell=True)
        return "it ran out of memory beside another renderer"

    def _declare_ram(self) -> None:
        """Each renderer counts against the daemon's RAM budget, before it starts."""
        wanted = self.pacing.count
        if wanted < len(self.alive):
            return  # their RAM is not free yet
        allowed = self._budget.allow(wanted, self.gauge.ram_mib / 1024)
        if allowed < wanted:
            self.pacing.limit(allowed)
            self._outbox.decide(f"the RAM budget has no room for {allowed + 1} renderers", tell=True)

    # Starting and ending

    def resize(self, has_work: bool) -> None:
        """Keep as many warm renderers as the card should have."""
        self._declare_ram()
        for renderer in lineup.surplus(self.alive, self.pacing.count if has_work and self.is_warm else 0):
            self.dismiss(renderer)
        while has_work and self._warm and self.is_warm and lineup.has_room(self.pacing, self.alive):
            try:
                renderer = self.start(self._warm.argv, {**self._warm.env, **self._joining_env()}, None)
                self._outbox.decide(f"renderer {renderer.number} is loading")
            except FarmdError as error:
                self._on_failed_load(not_started(error), b"")

    def _joining_env(self) -> dict[str, str]:
        """While another keeps the shot going, a new renderer may warm up on a frame that is known to work."""
        is_joining = self._rendered_frame is not None and any(not each.is_leaving for each in self.alive)
        return {"FARMD_RENDERED_FRAME": str(self._rendered_frame)} if is_joining else {}

    def start(self, argv: Sequence[str], env: Mapping[str, str], watched: WatchedTry | None) -> Renderer:
        """Raises FarmdError. With no try, the renderer is warm."""
        self._numbers_used += 1
        renderer = Renderer(self._numbers_used, watched is None, self._wake)
        renderer.current, renderer.scene = watched, self._scene_version()
        job = self._job.with_command(argv, env)
        renderer.command = self._held.start(job, on_output=renderer.hear, stdin=renderer.is_warm)
        self.alive.append(renderer)
        return renderer

    def _scene_version(self) -> object:
        """None while its disk does not answer. That counts as a change, and `--timeout` ends the new load."""
        paths = [*scene_files(self._job.profile, self._warm.argv), *self._watched] if self._warm else []
        return _SCENE_DISK.call(lambda: stamps(paths)) if paths else None

    def on_loaded(self, renderer: Renderer) -> None:
        renderer.load_s = time.monotonic() - renderer.started_s
        renderer.command.rest()
        self._outbox.decide(f"renderer {renderer.number} loaded in {renderer.load_s:.1f} s")
        self._held.renewal.setdefault("load_s", renderer.load_s)

    def await_signal(self, renderer: Renderer) -> None:
        if renderer.is_overdue():
            self._outbox.tell_once(
                f"still waiting for {self._job.task.argv[0]} to print {READY_LINE}; when it is ready, "
                "a warm program must print that on a line of its own, and flush its output"
            )
        if renderer.command.stall.stalled:
            renderer.command.stop(None, Ending.STALLED, Ending.STALLED)

    def dismiss(self, renderer: Renderer, why: str | None = None) -> None:
        if why:
            self._outbox.decide(f"ending renderer {renderer.number}, since {why}")
        if renderer.is_idle:
            renderer.command.close_stdin()
            renderer.command.begin(max(self._job.settings.grace_s, 1))
        else:
            renderer.command.stop()
        renderer.is_leaving = True

    def on_exit(self, renderer: Renderer, outcome: TaskResult) -> None:
        self.alive.remove(renderer)
        if renderer.is_warm and not renderer.is_leaving:
            self._outbox.decide(f"renderer {renderer.number} ended with status {outcome.status}")
            if not renderer.was_fed:
                self._on_failed_load(outcome, renderer.take_output())

    def _on_failed_load(self, outcome: TaskResult, output: bytes) -> None:
        others = [renderer for renderer in self.alive if not renderer.is_leaving]
        if others:
            self.pacing.limit(len(others))
            if any(renderer.load_s is not None for renderer in others):
                self._outbox.decide(
                    f"going on with {len(others)}, since one more renderer did not start", True
                )
        else:
            reader = OutputReader(self._job.profile, ())
            reader.feed(1, output + b"\n")
            why = OWN_ENDS.get(outcome.end_reason or "") or f"it exited with status {outcome.status}"
            why = outcome.failure or reader.failure or f"{why} before it printed {READY_LINE}"
            self.is_warm, self.failed_load = False, (outcome._replace(failure=why), output)
            self.pacing = Pacing(self._fixed_count)

    # Which one is next

    def wait_s(self) -> float:
        """Until a frame may start."""
        if not self.is_warm:
            return lineup.wait_s(self.pacing, self.alive, time.monotonic(), is_first=False)
        waits = lineup.next_up(self.pacing, self.alive, time.monotonic())
        return waits[0][0] if waits else math.inf

    def next_free(self) -> Renderer | None:
        for _, renderer in lineup.next_up(self.pacing, self.alive, time.monotonic()):
            if renderer.scene == self._scene_version():
                self._stale_loads.clear()
                return renderer
            self.dismiss(renderer, "one of the scene's files has changed")
            self._stale_loads.add(repr(renderer.scene))
            if len(self._stale_loads) > _MOST_STALE_LOADS:
                self._on_failed_load(TaskResult(1, failure="a watched file changes during every load"), b"")
        return None

    def drop_needless(self) -> None:
        for renderer in lineup.drop_needless(self.pacing, self.alive):
            self.dismiss(renderer, "the others keep the card busy without it")


def _renderers(count: int) -> str:
    return "1 renderer" if count == 1 else f"{count} renderers"
