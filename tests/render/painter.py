"""A renderer that writes real PNG files: `painter.py FIRST LAST`, or a warm one with no numbers.

`plan.json` says what goes wrong at each try of a frame, as in `{"3": ["cut", "crash"]}`. The first row of a
picture holds its frame's number.
"""

import json
import os
import random
import struct
import sys
import time
import zlib

SIDE = 16


def picture(frame, side=SIDE, black=False):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = bytes(side * side) if black else struct.pack(">i", frame) + random.randbytes(side * side - 4)
    rows = b"".join(b"\0" + pixels[at : at + side] for at in range(0, len(pixels), side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def next_action(frame, plan):
    if not (actions := plan.get(str(frame))):
        return None
    with open(f"tries-{frame}", "ab") as tries:
        at = tries.tell()
        tries.write(b".")
    return actions[at] if at < len(actions) else None


def paint(frame, plan):
    action, path = next_action(frame, plan), f"out/f.{frame:04}.png"
    with open("painted.txt", "a") as painted:
        painted.write(f"{frame}\n")
    while action == "hold" and not os.path.exists("go"):
        time.sleep(0.02)
    if action == "fail":
        sys.exit(3)
    if action == "nothing":
        return
    data = picture(frame, 4 * SIDE if action == "large" else SIDE, action == "black")
    spoiled = {
        "empty": b"",
        "cut": data[:200],
        "crash": data[:100],
        "zeroed": data[:90] + bytes(99) + data[189:],
    }
    os.makedirs("out", exist_ok=True)
    with open(path, "wb") as file:
        file.write(spoiled.get(action, data))
    if action == "crash":
        os._exit(139)
    if action == "regret":
        sys.exit(1)
    if action == "late":
        open("late", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.02)


def frames():
    if numbers := [int(word) for word in sys.argv[1:] if word.lstrip("-").isdigit()]:
        yield from range(numbers[0], numbers[-1] + 1)
        return
    while print("FARMD_READY", flush=True) or (line := sys.stdin.readline()):
        yield int(line)


if __name__ == "__main__":
    try:
        with open("plan.json") as file:
            PLAN = json.load(file)
    except FileNotFoundError:
        PLAN = {}
    for number in frames():
        paint(number, PLAN)
