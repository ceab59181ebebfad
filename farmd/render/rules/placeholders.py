"""Where a frame's number goes in a file's name."""

import re
from typing import NamedTuple

_NUMBER = re.compile(
    r"(#+)|%0?([0-9]{0,2})d|\$F([0-9]?)(?![A-Z])|\$\{F([0-9]?)\}|\{frame(?::0?([0-9]{1,2})d?)?\}"
)


class OutputName(NamedTuple):
    """The name of one file of every frame."""

    before: str
    digits: int
    after: str

    def of(self, frame: int) -> str:
        return f"{self.before}{'-' * (frame < 0)}{abs(frame):0{self.digits}}{self.after}"


def _numbers_in(pattern: str) -> list[re.Match[str]]:
    """As in Blender, only the last run of `#` is the frame, so a folder may be called `take #2`."""
    found = list(_NUMBER.finditer(pattern))
    return [match for match in found if not match[1]] or found[-1:]


def has_frame_number(pattern: str) -> bool:
    return bool(_NUMBER.search(pattern))


def filled(pattern: str, frame: int) -> str:
    """The pattern, with the frame in place of `####`, `%04d`, `$F4` or `{frame:04}`."""
    for match in reversed(_numbers_in(pattern)):
        width = len(match[1]) if match[1] else int(next(filter(None, match.groups()), 0))
        # Blender, whose sign `#` is, pads the digits. The others count a minus sign in the width.
        number = str(frame).zfill(width + bool(match[1] and frame < 0))
        pattern = pattern[: match.start()] + number + pattern[match.end() :]
    return pattern
