"""Supervision on Windows, all in the wrapper's process. If the wrapper dies, the kernel ends its jobs.

Ctrl+Break can be aimed only at a process group, and a new group ignores Ctrl+C. So at a keyboard the
foreground command stays in the caller's group, where both keys reach it but we cannot ask it to stop. Any
other command gets a group of its own, and the wrapper sends it Ctrl+Break.
"""

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

assert sys.platform == "win32"

from farmd.host.contracts import UNKILLABLE_S, Launch, Tree, run_cleanup, supervision_error
from farmd.host.pump import OutputListener, Pump
from farmd.host.windows import kernel
from farmd.host.windows.claims import Claims
from farmd.host.windows.job import JobObject, new_roster
from farmd.host.windows.kernel import Handle, api
from farmd.host.windows.spawn import spawn
from farmd.protocol import cannot_run_status
from farmd.text import printable

_SIGNALS: dict[int, int] = {signal.CTRL_C_EVENT: signal.SIGINT, signal.CTRL_BREAK_EVENT: signal.SIGBREAK}
_ConsoleHandler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint32)
_READABLE_OR_CLOSED = 0x01 | 0x20

# Windows does not promise to deliver the message that a job is empty.
_RECHECK_S = 0.1

OWN_GROUP: dict[str, Any] = {"creationflags": _winapi.CREATE_NEW_PROCESS_GROUP}  # for Popen
STOP_SIGNAL: int = signal.CTRL_BREAK_EVENT


def _is_readable(connection: socket.socket) -> bool:
    return bool(select.select([connection], [], [], 0)[0])


def _has_keyboard() -> bool:
    return bool(api.GetConsoleMode(msvcrt.get_osfhandle(0), ctypes.byref(ctypes.c_uint32())))


class JobChild:
    """`Child` on Windows."""

    def __init__(self, launch: Launch, job: JobObject, own_group: bool) -> None:
        self.pid = 0
        self.status: int | None = None
        self.stdin: int | None = None
        self.pumps: list[Pump] = []
        self.process: Handle | None = None
        self.job, self.own_group, self.cleanup = job, own_group, launch.cleanup
        self._lock = threading.Lock()  # console events arrive on threads of their own
        self._gone = False

    def reap(self) -> None:
        with self._lock:
            if self.process and kernel.has_exited(self.process):
                # Signed, as cmd and PowerShell show it: sys.exit cannot pass on 0xC0000005 otherwise.
                code = ctypes.c_int32()
                api.GetExitCodeProcess(self.process, ctypes.byref(code))
                self.process.close()
                self.process, self.status = None, code.value

    def pids(self) -> list[int]:
        return [] if self._gone else self.job.pids()

    def is_gone(self) -> bool:
        self.reap()
        if not (self._gone or self.process or self.pids()):
            self.close()
        return self._gone

    def activity(self) -> tuple[float, int]:
        return (0.0, 0) if self._gone else self.job.activity()

    def ask_to_stop(self) -> None:
        with self._lock:
            # Aimed at a group whose leader has gone, the event may reach the whole console.
            if self.own_group and self.process and not kernel.has_exited(self.process):
                api.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, self.pid)

    def kill(self) -> None:
        if not self._gone:
            self.job.kill()

    def clean_up(self) -> bool:
        cleanup, self.cleanup = self.cleanup, ()
        return run_cleanup(cleanup)

    def close(self) -> None:
        if not self._gone:
            self._gone = True
            self.job.close()


class JobTree:
    """`Tree` on Windows."""

    paused = abandoned = False  # the wrapper is this process

    def __init__(self, listener: OutputListener | None) -> None:
        self.interrupted: int | None = None
        self._listener = listener
        self._claims = Claims()
        self._changed = kernel.new_event()
        self._roster: Handle | None = None
        self._children: list[JobChild] = []
        self._foreground: JobChild | None = None
        self._lock = threading.Lock()
        self._handler = _ConsoleHandler(self._on_console_event)
        api.SetConsoleCtrlHandler(self._handler, True)

    @property
    def pids(self) -> tuple[int, ...]:
        return (os.getpid(),)

    def claim(self, port: int, uuids: Sequence[str], shared: bool) -> bool:
        return self._claims.claim(port, uuids, shared)

    def _on_console_event(self, event: int) -> bool:
        if event not in _SIGNALS:
            return False  # the console is closing: this process ends, and the jobs with it
        with self._lock:
            if self._foreground:
                self._foreground.ask_to_stop()
            else:
                self.interrupted = _SIGNALS[event]
                self.wake()
        return True

    def _open_streams(self, child: JobChild, launch: Launch, listener: OutputListener | None) -> list[int]:
        """The command's three streams. Those above 2 are ours to close once it has started."""
        if listener:
            stdin, child.stdin = os.pipe() if launch.stdin else (os.open(os.devnull, os.O_RDONLY), None)
            ours, output = os.pipe()
            child.pumps.append(Pump(ours, 1, listener, pass_on=False))
            return [stdin, output, output]
        streams = [0, 1, 2]
        if self._listener:
            # One pipe for both when they lead to the same place, or their order would be lost.
            together = api.CompareObjectHandles(msvcrt.get_osfhandle(1), msvcrt.get_osfhandle(2))
            for stream in (1,) if together else (1, 2):
                ours, streams[stream] = os.pipe()
                streams[2] = streams[stream]
                child.pumps.append(Pump(ours, stream, self._listener))
        return streams

    def start(self, launch: Launch, listener: OutputListener | None = None) -> JobChild:
        self._roster = self._roster or new_roster(launch.lease_id)
        own_group = bool(listener) or not _has_keyboard()
        child = JobChild(launch, JobObject(self._roster, self._changed), own_group)
        self._children = [*(each for each in self._children if each.cleanup or not each.is_gone()), child]
        streams = self._open_streams(child, launch, listener)
        try:
            with self._lock:
                if self.interrupted and not listener:  # since the caller last looked
                    child.status = 128 + self.interrupted
                else:
                    self._foreground = self._foreground if listener else child
                    child.process, child.pid = spawn(launch, child.job, streams, child.own_group)
        except (OSError, ValueError) as error:
            child.status = cannot_run_status(error)
            os.write(streams[2], f"farmd: cannot run {printable(f'{launch.argv[0]}: {error}')}\n".encode())
        finally:
            for descriptor in set(streams) - {0, 1, 2}:
                os.close(descriptor)
            self.wake()
        return child

    def wait(self, connection: socket.socket | None, timeout_s: float) -> bool:
        sources = [self._changed, *(child.process for child in self._children if child.process)]
        if connection is None:
            kernel.wait_for_any(sources, timeout_s)
        else:
            with kernel.new_event() as arrival:
                api.WSAEventSelect(connection.fileno(), arrival, _READABLE_OR_CLOSED)
                kernel.wait_for_any([*sources, arrival], 0 if _is_readable(connection) else timeout_s)
                api.WSAEventSelect(connection.fileno(), None, 0)
            connection.settimeout(connection.gettimeout())  # WSAEventSelect made it non-blocking
        for child in self._children:
            child.reap()
        return connection is not None and _is_readable(connection)

    def wake(self) -> None:
        api.SetEvent(self._changed)

    def sweep(self) -> bool:
        deadline = time.monotonic() + UNKILLABLE_S
        while (
            left := [each for each in self._children if not each.is_gone()]
        ) and time.monotonic() < deadline:
            for child in left:
                child.kill()
            self.wait(None, _RECHECK_S)
        cleaned = [child.clean_up() for child in self._children]
        self._give_up()
        return not left and all(cleaned)

    def _give_up(self) -> None:
        self._claims.give_up()
        if self._roster:
            self._roster.close()
            self._roster = None

    def close(self) -> None:
        api.SetConsoleCtrlHandler(self._handler, False)
        for child in self._children:
            child.close()
        self._give_up()
        self._changed.close()


def supervise(
    work: Callable[[Tree], bytes], listener: OutputListener | None = None, *, foreground: bool = True
) -> bytes | None:
    """Call `work` in this process and return its result. Whatever it leaves running is killed.

    The listener sees the foreground command's output. UnavailableError means that `work` raised an exception.
    """
    with contextlib.closing(JobTree(listener)) as tree:
        try:
            return work(tree)
        except Exception as error:
            tree.sweep()
            raise supervision_error(error) from error


def _exit_after(parent: int) -> None:
    try:
        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    finally:
        os._exit(1)


def die_with_parent(parent: int) -> None:
    """A thread does no harm here, since nothing forks."""
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def fence_problem() -> str | None:
    """Windows has no device file for each card, so there is nothing to build a fence from."""
    return "Windows cannot deny a process one card; the fence needs Linux"


def other_cards_files(minors: Collection[int], bus_ids: Collection[str], root: str = "") -> list[str]:
    return []
