"""A command's own process, between its fork and its exec.

The foreground command is forked before the wait for a card, and held at a gate: a pipe, through which the
guardian later sends what to run. So its pid is known, and bound to the lease, before it runs.
"""

import errno
import marshal
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

assert sys.platform != "win32"

from farmd.host.contracts import Launch
from farmd.host.linux import kernel
from farmd.host.linux.processes import mark_self, read_proc
from farmd.protocol import EXIT_CANNOT_EXECUTE, cannot_run_status
from farmd.text import printable

# Passed on to a running command, but dropped during the wait for a card: they would kill a new command.
HELD = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_STARTED = 1 << 32  # above the signals' bits, since a note of 0 would wake nobody


def open_gate(gate: int, launch: Launch) -> None:
    """In the guardian."""
    fields: tuple[Any, ...] = tuple(launch._replace(env=dict(launch.env)))
    with open(gate, "wb") as pipe:
        marshal.dump(fields, pipe)


def _exec(launch: Launch, signal_mask: Iterable[int], guardian: int) -> None:
    mark_self(launch.lease_id)
    # After the mark, so that whenever the guardian dies, this process is either marked or runs nothing.
    if os.getppid() != guardian:
        return
    if launch.cwd:
        os.chdir(launch.cwd)
    if launch.cpus and (near := os.sched_getaffinity(0) & set(launch.cpus)):
        os.sched_setaffinity(0, near)
    if launch.denied_files is not None:
        from farmd.host.linux.fence import enter_fence

        enter_fence(launch.denied_files)
    drop_pending(HELD)  # sent to the whole process group during the wait
    signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    try:
        os.execve(launch.executable, list(launch.argv), launch.env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["/bin/sh", launch.executable, *launch.argv[1:]], launch.env)  # no #! line


def read_gate(gate: int) -> Launch:
    """Raises EOFError if the guardian dies before a whole launch has come."""
    with open(gate, "rb") as pipe:
        return Launch(*marshal.load(pipe))


def fork_command(set_up: Callable[[], Launch], signal_mask: Iterable[int]) -> int:
    """In the guardian. The new process calls `set_up` and runs what that returns. Returns its pid."""
    guardian = os.getpid()
    if pid := os.fork():
        return pid
    status = EXIT_CANNOT_EXECUTE
    try:
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        for changed_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(changed_by_python, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        launch = set_up()
        try:
            _exec(launch, signal_mask, guardian)
        except (OSError, ValueError) as error:
            status = cannot_run_status(error)
            os.write(2, f"farmd: cannot run {printable(f'{launch.argv[0]}: {error}')}\n".encode())
    finally:
        os._exit(status)


def drop_pending(numbers: Collection[int]) -> None:
    while signal.sigtimedwait(numbers, 0):
        pass


def pending_bits(pid: int) -> int:
    digits = read_proc(pid, "status").partition(b"\nShdPnd:\t")[2][:16]
    return int(digits or b"0", 16) % _STARTED


def has_signal(bits: int, number: int) -> bool:
    return bool(bits >> (number - 1) & 1)


class HeldSignals:
    """Made in the wrapper, with the signals blocked, and inherited by the guardian.

    A wrapper that gets the CPU late cannot tell whether a signal came before the command's start or after
    it. So the guardian notes which are pending at that start, and none is passed on without that note.
    """

    def __init__(self, numbers: Collection[int]) -> None:
        self._numbers, self._wrapper = numbers, os.getpid()
        self._signals = kernel.signal_descriptor(numbers)
        self._note = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._started = False
        self.descriptor = self._signals  # for the wrapper to poll; `take` may change it

    def note_start(self) -> None:
        """In the guardian, just before it opens the gate."""
        os.eventfd_write(self._note, _STARTED | pending_bits(self._wrapper))

    def take(self) -> int | None:
        """In the wrapper, when `descriptor` is readable. Returns the signal to pass on, if there is one."""
        if self._started:
            return kernel.read_signal(self._signals)[0]
        pending = signal.sigpending()
        try:
            early = os.eventfd_read(self._note)
        except BlockingIOError:
            # Now, or a second one after the start would merge with it and be dropped too.
            drop_pending(pending.intersection(self._numbers))
            self.descriptor = self._note
            return None
        drop_pending([number for number in self._numbers if has_signal(early, number)])
        self._started, self.descriptor = True, self._signals
        return None

    def close(self) -> None:
        drop_pending(self._numbers)  # unblocked, they would kill the wrapper
        os.close(self._signals)
        os.close(self._note)
