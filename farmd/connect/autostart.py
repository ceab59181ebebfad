"""Starting a daemon for someone who has none."""

import json
import os
import sys
import time
from collections.abc import Callable

from farmd import config
from farmd.connect.address import Address, daemon_address, may_autostart
from farmd.connect.late_releases import send_late_releases
from farmd.connect.transport import Connection, answers
from farmd.host import system
from farmd.protocol import FarmdError, UnavailableError, UsageError
from farmd.waiting import wait_until

_START_S = 60
_ATTEMPTS = 5
_LOG_LIMIT_BYTES = 1 << 16
_FAILURE = "farmd-start-failure "  # marks a line of JSON in the log
_KEPT_PREFIXES = ("FARMD_SIMULATE", "LANG", "LC_", "TZ", "PYTHON", "LD_LIBRARY_PATH", "SYSTEM", "PROGRAM")
_KEPT = ("PATH", "HOME", "TMP", "TEMP", "USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA", "WINDIR")


def _spawn(address: Address, home: str, log_path: str) -> int:
    kept = (name for name in os.environ if name in _KEPT or name.startswith(_KEPT_PREFIXES))
    env = {name: os.environ[name] for name in kept}
    if os.path.isfile(dump := env.get("FARMD_SIMULATE", "")):
        env["FARMD_SIMULATE"] = os.path.abspath(dump)  # the daemon starts in another folder
    if sys.flags.ignore_environment:  # in a shim, these variables describe the renderer's own Python
        env = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    command = [sys.executable, "-P", "-m", "farmd", "serve", "--on-demand", f"--port={address.port}"]
    return system.start_detached(command, {**env, "FARMD_HOME": home}, log_path)


def report_failure(error: FarmdError) -> None:
    """In the new daemon: tell whoever started it why it gives up."""
    print(_FAILURE + json.dumps([isinstance(error, UsageError), str(error)]), flush=True)


def _raise_reported_failure(log_path: str, offset: int) -> None:
    with open(log_path, "rb") as log:
        log.seek(offset)
        _, found, rest = log.read().decode(errors="replace").partition(_FAILURE)
    if found:
        is_mistake, detail = json.JSONDecoder().raw_decode(rest)[0]
        raise (UsageError if is_mistake else UnavailableError)(detail)


def _await_answer(address: Address, pid: int, limit_s: float) -> None:
    wait_until(lambda: system.start_time(pid) is None or answers(address), limit_s)


def _start_daemon(address: Address) -> None:
    """Returns once some daemon answers. Call it before becoming a subreaper, which would adopt the daemon."""
    home = config.home()
    log_path = os.path.join(home, "start.log")
    try:
        system.prepare_home(home)
        with open(log_path, "ab") as log:
            offset = log.tell() if log.tell() < _LOG_LIMIT_BYTES else log.truncate(0)
    except OSError as error:
        raise UnavailableError(
            f"cannot start a daemon in {home} ({error.strerror}); set FARMD_HOME"
        ) from None
    deadline = time.monotonic() + _START_S
    for _ in range(_ATTEMPTS):
        _await_answer(address, _spawn(address, home, log_path), deadline - time.monotonic())
        if answers(address):
            return
        _raise_reported_failure(log_path, offset)  # none is reported if it only lost the race for the port
    raise UnavailableError(f"a daemon was started but does not answer at {address.url}; see {log_path}")


def reach_daemon(note: Callable[[str], None], url: str | None = None) -> Connection:
    """A connection, after starting a daemon where that is safe. Other failures are left to its first use."""
    connection = Connection(daemon_address(url))
    try:
        connection.connect()
    except OSError:
        if may_autostart(connection.address):
            _start_daemon(connection.address)
            note(f"started a daemon with its state in {config.home()}; `farmd stop` ends it")
    send_late_releases(connection.address)
    return connection
