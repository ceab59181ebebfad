"""After a reboot or a crash, nobody but the runner would start a daemon that is not a service."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable

from farmd.connect.address import daemon_address
from farmd.connect.transport import answers
from farmd.render.rules.spec import Spec

_LOOK_EVERY_S = 5
_ABSENCES = 3  # somebody may be restarting the daemon by hand
_REACH = "from farmd.connect.autostart import reach_daemon; reach_daemon(print)"


def keep_daemon_started(active_shot: Callable[[], Spec | None]) -> None:
    """For a thread of its own. `active_shot` gives one that needs a card, if any does."""
    absences = _ABSENCES
    while True:
        if not (spec := active_shot()):
            time.sleep(0.2)
            continue
        address = daemon_address(spec.url)
        absences = absences + 1 if address.is_default and not answers(address) else 0
        if absences >= _ABSENCES:
            # With the shot's variables, which say where the daemon's home is and whether one may start.
            with contextlib.suppress(OSError, ValueError):
                subprocess.run([sys.executable, "-P", "-c", _REACH], env=spec.env, stdin=subprocess.DEVNULL)
            absences = 0
        time.sleep(_LOOK_EVERY_S)
