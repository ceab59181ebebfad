"""What the parts of a shot's process share."""

import time
from typing import Protocol

from farmd.render.checker import Checker
from farmd.render.daemon_link import DaemonLink
from farmd.render.disks import Disks, Trouble
from farmd.render.journal import Journal
from farmd.render.mailbox import Mailbox
from farmd.render.rules.entries import GaveUp, Held, Warned
from farmd.render.shot import Shot
from farmd.render.undo.keeper import Keeper


class Voice(Protocol):
    """The terminal, or a submitted shot's log."""

    def say(self, text: str, important: bool = False) -> None:
        """`--quiet` shows only the important lines."""

    def step(self, text: str) -> None:
        """A line for each start and each good end of a try, for a log that has no progress bars."""


class Context:
    def __init__(self, shot: Shot, journal: Journal, voice: Voice) -> None:
        self.shot, self.spec, self.journal, self.state = shot, shot.spec, journal, journal.state
        self.edition = 0  # the one that `shot` and `spec` are of
        self.say, self.step = voice.say, voice.step
        self.mailbox, self.checker, self.disks = Mailbox(), Checker(), Disks()
        self.keeper = Keeper(shot.spec.id, shot.spec.name, shot.is_submitted)
        self.link = DaemonLink(shot.spec.url)
        self.previews: dict[int, bytes] = {}  # by frame, until they are sent
        self.warned = set(self.state.warnings)  # what the voice has said already
        self.trouble: tuple[Trouble, float] | None = None  # why the shot is held, and since when

    def use_edition(self, edition: int, shot: Shot) -> None:
        self.edition, self.shot, self.spec = edition, shot, shot.spec

    def warn(self, text: str, where: str = "") -> None:
        """Once, however many frames it holds for; each one's log has it."""
        if text not in self.warned:
            self.warned.add(text)
            self.journal.add(Warned(text))
            self.say(f"warning: {where}{text}", True)

    def give_up(self, exit_status: int, why: str) -> None:
        if not self.state.is_stopping:
            self.journal.add(GaveUp(exit_status, why))
            self.say(why, True)

    def hold(self, trouble: Trouble | None) -> None:
        """Start no frame until the trouble has passed."""
        if trouble and not (trouble.has_passed or self.state.hold or self.state.is_stopping):
            self.trouble = trouble, time.monotonic()
            self.journal.add(Held(trouble.reason, trouble.for_room))
            self.say(f"paused: {trouble.reason}", True)
