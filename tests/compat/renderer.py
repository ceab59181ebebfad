"""A renderer that writes PNG files: `renderer.py [OPTION...] FRAME`, or a warm one with no frame.

It notes each start in `started`.
A frame waits while the file `hold-FRAME` exists, and fails if `fail-FRAME` does.
"""

import os
import random
import struct
import sys
import time
import zlib


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def render(frame):
    with open("started", "a") as started:
        print(frame, *sys.argv[1:-1], os.environ.get("SHOW", ""), file=started)
    while os.path.exists(f"hold-{frame}"):
        time.sleep(0.05)
    if os.path.exists(f"fail-{frame}"):
        sys.exit(3)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 8, 0, 0, 0, 0))
    rows = b"".join(b"\0" + random.randbytes(16) for _ in range(16))
    with open(path := f"f.{frame:04}.png", "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))
    print("wrote", path)


if sys.argv[1:]:
    render(int(sys.argv[-1]))
else:
    while print("FARMD_READY", flush=True) or (line := sys.stdin.readline()):
        render(int(line))
