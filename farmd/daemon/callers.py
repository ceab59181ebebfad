"""Which account is calling, as the operating system says. Nothing that a client sends can name one."""

import asyncio
import ipaddress
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from farmd.host.service import account_behind

# A proxy's connection is its own account's, and says nothing of the person behind it.
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_LOOKUP_LIMIT_S = 5
# Threads of its own: a directory server that hangs must hold up nothing else.
_lookups = ThreadPoolExecutor(4, "farmd-caller")


def _endpoint(host: str, port: int, *_: object) -> tuple[bytes, int]:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).packed, port


class _Caller:
    """The far end of one connection."""

    def __init__(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._user: str | None = None

    async def user(self) -> str | None:
        if self._user is None and not self._transport.is_closing():
            try:
                self._user = await asyncio.wait_for(self._look_up(), _LOOKUP_LIMIT_S)
            except OSError:  # TimeoutError is one too
                return None
        return self._user

    async def _look_up(self) -> str | None:
        transport = self._transport
        theirs, ours = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        if not (theirs and ours):
            return None
        loop = asyncio.get_running_loop()
        user = await loop.run_in_executor(_lookups, account_behind, _endpoint(*theirs), _endpoint(*ours))
        # If the client has gone meanwhile, somebody else may have connected from the same port.
        if transport.is_closing():
            return None
        transport.get_extra_info("socket").getpeername()  # raises OSError after a reset
        return user


class CallerProtocol(HttpToolsProtocol):
    """uvicorn's protocol, which also puts the connection's caller into each request's state."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"caller": _Caller(transport)}


async def user_of(request: Request) -> str | None:
    """None for another machine, for a proxy that says it is one, and for a client that has gone.

    A request that another site's page makes through the user's browser is refused before any route runs.
    """
    caller: _Caller | None = request.scope.get("state", {}).get("caller")
    is_proxied = any(name in request.headers for name in _PROXY_HEADERS)
    if caller is None or not request.scope["local"] or is_proxied:
        return None
    return await caller.user()
