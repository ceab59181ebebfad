"""The admin token's file, and what the daemon and its clients must derive alike from a secret."""

import hashlib
import hmac
import os

from farmd.protocol import LEASE_ID_DIGITS, UsageError
from farmd.text import read_saved


def token_path(folder: str) -> str:
    return os.path.join(folder, "admin-token")


def checked_token(text: str, source: str) -> str:
    token = text.strip()
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise UsageError(f"{source} must hold the admin token alone: one word of plain ASCII")
    return token


def read_token(path: str) -> str:
    """Raises OSError if the file cannot be read."""
    return checked_token(read_saved(path), path)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def lease_identity(key: str) -> tuple[str, str]:
    """The id and the token for an Idempotency-Key: a retry gets the same token, though none is stored."""
    return digest(f"id {key}")[:LEASE_ID_DIGITS], digest(f"token {key}")


def proof_of(admin_token: str, port: int, challenge: str) -> str:
    """How a daemon shows that it knows the admin token, before a client sends that token to it.

    The port is part of it, so that a squatter cannot pass the challenge on to the real daemon.
    """
    return hmac.new(admin_token.encode(), f"proof {port} {challenge}".encode(), "sha256").hexdigest()
