"""What `farmd render` shows as it goes: plain lines, or bars where there is a terminal."""

import contextlib
import os
import sys
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from farmd.render.parent.attempt import Attempt
from farmd.render.parent.engine import Engine
from farmd.render.parent.events import Listener, ShotState, ShotStatus
from farmd.render.parent.progress import Progress
from farmd.render.parent.summary import name_cards, outlook
from farmd.render.rules.ranges import name_chunk
from farmd.render.shot import Shot
from farmd.text import format_duration, printable
from farmd.wrapper.defusing import defused
from farmd.wrapper.reporter import say

_PROGRESS_EVERY_S = 30
_WAIT_TOLD_AFTER_S = 0.5
_WIDEST = 110


def _cards(indexes: tuple[int, ...], model: str) -> Text:
    model = printable(model).removeprefix("NVIDIA ").removeprefix("GeForce ")
    return Text.assemble((name_cards(indexes, simulated=False), "bold"), " ", (model, "dim"))


def _running(progress: Progress) -> list[Attempt]:
    return [attempt for attempt in progress.running.values() if attempt.since]


def _row(attempt: Attempt) -> list[RenderableType]:
    piece, fraction = attempt.piece, attempt.fraction
    return [
        _cards(attempt.indexes, attempt.lease.cards[0][2]),
        Text(name_chunk(piece.frames) + (f", try {piece.failures + 1}" if piece.failures else "")),
        ProgressBar(total=None if fraction is None else 1, completed=fraction or 0, complete_style="cyan"),
        Text("" if fraction is None else f"{fraction:.0%}"),
        Text(format_duration(time.monotonic() - (attempt.since or 0))),
    ]


def _table(progress: Progress, width: int) -> Table:
    """Everything is passed to rich as `Text`, so nothing is read as markup."""
    tally, running = progress.tally, _running(progress)
    table = Table.grid(padding=(0, 2), expand=True)
    table.width = min(width, _WIDEST)
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, min_width=10)
    table.add_column(ratio=1)
    table.add_column(no_wrap=True, justify="right", width=4)
    table.add_column(no_wrap=True, justify="right", width=11)
    rows = [(attempt.indexes[0], _row(attempt)) for attempt in running]
    for index, model in tally.cards.values():
        if all(index not in attempt.indexes for attempt in running):
            rows.append((index, [_cards((index,), model), Text("no frame", "dim")]))
    for _, cells in sorted(rows, key=lambda row: row[0]):
        table.add_row(*cells)
    done = tally.done + sum((each.fraction or 0) * len(each.piece.frames) for each in running)
    table.add_row(
        Text.assemble(("All", "bold"), (" (simulated cards)" if tally.simulated else "", "yellow")),
        Text(f"{tally.done}/{tally.total}"),
        ProgressBar(total=tally.total, completed=done, complete_style="green"),
        Text(f"{done / tally.total:.0%}"),
        Text(format_duration(tally.active_s)),
    )
    return table


class Display(Listener):
    """For one shot. A terminal that has been closed raises OSError, which is no reason to stop here."""

    def __init__(self, quiet: bool) -> None:
        self.status = ShotStatus(ShotState.QUEUED)
        self._quiet = quiet
        self._live: Live | None = None
        if not quiet and sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
            console = Console(stderr=True)
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._openjd_percent = -1.0 if "OPENJD_SESSION_WORKING_DIR" in os.environ else None
        self._wait_told: str | None = None
        self._told_at = time.monotonic()

    def message(self, shot: Shot, text: str, important: bool) -> None:
        if self._quiet and not important:
            return
        self._told_at = time.monotonic()
        if self._live is None:
            say(text)
            return
        with contextlib.suppress(OSError):
            # Soft wrapping keeps a path or a range in one piece for copying.
            self._live.console.print(Text(f"farmd: {defused(printable(text))}"), soft_wrap=True)

    def step(self, shot: Shot, text: str) -> None:
        if self._live is None:
            self.message(shot, text, False)

    def shot_changed(self, shot: Shot, status: ShotStatus) -> None:
        was_paused, self.status = self.status.state == ShotState.PAUSED, status
        if status.state == ShotState.PAUSED and not (was_paused or status.reason):
            self.message(shot, "paused from the dashboard or the API; running frames finish", True)
        elif was_paused and status.state in (ShotState.QUEUED, ShotState.RENDERING):
            self.message(shot, "resumed", False)
        self._tell_openjd(status.frames_done + status.frames_failed)

    def _tell_openjd(self, frames: float) -> None:
        percent = round(100 * frames / self.status.frames_total, 1) if self.status.frames_total else 0
        if self._openjd_percent is not None and percent > self._openjd_percent:
            self._openjd_percent = percent
            with contextlib.suppress(OSError):
                print(f"openjd_progress: {percent:.1f}", file=sys.stderr, flush=True)

    def tick(self, engine: Engine) -> None:
        if not engine.shots and self.status.frames_total:
            self.close()  # the --on-done command writes to this terminal too
        for each in engine.shots.values():
            if each.progress:
                self._show(each.progress, each.status)

    def _show(self, progress: Progress, status: ShotStatus) -> None:
        running, silent_s = _running(progress), time.monotonic() - self._told_at
        parts = sum(0.99 * (each.fraction or 0) * len(each.piece.frames) for each in running)
        self._tell_openjd(status.frames_done + status.frames_failed + parts)
        wait = None if running else status.reason or ("paused" if status.state == ShotState.PAUSED else None)
        ahead = outlook(status, status.left_s)
        if self._live:
            table = _table(progress, self._live.console.width)
            with contextlib.suppress(OSError):
                self._live.update(Group(table, Text(printable(wait or ahead))), refresh=True)
        elif wait and status.state != ShotState.PAUSED:
            if wait != self._wait_told and silent_s > _WAIT_TOLD_AFTER_S:
                self._wait_told = wait
                self.message(progress.shot, wait, False)
        elif silent_s > _PROGRESS_EVERY_S:
            for each in running:
                if each.fraction is not None:
                    self.message(
                        progress.shot, f"{progress.name(each)} is at {each.fraction:.0%}; {ahead}", False
                    )

    def close(self) -> None:
        live, self._live = self._live, None
        if live:
            with contextlib.suppress(OSError):
                live.stop()
