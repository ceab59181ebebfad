"""The HTTP routes. This file holds what they share: the daemon's parts, and who is calling."""

import hmac
import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from fastapi import Request, Response
from pydantic_core import to_json

from farmd.core.hardware import find_gpu
from farmd.core.model import Card, RefusalError
from farmd.daemon import callers
from farmd.daemon.allocator import Allocator
from farmd.daemon.metrics import Metrics
from farmd.daemon.reloading import LiveSettings
from farmd.daemon.sampling import Sampling
from farmd.daemon.settings import Settings
from farmd.daemon.shots.board import Board
from farmd.daemon.shots.known import KnownShot
from farmd.daemon.shots.previews import Previews
from farmd.daemon.store.archive import Archive
from farmd.host.files import replace_file
from farmd.keys import digest, read_token, token_path
from farmd.protocol import MAX_LABEL_CHARS, UNKNOWN_GPU, USER_HEADER, UsageError
from farmd.replies import ShotReply

if TYPE_CHECKING:
    from farmd.daemon.routes.status import Feed

_CODE_LIFE_S = 120
_MAX_CODES = 100
_SESSION_LIFE_S = 12 * 3600
_MIN_TOKEN_CHARS = 16


def matches(token: str | None, expected_digest: str) -> bool:
    return token is not None and hmac.compare_digest(digest(token), expected_digest)


def load_admin_token(home: str) -> str:
    path = token_path(home)
    if not os.path.exists(path):
        replace_file(path, f"{secrets.token_hex(32)}\n".encode(), private=True)
    token = read_token(path)
    if len(token) < _MIN_TOKEN_CHARS:
        raise UsageError(
            f"{path} must hold {_MIN_TOKEN_CHARS} characters or more; delete it to get a new token"
        )
    return token


class Admins:
    """A session is signed rather than stored, so an open dashboard stays signed in across a restart."""

    def __init__(self, token: str) -> None:
        self.token = token
        self._digest = digest(token)
        self._codes: dict[str, tuple[float, str]] = {}

    def is_token(self, token: str | None) -> bool:
        return matches(token, self._digest)

    def new_code(self, user: str) -> str:
        code = secrets.token_urlsafe(24)
        self._codes[digest(code)] = time.monotonic() + _CODE_LIFE_S, user
        if len(self._codes) > _MAX_CODES:
            del self._codes[next(iter(self._codes))]
        return code

    def _signed(self, claim: str) -> str:
        return f"{claim}.{hmac.new(self.token.encode(), f'session {claim}'.encode(), 'sha256').hexdigest()}"

    def redeem(self, code: str) -> str | None:
        """A session for a code that is fresh and unused."""
        deadline, user = self._codes.pop(digest(code), (0, ""))
        if time.monotonic() > deadline:
            return None
        return self._signed(f"{int(time.time()) + _SESSION_LIFE_S}.{user.encode().hex()}")

    def session_user(self, session: str | None) -> str | None:
        claim = (session or "").rpartition(".")[0]
        if not matches(session, digest(self._signed(claim))):
            return None
        expires, _, user = claim.partition(".")
        return bytes.fromhex(user).decode() if time.time() < int(expires) else None


# For the published schema.
NEEDS_TOKEN: dict[str, Any] = {"security": [{"bearer": []}]}


@dataclass
class Daemon:
    allocator: Allocator
    sampling: Sampling
    archive: Archive
    feed: "Feed"
    metrics: Metrics
    admins: Admins
    board: Board
    previews: Previews
    live: LiveSettings
    pid_scope: str
    port: int
    stop: Callable[[], None]

    @property
    def settings(self) -> Settings:
        """A reload replaces them, so keep no copy."""
        return self.live.current

    def shot_replies(self, shots: list[KnownShot]) -> list[ShotReply]:
        return self.board.shown(shots, self.settings.previews.public)


def daemon_of(request: Request) -> Daemon:
    daemon: Daemon = request.app.state.daemon
    return daemon


def reply(content: object, status: int = 200) -> Response:
    """Serialised directly, since the models were checked when they were made."""
    return Response(to_json(content), status, media_type="application/json")


def bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def stated_user(request: Request, fallback: str) -> str:
    """A label, not an identity."""
    return unquote(request.headers.get(USER_HEADER, ""))[:MAX_LABEL_CHARS] or fallback


def admin_name(request: Request) -> str | None:
    admins, token = daemon_of(request).admins, bearer(request)
    return stated_user(request, "admin") if admins.is_token(token) else admins.session_user(token)


def unauthorized(wanted: str) -> RefusalError:
    return RefusalError(401, "unauthorized", f"Authorization: send `Bearer` and {wanted}")


def require_admin(request: Request) -> str:
    if (name := admin_name(request)) is None:
        raise unauthorized("the admin token, which is in the file admin-token in the daemon's FARMD_HOME")
    return name


def require_local_or_admin(request: Request) -> None:
    if not request.scope["local"] and admin_name(request) is None:
        raise unauthorized("the admin token; without it, other machines may only read")


async def user_of(request: Request) -> str | None:
    """The account that the operating system names for the connection. It never grants admin rights."""
    return await callers.user_of(request)


async def require_user_or_admin(request: Request, user: str | None, what: str) -> str:
    """The caller's name, if she is `user` or an admin. An unknown caller could be anybody, so is refused."""
    require_local_or_admin(request)
    if admin := admin_name(request):
        return admin
    caller = await user_of(request)
    if caller is None or caller != user:
        whose = f"{what} belongs to {user or 'an unknown user'}, and you are {caller or 'unknown'}"
        raise RefusalError(403, "not_yours", f"{whose}; only its user or an admin may cancel it")
    return caller


def card_named(request: Request, name: str) -> Card:
    pool = daemon_of(request).allocator.pool
    try:
        return pool.cards[find_gpu(pool.gpus, name).uuid]
    except LookupError as error:
        raise RefusalError(404, UNKNOWN_GPU, f"gpu: {error}") from None


def disk_refusal(fault: str) -> RefusalError:
    return RefusalError(503, "disk", f"{fault}. Nothing was lost; free some space there and try again")
