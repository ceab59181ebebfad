"""The file that holds a journal, in every format that a release has written.

It is JSON lines: a heading, and then a line for each entry. Format 2 had only the frames' verdicts, and
format 1 was a single object that listed the finished frames.
"""

import contextlib
import json
import os
from typing import Any, NamedTuple, get_args

from farmd.protocol import UsageError
from farmd.render.rules.entries import Entry, TookStock, Verdict
from farmd.render.rules.ranges import parse_frames
from farmd.render.stored import from_fields, to_fields
from farmd.states import FrameState
from farmd.text import decode_saved

_VERSION = 3
_MAX_BYTES = 512 << 20
_KINDS: dict[str, Any] = {kind.__name__.lower(): kind for kind in get_args(Entry)}
ENTRY_PATHS = ("files", "log", "movie", "outputs", "frozen", "watched")


class DamagedError(Exception):
    """The file is not a record."""


class Record(NamedTuple):
    command: str  # a hash of the folder, the command and the frames
    any_range: str | None  # the same without the frames
    entries: list[Entry]


def heading_line(command: str, any_range: str) -> bytes:
    return json.dumps({"version": _VERSION, "command": command, "any_range": any_range}).encode() + b"\n"


def entry_line(entry: Entry) -> bytes:
    return (
        json.dumps({"entry": type(entry).__name__.lower(), **to_fields(entry, ENTRY_PATHS)}).encode() + b"\n"
    )


def _entry(line: str, version: int) -> Entry | None:
    """None for a line that a power cut left unfinished. What it told of simply happens again."""
    try:
        fields = json.loads(line)
        if version == _VERSION:
            entry: Entry = from_fields(_KINDS[fields.pop("entry")], fields, ENTRY_PATHS)
            return entry
        fields["untrusted_ns"] = fields.pop("spoiled", ())
        fields["state"] = FrameState.WAITING if fields["state"] == "queued" else fields["state"]
        return from_fields(Verdict, fields, ())
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None


def read_record(path: str) -> Record:
    """Raises OSError, DamagedError, or UsageError for a record that a later release wrote."""
    with open(path, "rb") as file:
        text, written_at = decode_saved(file.read(_MAX_BYTES)), os.fstat(file.fileno()).st_mtime
    first, *lines = text.strip().split("\n") if path.endswith(".jsonl") else [text]
    try:
        heading = json.loads(first)
    except (ValueError, RecursionError):
        raise DamagedError from None
    entries: list[Entry] = []
    match heading:
        case {"version": int(version)} if version > _VERSION:
            raise UsageError(f"{path} is from a newer farmd; upgrade, or start again with --fresh")
        case {"version": 3, "command": str()}:
            pass
        case {"version": 2, "command": str(), "scenes": str(scenes), "started_at": float(at) | int(at)}:
            entries.append(TookStock(scenes, at))
        case {"version": 1, "command": str(), "scenes": str(scenes), "done": str(done)}:
            with contextlib.suppress(UsageError):
                frames = parse_frames(done) if done.strip() else []
                entries += [TookStock(scenes, written_at), *(Verdict(f, FrameState.DONE, 1) for f in frames)]
            if not entries:
                raise DamagedError
        case _:
            raise DamagedError
    entries += (entry for line in lines if (entry := _entry(line, heading["version"])) is not None)
    return Record(heading["command"], heading.get("any_range"), entries)
