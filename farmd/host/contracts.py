"""What the Linux and the Windows side both implement, or share."""

import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from farmd.host.pump import OutputListener, Pump
from farmd.protocol import UnavailableError

# The start time of a process that exists but cannot be inspected.
UNKNOWN_START = 0

# A process that outlasts being killed for this long is stuck in the driver, or is another user's.
UNKILLABLE_S = 5.0

_CLEANUP_LIMIT_S = 30


class Description(NamedTuple):
    name: str | None
    user: str | None
    started_at: float | None
    ancestors: tuple[int, ...]
    lease_id: str | None


class Launch(NamedTuple):
    """A command, ready to start."""

    executable: str  # as `find_executable` gave it
    argv: Sequence[str]
    env: Mapping[str, str]
    lease_id: str
    denied_files: Sequence[str] | None = None  # not None: build the fence
    cpus: Sequence[int] = ()  # not empty: bind to these, within the inherited affinity
    cleanup: Sequence[str] = ()  # ends what lives outside the tree, such as a container
    cwd: str | None = None
    stdin: bool = False  # in the background: a pipe rather than the null device


class Child(Protocol):
    """One started command, with all its descendants."""

    pid: int
    status: int | None  # of the command itself, as a shell reports it
    stdin: int | None  # the descriptor that feeds it; the caller closes it
    pumps: list[Pump]

    def pids(self) -> list[int]:
        """Its processes that still run."""

    def is_gone(self) -> bool:
        """Whether the command and all its descendants have ended."""

    def activity(self) -> tuple[float, int]:
        """The CPU seconds used and the bytes read or written so far."""

    def ask_to_stop(self) -> None:
        """SIGTERM, or Ctrl+Break."""

    def kill(self) -> None:
        """Repeat this until it is gone, since it may be forking."""

    def clean_up(self) -> bool:
        """Run the launch's clean-up, if it has not run yet. True if that succeeded."""


class Tree(Protocol):
    """Everything that runs under one lease, as its supervisor sees it.

    The supervisor is the guardian on Linux, and the wrapper itself on Windows.
    """

    interrupted: int | None  # a signal that asked us to end while no foreground command was there to get it
    abandoned: bool  # the wrapper is dead, so nobody waits for the result

    @property
    def pids(self) -> tuple[int, ...]:
        """The supervisor, then the other processes that must end before the card is free."""

    @property
    def paused(self) -> bool:
        """Whether the wrapper is stopped, as by Ctrl+Z."""

    def claim(self, port: int, uuids: Sequence[str], shared: bool) -> bool:
        """Win the kernel's claim on all of these cards, or on none. `sweep` gives them up."""

    def start(self, launch: Launch, listener: OutputListener | None = None) -> Child:
        """Run a command. One that cannot be run says so on its stderr, and ends with 126 or 127.

        Without a listener it runs in the foreground, with the caller's streams and signals; only one command
        may. With a listener it runs in the background beside any others, and only the listener gets its
        output. Call it from the main thread.
        """

    def wait(self, connection: socket.socket | None, timeout_s: float) -> bool:
        """Sleep until the connection is readable (True), something changes, or the time is up."""

    def wake(self) -> None:
        """End a `wait` early. Any thread may call this."""

    def sweep(self) -> bool:
        """Kill all that is left, run the clean-ups and give up the claims. True if nothing is left."""


def supervision_error(error: Exception) -> UnavailableError:
    return UnavailableError(f"cannot supervise the task ({type(error).__name__}: {error}), so it was ended")


def run_cleanup(argv: Sequence[str]) -> bool:
    """Run a `Launch.cleanup`. True if there is none, or it succeeded."""
    return not argv or succeeds(argv, _CLEANUP_LIMIT_S)


def succeeds(argv: Sequence[str], limit_s: float) -> bool:
    import subprocess

    silent = subprocess.DEVNULL
    try:
        return subprocess.call(argv, stdin=silent, stdout=silent, stderr=silent, timeout=limit_s) == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
