"""The sampler: a child process that talks to the driver, since the driver can hang or crash.

Each byte on stdin asks for one reading. The answer on stdout is a 4-byte big-endian length, then the
pickled reading. `client.py` is the parent's side.
"""

import argparse
import contextlib
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import BinaryIO

from farmd.core.hardware import DriverFault, FaultKind, Snapshot
from farmd.host.system import count_claims
from farmd.protocol import UsageError


def open_source(simulate: str | None, home: str) -> Callable[[], Snapshot | DriverFault]:
    """What takes a reading. The driver's library is not loaded before the first."""
    if not simulate:
        from farmd.gpus.driver import Driver

        return Driver().read
    from farmd.gpus.simulation import Simulation

    try:
        return Simulation(simulate, home).read
    except UsageError as error:  # the file has changed since the daemon checked it
        return partial(DriverFault, FaultKind.FAILED, str(error))


def take_reading(source: Callable[[], Snapshot | DriverFault]) -> Snapshot | DriverFault:
    """It never raises, but a sick driver can block it for ever."""
    try:
        return source()
    except Exception as error:
        return DriverFault(FaultKind.FAILED, f"reading the GPUs failed: {type(error).__name__}: {error}")


_LAST_ANSWER_S = 0.5


def _private_stdout() -> BinaryIO:
    """Keep the real stdout for answers. Whatever a library prints goes to stderr."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return answers


def _private_stdin() -> int:
    """On Windows a library that looks at stdin as it loads would wait behind our pending read of it."""
    line = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return line


def _listen(line: int, requests: SimpleQueue[bool]) -> None:
    """Runs in a thread, so that the daemon's end is noticed even while a reading hangs."""
    with contextlib.suppress(OSError):
        while os.read(line, 1):
            requests.put(True)
    requests.put(False)
    time.sleep(_LAST_ANSWER_S)
    os._exit(0)


def _with_claims(reading: Snapshot | DriverFault, port: int) -> Snapshot | DriverFault:
    if isinstance(reading, DriverFault):
        return reading
    counted = ((gpu, count_claims(port, gpu.uuid)) for gpu in reading.gpus)
    gpus = tuple(replace(gpu, claims=claims) if claims else gpu for gpu, claims in counted)
    return replace(reading, gpus=gpus)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the daemon, which then closes our stdin
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", required=True)
    parser.add_argument("--port", required=True, type=int)
    parser.add_argument("--simulate")
    options = parser.parse_args()
    answers = _private_stdout()
    source = open_source(options.simulate, options.home)
    requests = SimpleQueue[bool]()
    threading.Thread(target=_listen, args=(_private_stdin(), requests), daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        while requests.get():
            answer = pickle.dumps(_with_claims(take_reading(source), options.port))
            answers.write(len(answer).to_bytes(4, "big") + answer)
            answers.flush()
    os._exit(0)  # an orderly exit would run the driver's own clean-up, which can hang too


if __name__ == "__main__":
    main()
