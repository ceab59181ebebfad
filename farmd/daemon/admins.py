"""The admin token, and the sessions of dashboards that were signed in with it."""

import hmac
import os
import secrets
import time

from farmd.host.files import replace_file
from farmd.keys import digest, read_token, token_path
from farmd.protocol import UsageError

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
