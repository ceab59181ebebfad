"""Makes the library paths in a frozen .blend file relative, so that Blender never opens a real library.

Reloading a library after the scene has loaded is not enough. By then Blender has fitted the scene's overrides
to the real library, and has dropped the artist's changes to whatever that one lacks.

A file is a header and a list of blocks. Each `LI` block is a library, and the `DNA1` block gives its layout.
"""

import contextlib
import gzip
import itertools
import math
import os
import re
import shutil
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, cast

_GZIP, _ZSTANDARD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_OLD_HEADER, _NEW_HEADER = re.compile(rb"BLENDER([_-])([vV])\d{3}"), b"BLENDER17-01"
_LARGEST_BLOCK_BYTES = 16 << 20  # of the two kinds that are read


class _Format(NamedTuple):
    order: str
    pointer_bytes: int
    block_head: struct.Struct  # gives the code and the length


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        start = file.peek(4)
        if not start.startswith(_ZSTANDARD):
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if start.startswith(_GZIP) else file
            return
        import zstandard

        try:
            yield zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        except zstandard.ZstdError as error:
            raise ValueError(error) from None


def _format(file: IO[bytes]) -> _Format:
    header = file.read(12)
    if header == _NEW_HEADER and file.read(5).startswith(b"v"):
        return _Format("<", 8, struct.Struct("<4s12xq8x"))
    if not (old := _OLD_HEADER.fullmatch(header)):
        raise ValueError("not a known kind of .blend file")
    order, pointer_bytes = "<" if old[2] == b"v" else ">", 8 if old[1] == b"-" else 4
    return _Format(order, pointer_bytes, struct.Struct(f"{order}4si{pointer_bytes + 8}x"))


def _blocks(file: IO[bytes], head: struct.Struct) -> Iterator[tuple[bytes, int, bytes]]:
    """The code, place and data of the libraries and the layout."""
    at = file.tell()
    while True:
        code, length = head.unpack(file.read(head.size))
        if length < 0:
            raise ValueError("a damaged block")
        if code in (b"LI\0\0", b"\0\0LI", b"DNA1"):
            yield code, at + head.size, file.read(min(length, _LARGEST_BLOCK_BYTES))
        if code in (b"DNA1", b"ENDB"):
            return
        file.seek(at := at + head.size + length)


def _path_field(layout: bytes, form: _Format) -> slice:
    """Where a library's block has its path. The layout lists names, types, their sizes, and structs."""
    at, texts = len(b"SDNA"), []
    for _ in "NAME", "TYPE":
        [count] = struct.unpack_from(f"{form.order}i", layout, at + 4)
        texts.append(layout[at + 8 :].split(b"\0", count)[:count])
        at += 8 + math.ceil((sum(map(len, texts[-1])) + count) / 4) * 4
    names, types = texts
    sizes = struct.unpack_from(f"{form.order}{len(types)}H", layout, at + 4)
    at += 4 + math.ceil(len(types) / 2) * 4 + 8
    numbers = (number for [number] in struct.iter_unpack(f"{form.order}H", layout[at:]))
    for kind in numbers:
        fields, start = list(itertools.islice(numbers, 2 * next(numbers, 0))), 0
        for of_type, name in zip(fields[::2], fields[1::2], strict=True) if types[kind] == b"Library" else ():
            size = form.pointer_bytes if b"*" in names[name] else sizes[of_type]
            size *= math.prod(map(int, re.findall(rb"\[(\d+)\]", names[name])))
            if names[name].startswith(b"name["):
                return slice(start, start + size)
            start += size
    raise ValueError("no path in the layout of a library")


def _new_paths(path: str, relative: Callable[[str], str]) -> dict[int, bytes]:
    """By their places in the unpacked file."""
    with _opened(path) as file:
        form = _format(file)
        *libraries, (_, _, layout) = _blocks(file, form.block_head)
    found, field = {}, _path_field(layout, form) if libraries else slice(0)
    for _, at, data in libraries:
        old = os.fsdecode(data[field].partition(b"\0")[0])
        if not old.startswith("//") and os.path.isabs(old):
            new = b"//" + os.fsencode(relative(old)) + b"\0"
            if len(new) <= field.stop - field.start:
                found[at + field.start] = new
    return found


def relink(path: str, target: str, relative: Callable[[str], str]) -> bool:
    """Writes `target`, unpacked, if the file needs a change. `relative` gives a path from the file's folder.

    A file that cannot be understood is left alone, and the script that runs in Blender reloads its libraries.
    """
    try:
        if not (paths := _new_paths(path, relative)):
            return False
        with _opened(path) as source, open(target, "wb") as file:
            shutil.copyfileobj(source, file)
            for at, text in paths.items():
                file.seek(at)
                file.write(text)
    except (ValueError, LookupError, EOFError, struct.error, zlib.error, gzip.BadGzipFile):
        return False
    return True
