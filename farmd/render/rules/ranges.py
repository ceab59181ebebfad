"""Frame ranges as artists type them, and their division into chunks."""

import re
from collections.abc import Iterable, Iterator, Sequence

from farmd.protocol import MAX_FRAMES, UsageError

_MAX_OVERLAP = 20

_NUMBER = r"-?[0-9]{1,9}"
_PART = rf"({_NUMBER})(?:(?:-|\.\.)({_NUMBER})(?:x({_NUMBER}))?)?"
# What word processors and chat programs make of a hyphen and of dots.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-") | {"\u2026": "..", "\xd7": "x", ";": ","}
)


def _parts(text: str) -> list[str]:
    plain = " ".join(text.lower().translate(_TYPOGRAPHY).split())
    if unclear := re.search(r"[0-9] (-[0-9]{1,9})", plain):
        raise UsageError(
            f"{unclear[1]!r} after a space may be a range's end or a negative frame; "
            "drop the space, or put a comma there"
        )
    return re.sub(r"(?<=[0-9]) ?(-|\.\.|x) ?", r"\1", plain).replace(",", " ").split()


def _span(part: str) -> range:
    if not (match := re.fullmatch(_PART, part)):
        raise UsageError(f"{part[:40]!r} is not a frame or a range; write 12, 1-240, 1-100x5 or 1,5,10-20")
    first, last, step = int(match[1]), int(match[2] or match[1]), abs(int(match[3] or 1))
    if step == 0:
        raise UsageError(f"the step in {part!r} must be at least 1")
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)


def parse_frames(text: str) -> list[int]:
    """Each frame once, in the order typed. Raises UsageError."""
    spans = [_span(part) for part in _parts(text)]
    if not spans:
        raise UsageError("name at least one frame, as in 12, 1-240, 1-100x5 or 1,5,10-20")
    # Parts may overlap, so their sum is no count. It only bounds the work of counting.
    count = (
        max(map(len, spans)) if sum(map(len, spans)) <= _MAX_OVERLAP * MAX_FRAMES else sum(map(len, spans))
    )
    frames = list(dict.fromkeys(frame for span in spans for frame in span)) if count <= MAX_FRAMES else []
    if (count := max(count, len(frames))) > MAX_FRAMES:
        raise UsageError(f"that is {count:,} frames, and one run takes {MAX_FRAMES:,} at most")
    return frames


def chunks(frames: Sequence[int], size: int, stepped: bool) -> Iterator[range]:
    """Rising, evenly spaced runs that hold exactly these frames. A gap or another spacing ends a run."""
    at = 0
    while at < len(frames):
        following = frames[at : at + 3]
        step = following[1] - following[0] if len(following) > 1 else 1
        # Any two frames are evenly spaced, but in 1,10-20 the 10 belongs with what follows it.
        if abs(step) > 1 and (not stepped or (len(following) == 3 and following[2] - following[1] != step)):
            step = 1
        end = at + 1
        while end < min(at + size, len(frames)) and frames[end] - frames[end - 1] == step:
            end += 1
        low, high = sorted((frames[at], frames[end - 1]))
        yield range(low, high + 1, abs(step) if high > low else 1)
        at = end


def format_chunk(chunk: range) -> str:
    if len(chunk) == 1:
        return str(chunk[0])
    if chunk.step == 1:
        return f"{chunk[0]}-{chunk[-1]}"
    return f"{chunk[0]},{chunk[1]}" if len(chunk) == 2 else f"{chunk[0]}-{chunk[-1]}x{chunk.step}"


def format_frames(frames: Iterable[int]) -> str:
    """What `parse_frames` reads back as the same frames."""
    return ",".join(map(format_chunk, chunks(sorted(frames), MAX_FRAMES, stepped=True)))


def name_chunk(chunk: range) -> str:
    return f"{'frame' if len(chunk) == 1 else 'frames'} {format_chunk(chunk)}"


def name_frames(frames: Sequence[int]) -> str:
    return f"{'frame' if len(frames) == 1 else 'frames'} {format_frames(frames)}"


def count_frames(count: int) -> str:
    return "1 frame" if count == 1 else f"{count} frames"
