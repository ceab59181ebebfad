"""Who is calling, and whether that caller may."""

from typing import Any
from urllib.parse import unquote

from fastapi import Request

from farmd.core.model import RefusalError
from farmd.daemon.callers import user_of
from farmd.daemon.routes.parts import daemon_of
from farmd.protocol import MAX_LABEL_CHARS, USER_HEADER

# For the published schema.
NEEDS_TOKEN: dict[str, Any] = {"security": [{"bearer": []}]}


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
