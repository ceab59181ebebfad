"""Moments as people type them. Each is read in the local zone, and given as seconds since 1970."""

import contextlib
import re
from datetime import date, datetime, time, timedelta

from farmd.protocol import UsageError
from farmd.text import parse_duration

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_UNREADABLE = (ValueError, OverflowError, OSError, UsageError)
_WHEN = re.compile(
    r"(?:(?P<day>[a-z]{3,9}|\d{4}-\d\d-\d\d),? *(?:at +|t)?)?"
    r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?::00)?)? *(?P<half>[ap]m)?"
)
# Python would take the second time for a zone. A script that means a zone writes a T, or the seconds.
_TWO_TIMES = r"(?:^| )\d{1,2}:\d\d ?(?:[-\u2013]|to) ?\d{1,2}(?::\d\d)?$"


def _clock(hour: str, minute: str | None, half: str | None) -> time:
    if not (minute or half) or (half and not 1 <= int(hour) <= 12):  # a bare "2" could be night or afternoon
        raise ValueError
    return time(int(hour) % 12 + 12 * (half == "pm") if half else int(hour), int(minute or 0))


def _on_day(day: str, clock: time, now: datetime, ahead: bool) -> datetime:
    today = datetime.combine(now, clock)
    if day in _NEAR_DAYS:
        return today + timedelta(days=_NEAR_DAYS[day])
    for number, name in enumerate(_WEEKDAYS):
        if name.startswith(day):
            moment = today + timedelta(days=(number - now.weekday()) % 7)
            coming = moment if moment > now else moment + timedelta(days=7)
            return coming if ahead else coming - timedelta(days=7)
    return datetime.combine(date.fromisoformat(day), clock)


def _moment(words: str, now: datetime, ahead: bool) -> float | None:
    """`ahead` says which Friday is meant, and which way a duration counts. None if the words name no time."""
    is_date = re.match(r"\d{4}-|20\d{6}", words)  # 20270131 is a date, and not that many seconds
    with contextlib.suppress(*_UNREADABLE):
        if ahead and words.startswith(("in ", "+")):
            return now.timestamp() + parse_duration(words.removeprefix("in ").removeprefix("+"))
        if not (ahead or is_date):
            return now.timestamp() - parse_duration(words)
    with contextlib.suppress(*_UNREADABLE):
        if found := _WHEN.fullmatch(words):
            clock = _clock(*found.group("hour", "minute", "half"))
            return _on_day(found["day"] or "today", clock, now, ahead).timestamp()
    with contextlib.suppress(*_UNREADABLE):
        if ":" in words or not ahead:  # as a script writes it; a booking needs its time of day
            return datetime.fromisoformat(words.upper()).timestamp()
    return None


def parse_past(text: str, now: datetime | None = None) -> float:
    if (moment := _moment(" ".join(text.lower().split()), now or datetime.now(), ahead=False)) is None:
        raise UsageError(f"{text!r} is neither a time ago, like 12h, nor a date, like 2027-01-31 20:00")
    return moment


def parse_when(text: str, now: datetime) -> float | None:
    """A booking's start. None means now."""
    words = " ".join(text.lower().split())
    if words == "now":
        return None
    if re.search(_TWO_TIMES, words):
        raise UsageError(f"{text!r} has two times; give the first with --from, and the length with --for")
    if (moment := _moment(words, now, ahead=True)) is None:
        raise UsageError(
            f'{text!r} is not a time; write it like "tomorrow 14:00", "fri 9am", "2027-01-31 14:00", '
            '"in 2h" or now'
        )
    if moment < now.timestamp() - 60:
        raise UsageError(f'{text!r} has passed; write now, or add a day, as in "tomorrow 14:00"')
    return moment
