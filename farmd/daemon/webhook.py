"""Tells the admin's chat what needs her. Slack and Discord both accept the message.

The address is a secret, so no text here quotes it, or an exception that might.
"""

import asyncio
import contextlib
import logging
import re
import secrets
import socket
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from farmd.core.commands import AlertEvent, Changes
from farmd.core.eligibility import staleness
from farmd.daemon.allocator import Allocator
from farmd.text import printable

log = logging.getLogger("farmd")

_RETRY_S = (1, 2, 5, 15, 60, 300)  # the last one repeats
_GIVE_UP_S = 86_400
_POST_LIMIT_S = 15
_MAX_WAITING = 100
_MAX_TEXT_CHARS = 900  # Discord takes 2,000, and escaping may double the length
# One subject, such as a card, gets this many messages in this time. Of any more, the latest is sent later.
_BURST, _BURST_S = 4, 3600
_SILENT_DRIVER_S = 60


@dataclass(eq=False)
class _Message:
    subject: str | None
    payload: dict[str, Any]
    due_at: float


@dataclass
class _Subject:
    latest: tuple[str, str] = ("", "")  # the event and text that the chat heard last
    times: deque[float] = field(default_factory=lambda: deque(maxlen=_BURST))


class _NotDeliveredError(Exception):
    def __init__(self, cause: str, retry_after_s: float | None = 0) -> None:
        """`retry_after_s` is None where trying again cannot help."""
        super().__init__(cause)
        self.retry_after_s = retry_after_s


def payload_for(event: str, text: str) -> dict[str, Any]:
    """Slack reads `text` and Discord `content`. Neither finds a mention, a link or markup in it."""
    host = socket.gethostname()
    text = f"{host}: {printable(text)}"[:_MAX_TEXT_CHARS]
    text = re.sub(r"@|:(?=//)", "\\g<0>\u200b", text)  # a space of no width breaks @everyone and links
    return {
        "event": event,
        "host": host,
        "id": secrets.token_hex(8),  # the same in each retry
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "mrkdwn": False,
        "content": re.sub(r"[\\*_~|<>\[\]]", r"\\\g<0>", text),
        "allowed_mentions": {"parse": []},
    }


def _new_client(address: str) -> Any:
    import httpx  # only a daemon that has something to announce pays the memory

    here = urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")
    return httpx.AsyncClient(trust_env=not here, timeout=None)  # a studio may reach out only by HTTPS_PROXY


async def _post(address: str, payload: dict[str, Any]) -> None:
    try:
        client = await asyncio.to_thread(_new_client, address)  # loading the certificates is slow
        async with (
            asyncio.timeout(_POST_LIMIT_S),
            client,
            client.stream("POST", address, json=payload) as reply,
        ):
            status, retry_after = reply.status_code, reply.headers.get("retry-after", "")
    except Exception as error:  # whatever goes wrong here, the daemon must go on leasing
        raise _NotDeliveredError(f"it cannot be reached ({type(error).__name__})") from None
    if status >= 300:
        asked_s = float(retry_after) if re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", retry_after) else 0
        passing = status in (408, 429) or status >= 500
        raise _NotDeliveredError(f"it answers with HTTP status {status}", asked_s if passing else None)


class Webhook:
    """Messages go out one at a time and in order, from `run`. Those still waiting at a stop are lost."""

    def __init__(
        self, address: str | None, retry_s: Sequence[float] = _RETRY_S, burst_s: float = _BURST_S
    ) -> None:
        self.problem: str | None = None  # why the last message did not arrive
        self._address, self._retry_s, self._burst_s = address, retry_s, burst_s
        self._waiting: deque[_Message] = deque(maxlen=_MAX_WAITING)
        self._subjects: dict[str, _Subject] = {}
        self._failures, self._retry_at = 0, 0.0
        self._wake = asyncio.Event()

    def set_address(self, address: str | None) -> None:
        if address != self._address:
            self._address, self.problem, self._failures, self._retry_at = address, None, 0, 0
            if address is None:
                self._waiting.clear()
            self._wake.set()

    def announce(self, event: str, text: str, subject: str | None = None) -> None:
        """Returns at once. `subject` limits what keeps recurring."""
        if self._address is None:
            return
        due_at = time.monotonic() if subject is None else self._turn_of(subject, (event, text))
        if due_at is not None:
            self._waiting.append(_Message(subject, payload_for(event, text), due_at))
            self._wake.set()

    def _turn_of(self, name: str, event_and_text: tuple[str, str]) -> float | None:
        """When this event and text may be sent. None if the chat has it already."""
        now, subject = time.monotonic(), self._subjects.setdefault(name, _Subject())
        held = next((each for each in self._waiting if each.subject == name and each.due_at > now), None)
        if held:  # it is out of date, so the new one takes its place
            self._waiting.remove(held)
        elif event_and_text == subject.latest:
            return None
        else:
            full = len(subject.times) == _BURST
            subject.times.append(max(now, subject.times[0] + self._burst_s) if full else now)
        subject.latest = event_and_text
        return subject.times[-1]

    async def _send(self, address: str, message: _Message) -> None:
        try:
            await _post(address, message.payload)
        except _NotDeliveredError as failure:
            if address != self._address:  # a reload has changed it meanwhile, so try the new one
                return
            if str(failure) != self.problem:
                log.warning("the webhook did not get a message: %s", failure)
            self.problem, now = str(failure), time.monotonic()
            if failure.retry_after_s is not None and now - message.due_at < _GIVE_UP_S:
                delay_s = self._retry_s[min(self._failures, len(self._retry_s) - 1)]
                self._failures, self._retry_at = self._failures + 1, now + max(delay_s, failure.retry_after_s)
                return
        else:
            self.problem, self._failures = None, 0
        with contextlib.suppress(ValueError):  # a full queue may have dropped it
            self._waiting.remove(message)

    async def run(self) -> None:
        while True:
            self._wake.clear()
            message = min(self._waiting, key=lambda each: each.due_at, default=None)
            left_s = max(message.due_at, self._retry_at) - time.monotonic() if message else _GIVE_UP_S
            if message and self._address and left_s <= 0:
                await self._send(self._address, message)
                continue
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), left_s)


class Announcer:
    """Passes the pool's alerts on to the webhook, and adds one for a driver that has stopped answering."""

    def __init__(self, allocator: Allocator, webhook: Webhook) -> None:
        self._allocator, self._webhook = allocator, webhook
        self._blind_since: float | None = None
        self._told_of_driver = False

    def __call__(self, changes: Changes) -> None:
        pool, now = self._allocator.pool, self._allocator.clock()
        for alert in changes.alerts:
            lease = pool.lease(alert.lease_id) if alert.lease_id else None
            # By user, so that two hundred tasks that all stray do not flood the chat.
            subject = f"{alert.event} {lease.user}" if lease else alert.gpu_uuid
            self._webhook.announce(alert.event, alert.text, subject=subject)
        if (cause := staleness(pool, now)) is None:
            if self._told_of_driver:
                text = "The cards can be read again"
                self._webhook.announce(AlertEvent.CARD_RECOVERED, text, subject="driver")
            self._blind_since, self._told_of_driver = None, False
        elif self._blind_since is None:
            self._blind_since = now.mono_s
        elif now.mono_s - self._blind_since >= _SILENT_DRIVER_S and not self._told_of_driver:
            self._told_of_driver = True
            self._webhook.announce(AlertEvent.CARD_FAILED, f"No card can be read: {cause}", subject="driver")
