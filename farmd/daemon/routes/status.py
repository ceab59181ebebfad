"""The present state, for anyone who may reach the daemon: as JSON, as events, and as the dashboard."""

from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope, Send

from farmd import replies
from farmd.assets import asset_folder
from farmd.core.model import Lease, LeaseState, RefusalError
from farmd.daemon import views
from farmd.daemon.bodies import Text
from farmd.daemon.callers import user_of
from farmd.daemon.feed import Feed
from farmd.daemon.routes.access import admin_name
from farmd.daemon.routes.parts import card_named, daemon_of, reply
from farmd.keys import proof_of


class EventStream(Response):
    media_type = "text/event-stream"

    def __init__(self, feed: Feed, status_code: int = 200) -> None:
        super().__init__(status_code=status_code)
        self._feed = feed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._feed.stream(receive, send)


router = APIRouter()


@router.get("/health")
async def health(
    request: Request, challenge: Annotated[str | None, Query(max_length=100)] = None
) -> replies.Health:
    """200 for as long as the daemon runs; `problem` says whether it can grant."""
    daemon = daemon_of(request)
    proof = proof_of(daemon.admins.token, daemon.port, challenge) if challenge else None
    await daemon.live.look()
    return daemon.live.added_to(views.health(daemon.allocator)).model_copy(update={"proof": proof})


@router.get("/gpus", response_model=list[replies.GpuReply])
async def gpus(request: Request) -> Response:
    """Every card in bus order, with its state and the reason for it."""
    daemon = daemon_of(request)
    await daemon.sampling.refresh()
    return reply(views.gpu_replies(daemon.allocator.pool, daemon.allocator.clock()))


class LeaseFilter(BaseModel):
    owner: Text | None = None
    user: Text | None = None
    shot: Text | None = None
    state: LeaseState | None = None
    gpu: Text | None = Field(default=None, description="It holds this card, or waits and could use it.")


@router.get("/leases", response_model=list[replies.LeaseReply])
async def leases(request: Request, only: Annotated[LeaseFilter, Query()]) -> Response:
    """Active and draining leases, then the waiters by position."""
    uuid = None if only.gpu is None else card_named(request, only.gpu).gpu.uuid

    def wanted(lease: Lease) -> bool:
        names = ((only.owner, lease.labels.owner), (only.user, lease.user), (only.shot, lease.labels.shot))
        return (
            all(asked is None or asked.lower() == (actual or "").lower() for asked, actual in names)
            and only.state in (None, lease.state)
            and (uuid is None or uuid in ({gpu.uuid for gpu in lease.gpus} or lease.fits))
        )

    return reply(views.lease_replies(daemon_of(request).allocator, wanted))


@router.get("/whoami")
async def whoami(request: Request) -> replies.Caller:
    """Who the daemon takes the caller for."""
    user = await user_of(request)
    return replies.Caller(user=user, admin=admin_name(request), local=request.scope["local"])


@router.get("/events", response_class=EventStream, responses={200: {"model": replies.Status}})
async def events(request: Request) -> Response:
    """The whole state as a server-sent event: at once, on every change, and at least every few seconds."""
    return EventStream(daemon_of(request).feed)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    text = daemon_of(request).metrics.render()
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


# Spelled out, since the Windows registry may call a script plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, Path]:
    """Requests pick from this list, and so never name a path."""
    folder = asset_folder("web")
    served = (path for path in folder.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {path.relative_to(folder).as_posix(): path for path in served}


@router.get("/web/{name:path}", include_in_schema=False)
async def asset(name: str) -> Response:
    if (path := _files().get(name)) is None:
        raise RefusalError(404, "http", "the dashboard has no such file")
    return Response(path.read_bytes(), headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[path.suffix])


@router.get("/", include_in_schema=False)
async def dashboard() -> Response:
    return await asset("index.html")
