"""Python values sent through a pipe, between two processes of one render."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import IO, Any

from farmd.host.supervision import OWN_GROUP, die_with_parent
from farmd.host.system import caller_environment
from farmd.private_copy import python_command


def send(pipe: IO[bytes], value: object) -> None:
    """A dead receiver is noticed by whoever reads from it, so a failed write is no error here."""
    with contextlib.suppress(OSError, ValueError):
        pipe.write(pickle.dumps(value))
        pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[Any]:
    """Each value, until the sender closes the pipe or is killed in the middle of one."""
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def start_helper(
    module: str,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    stderr: int | None = None,
    umask: int = -1,
) -> subprocess.Popen[bytes]:
    """Run the module's `main`, out of the reach of Ctrl+C. It dies with the thread that calls this."""
    return subprocess.Popen(
        [*python_command(module), str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=caller_environment() if env is None else env,
        cwd=cwd,
        umask=umask,
        **OWN_GROUP,
    )


def become_helper() -> None:
    die_with_parent(int(sys.argv[1]))
