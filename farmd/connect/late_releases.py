"""How a task ended while the daemon was away.

The wrapper must exit at once, so it leaves its release in a file, and the user's next command sends it.
Until then the daemon knows only that the holder has gone.
"""

import contextlib
import json
import os
import socket
import sys
import time
from typing import Any

from farmd import config
from farmd.connect.address import Address
from farmd.connect.transport import Connection
from farmd.host.system import prepare_home
from farmd.protocol import UsageError, lease_path

_ANSWER_LIMIT_S = 0.5


def _folder(address: Address) -> str:
    """One for each daemon, since a farm's machines may share their users' homes."""
    return os.path.join(config.writable_home(), "late-releases", f"{socket.gethostname()}-{address.port}")


def import_before_release() -> None:
    """Call once the task runs. An upgrade takes the daemon away, and replaces what `save_release` imports."""
    if sys.platform == "win32":
        __import__("farmd.host.windows.access")


def save_release(address: Address, lease_id: str, token: str, report: dict[str, Any]) -> None:
    """Only a lease's first report is kept. With no room for it, the history keeps the daemon's guess."""
    with contextlib.suppress(OSError, UsageError):
        prepare_home(config.writable_home())
        os.makedirs(folder := _folder(address), 0o700, exist_ok=True)
        with open(os.path.join(folder, lease_id), "x") as file:
            json.dump({"token": token, "ended_at": time.time(), "report": report}, file)


def _send(connection: Connection, path: str) -> None:
    with contextlib.suppress(ValueError, LookupError, TypeError), open(path) as file:  # cut by a power cut
        saved = json.load(file)
        body = {**saved["report"], "ended_ago_s": max(time.time() - saved["ended_at"], 0.001)}
        route = lease_path(os.path.basename(path), "release")
        if connection.call("POST", route, body, f"Authorization: Bearer {saved['token']}").status >= 500:
            return
    os.remove(path)


def send_late_releases(address: Address) -> None:
    """Whatever cannot be sent now stays for the next time."""
    with contextlib.suppress(OSError), contextlib.closing(Connection(address, _ANSWER_LIMIT_S)) as connection:
        for name in os.listdir(folder := _folder(address)):
            _send(connection, os.path.join(folder, name))
