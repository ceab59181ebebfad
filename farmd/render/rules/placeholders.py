"""Where frame numbers go: `{frame:04}` in a command; that, `####`, `%04d` or `$F4` in a file's name."""

import re
from typing import NamedTuple

_NAMES = "frame|start|end|step"
# Whatever looks like a placeholder, even `{Frame}`. `${frame}` is the shell's, and `{frame: 1}` is code.
_ANY_FORM = rf"\{{(?i:{_NAMES})(?::[^\s{{}},]*)?\}}"
_BRACES = re.compile(
    rf"\{{(?P<escaped>{_ANY_FORM})\}}"
    rf"|(?<!\$)(?:\{{(?P<name>{_NAMES})(?::0?(?P<width>[0-9]{{1,2}})d?)?\}}|(?P<mistyped>{_ANY_FORM}))"
)
_MARKS = re.compile(
    rf"{_BRACES.pattern}|(?P<hashes>#+)|%0?(?P<printf>[0-9]{{0,2}})d"
    r"|\$F(?P<bare>[0-9]?)(?![A-Z])|\$\{F(?P<braced>[0-9]?)\}"
)
# A mark that runs on into a word or a number: `50%denoise`, `my%20dir`, `$Final`, `take #2`.
_DOUBTFUL = re.compile(r"(?:%(?!0)[0-9]*d|\$F)[^\W\d_]|#[0-9]")


def placeholders_in(word: str) -> list[str]:
    """The names that a word of a command uses: `frame`, `start`, `end` or `step`."""
    return [match["name"] for match in _BRACES.finditer(word) if match["name"]]


def mistyped_in(word: str) -> list[str]:
    return [match[0] for match in _BRACES.finditer(word) if match["mistyped"]]


def without_placeholders(word: str) -> str:
    return _BRACES.sub(lambda match: "" if match["name"] else match[0], word)


def as_literal(text: str) -> str:
    """The word for which `with_numbers` gives this text."""
    return re.sub(rf"(?<!\$){_ANY_FORM}", r"{\g<0>}", text)


def with_numbers(word: str, chunk: range) -> str:
    """A word of the command that renders these frames. `{{frame}}` gives the text `{frame}`."""
    numbers = {"frame": chunk[0], "start": chunk[0], "end": chunk[-1], "step": chunk.step}

    def text(match: re.Match[str]) -> str:
        if match["name"]:
            return str(numbers[match["name"]]).zfill(int(match["width"] or 0))
        return match["escaped"] or match[0]

    return _BRACES.sub(text, word)


class OutputName(NamedTuple):
    """The name of one file of every frame."""

    before: str
    digits: int
    after: str

    def of(self, frame: int) -> str:
        return f"{self.before}{'-' * (frame < 0)}{abs(frame):0{self.digits}}{self.after}"


def _frame_marks(pattern: str) -> list[re.Match[str]]:
    """The marks that stand for the frame. The others are part of a folder's or a file's name."""
    name_at = max(map(pattern.rfind, "/\\")) + 1
    found = [m for m in _MARKS.finditer(pattern) if m["name"] == "frame" or m[0][0] != "{"]
    marks = [m for m in found if not _DOUBTFUL.match(pattern, m.start())]
    marks = marks or [m for m in found if m.start() >= name_at]
    others = [m for m in marks if not m["hashes"]]
    if others and (others[-1].start() >= name_at or marks[-1].start() < name_at):
        return others
    # The last run of `#` is the frame, and `{frame}` always is.
    return [m for m in marks if m["name"] or m is marks[-1]]


def has_frame_number(pattern: str) -> bool:
    return bool(_frame_marks(pattern))


def filled(pattern: str, frame: int) -> str:
    """The pattern of a file's name, with the frame in place of its marks."""
    places = {mark.start() for mark in _frame_marks(pattern)}

    def text(mark: re.Match[str]) -> str:
        if mark.start() not in places:
            return mark["escaped"] or mark[0]
        if mark["hashes"]:  # these count the digits alone, and the others a minus sign too
            return OutputName("", len(mark[0]), "").of(frame)
        return str(frame).zfill(int(mark["width"] or mark["printf"] or mark["bare"] or mark["braced"] or 0))

    return _MARKS.sub(text, pattern)
