"""Shots: runners report them, anybody may read them, and their users steer them and see their pictures."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from farmd import replies
from farmd.core.model import RefusalError
from farmd.daemon.callers import user_of
from farmd.daemon.routes.access import admin_name, require_local_or_admin
from farmd.daemon.routes.parts import daemon_of, reply
from farmd.daemon.shots.bodies import ID_PATTERN, ShotBody
from farmd.daemon.shots.known import KnownShot
from farmd.protocol import MAX_PAGE

router = APIRouter()

Id = Annotated[str, Path(pattern=ID_PATTERN)]
_MAX_FRAMES_PAGE = 5_000
_JPEG = {"content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}}
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
# Whatever the bytes hold, a browser takes them for a picture, and shows them to no other site.
_PREVIEW_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, max-age=60",
    "Vary": "Authorization",
}


def _shot_reply(request: Request, shot: KnownShot) -> replies.ShotReply:
    return daemon_of(request).shot_replies([shot])[0]


async def _own_shot(request: Request, shot_id: str, deed: str) -> KnownShot:
    """The shot, for its own user or an admin. An unknown caller is nobody's user."""
    user = await user_of(request)
    shot = daemon_of(request).board.find(shot_id)
    if admin_name(request) is None and (user is None or user != shot.user):
        who = f"its user, {shot.user}, on this machine, or an admin" if shot.user else "an admin"
        raise RefusalError(403, "not_yours", f"to {deed} shot {shot_id} you must be {who}")
    return shot


async def _reported_shot(request: Request, shot_id: str) -> KnownShot:
    """The shot, for a runner under the account that reported it."""
    require_local_or_admin(request)
    user = await user_of(request)
    shot = daemon_of(request).board.find(shot_id)
    if user != shot.user and admin_name(request) is None:
        raise RefusalError(403, "not_yours", f"shot {shot_id} belongs to another user")
    return shot


@router.get("/shots", response_model=list[replies.ShotReply])
async def shots(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Unfinished shots in the order of their turns, then the others, newest first."""
    daemon = daemon_of(request)
    return reply(daemon.shot_replies(daemon.board.listed()[offset : offset + limit]))


@router.get("/shots/{shot_id}", response_model=replies.ShotDetail)
async def shot(request: Request, shot_id: Id) -> Response:
    """One shot, with a letter for each of its frames."""
    found = daemon_of(request).board.find(shot_id)
    shown = _shot_reply(request, found)
    letters = found.letters if shown.alive else found.letters.replace(b"r", b"w")
    return reply(replies.ShotDetail(**dict(shown), ranges=found.numbering.ranges, states=letters.decode()))


@router.get("/shots/{shot_id}/frames", response_model=list[replies.ShotFrame])
async def frames(
    request: Request,
    shot_id: Id,
    after: Annotated[int, Query(ge=0, lt=2**53, description="The last `serial` that you have.")] = 0,
    limit: Annotated[int, Query(ge=1, le=_MAX_FRAMES_PAGE)] = _MAX_FRAMES_PAGE,
) -> Response:
    """The frames that have been reported, in the order in which they last changed."""
    board = daemon_of(request).board
    return reply(await asyncio.to_thread(board.frames, board.find(shot_id), after, limit))


@router.post("/shots/{shot_id}/{action}", status_code=202, response_model=replies.ShotReply)
async def steer(request: Request, shot_id: Id, action: replies.ShotRequest) -> Response:
    """Ask the shot's runner to pause, resume or cancel it. For the shot's user, or an admin."""
    found = await _own_shot(request, shot_id, action)
    return reply(_shot_reply(request, daemon_of(request).board.ask(found, action)), 202)


@router.put("/shots/{shot_id}", status_code=204)
async def report(request: Request, shot_id: Id, body: ShotBody) -> None:
    """A runner's report of its shot, and of the frames that changed."""
    require_local_or_admin(request)
    daemon_of(request).board.report(shot_id, await user_of(request), body)


@router.delete("/shots/{shot_id}", status_code=204)
async def forget(request: Request, shot_id: Id) -> None:
    """Take a shot and its previews off the dashboard. A runner that still has it reports it again."""
    daemon_of(request).board.forget((await _reported_shot(request, shot_id)).id)


@router.post("/runners/{runner}")
async def heartbeat(request: Request, runner: Id, epoch: str | None = None) -> replies.RunnerReply:
    """A runner says that it is alive, and learns what was asked of its shots."""
    require_local_or_admin(request)
    return daemon_of(request).board.heartbeat(await user_of(request), runner, epoch)


@router.put("/shots/{shot_id}/previews/{frame}", status_code=204, openapi_extra={"requestBody": _JPEG})
async def upload_preview(request: Request, shot_id: Id, frame: int) -> None:
    """A small JPEG of one frame, from the shot's runner."""
    daemon, picture = daemon_of(request), await request.body()
    if (await _reported_shot(request, shot_id)).numbering.position(frame) is None:
        raise RefusalError(422, "invalid", f"frame: shot {shot_id} has no such frame")
    if not (picture.startswith(_JPEG_START) and picture.endswith(_JPEG_END)):
        raise RefusalError(415, "not_jpeg", "body: a preview must be a whole JPEG file")
    limit_bytes = daemon.settings.previews.keep_mib << 20
    try:
        dropped = await asyncio.to_thread(daemon.previews.save, shot_id, frame, picture, limit_bytes)
    except OSError as error:
        raise RefusalError(503, "disk", f"the preview cannot be kept: {error}") from None
    daemon.board.mark_previews([(shot_id, frame)], present=True)
    daemon.board.mark_previews(dropped, present=False)


@router.get("/shots/{shot_id}/previews/{frame}", response_class=Response, responses={200: _JPEG})
async def preview(request: Request, shot_id: Id, frame: int) -> Response:
    """For the shot's user or an admin, unless `[previews] public` is set."""
    daemon = daemon_of(request)
    if daemon.settings.previews.public:
        found = daemon.board.find(shot_id)
    else:
        found = await _own_shot(request, shot_id, "see the pictures of")
    position = found.numbering.position(frame)
    picture = None
    if position is not None and found.pictured[position]:
        picture = await asyncio.to_thread(daemon.previews.read, shot_id, frame)
    if picture is None:
        raise RefusalError(404, "no_preview", f"shot {shot_id} has no preview of that frame")
    return Response(picture, headers=_PREVIEW_HEADERS, media_type="image/jpeg")
