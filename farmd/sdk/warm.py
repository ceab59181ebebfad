"""For a Python program that renders under `farmd render --warm`."""

import os
import sys
from collections.abc import Iterator

from farmd.protocol import READY_LINE


def frames() -> Iterator[int]:
    """Each frame that this process should render. A frame is finished when the loop asks for the next.

    scene = load_scene()
    for frame in farmd.frames():
        scene.render(frame)
    """
    while True:
        # What was printed during a frame belongs in that frame's log.
        sys.stdout.flush()
        sys.stderr.flush()
        os.write(1, f"\n{READY_LINE}\n".encode())  # a progress bar may have left its line unfinished
        if not (line := sys.stdin.readline()):
            return
        yield int(line)
