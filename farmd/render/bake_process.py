"""A helper that runs one command and sends its output. However the helper ends, the command ends too."""

import os
import sys
from functools import partial
from typing import IO

from farmd.host.contracts import Launch, Tree
from farmd.host.supervision import supervise
from farmd.render import channel

_WAIT_S = 1


def _run(launch: Launch, pipe: IO[bytes], tree: Tree) -> bytes:
    child = tree.start(launch, lambda _, chunk: channel.send(pipe, chunk))
    while child.status is None and not (tree.abandoned or tree.interrupted):
        tree.wait(None, _WAIT_S)
    tree.sweep()
    for pump in child.pumps:
        pump.drain()
    channel.send(pipe, child.status)
    return b""


def main() -> None:
    """Takes a `Launch`. Sends chunks of output, and then the command's status."""
    channel.become_helper()
    with os.fdopen(os.dup(1), "wb") as pipe:  # the command does not inherit the copy
        for launch in channel.receive(sys.stdin.buffer):
            supervise(partial(_run, launch, pipe), foreground=False)
