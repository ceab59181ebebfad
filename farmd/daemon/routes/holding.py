"""What can be done with a lease: look at it, renew it, report its tries, release it, cancel it."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response

from farmd import replies
from farmd.core import commands, outcomes
from farmd.core.eligibility import is_settling
from farmd.core.leases import ended_refusal, unknown_refusal
from farmd.core.model import DrainState, EndReason, Lease, LeaseState, Outcome, Progress, RefusalError
from farmd.daemon import views
from farmd.daemon.admins import matches
from farmd.daemon.bodies import ProgressBody, RamBody, ReleaseBody, RenewBody, TryBody
from farmd.daemon.routes.access import NEEDS_TOKEN, admin_name, bearer, require_user_or_admin, unauthorized
from farmd.daemon.routes.parts import Daemon, daemon_of, reply
from farmd.daemon.sampling import PATIENCE_S
from farmd.protocol import is_lease_id

router = APIRouter()


def _find(daemon: Daemon, lease_id: str) -> Lease:
    if is_lease_id(lease_id) and (lease := daemon.allocator.find(lease_id)):
        return lease
    raise unknown_refusal(lease_id[:80])


def _progress(body: ProgressBody) -> Progress:
    return Progress(body.frame, body.percent, body.stalled)


def _require_state(lease: Lease, state: str | None) -> None:
    if state and lease.state is not LeaseState.WAITING and not lease.end_reason:
        raise RefusalError(409, "started", f"lease {lease.id} has started meanwhile, so it was left alone")


def _own_lease(request: Request, lease_id: str) -> Lease:
    token = bearer(request)
    if token and matches(token, (lease := _find(daemon_of(request), lease_id)).token_hash):
        return lease
    raise unauthorized("the token that came with this lease")


def _view(daemon: Daemon, lease: Lease) -> Response:
    allocator, place = daemon.allocator, views.place_of(daemon.allocator, lease.id)
    return reply(views.lease_reply(allocator.pool, lease, allocator.clock(), place))


async def _settle(daemon: Daemon, lease: Lease) -> None:
    """Wait a moment for the cards to be checked, so that whoever looks next finds them free."""
    allocator = daemon.allocator

    def settled() -> bool:
        pool = allocator.pool
        if (held := pool.held.get(lease.id)) and held.drain:
            return bool(held.drain.leftovers) or held.drain.state is DrainState.STOPPING
        cards = (pool.cards[gpu.uuid] for gpu in lease.gpus if gpu.uuid in pool.cards)
        return not any(is_settling(pool, card) for card in cards)

    if daemon.sampling.answering:
        await allocator.until(settled, PATIENCE_S)


@router.get("/lease/{lease_id}", response_model=replies.LeaseReply)
async def show(request: Request, lease_id: str) -> Response:
    """One lease, live or ended; or one row of the history."""
    daemon = daemon_of(request)
    return _view(daemon, daemon.allocator.find(lease_id) or _find(daemon, lease_id))


@router.post("/lease/{lease_id}/renew", response_model=replies.LeaseReply, openapi_extra=NEEDS_TOKEN)
async def renew(request: Request, lease_id: str, body: RenewBody | None = None) -> Response:
    """Start the TTL again. 410 once the lease has ended or been revoked: stop the task then."""
    daemon, lease, body = daemon_of(request), _own_lease(request, lease_id), body or RenewBody()
    allocator = daemon.allocator
    if lease.state is LeaseState.ENDED:
        raise ended_refusal(lease_id, lease.end_reason)
    tries = {each.number: _progress(each) for each in body.tries or ()}
    progress = _progress(body.progress) if body.progress else None
    allocator.submit(commands.Renew(lease_id, progress, body.load_s, tries))
    heard = bool(lease.yield_reason) if body.yield_requested is None else body.yield_requested
    deadline = allocator.clock().mono_s + min(body.wait_s, lease.ttl_s / 3)
    while (lease := _find(daemon, lease_id)).end_reason is None:
        left_s = deadline - allocator.clock().mono_s
        if left_s <= 0 or allocator.closing or bool(lease.yield_reason) != heard:
            return _view(daemon, lease)
        await allocator.wait_for_change(lease_id, left_s)
    raise ended_refusal(lease_id, lease.end_reason)


@router.post("/lease/{lease_id}/ram", response_model=replies.LeaseReply, openapi_extra=NEEDS_TOKEN)
async def set_ram(request: Request, lease_id: str, body: RamBody) -> Response:
    """Change the RAM that the lease declares, as for one more renderer. 409 if the budget has no room."""
    daemon = daemon_of(request)
    daemon.allocator.submit(commands.SetRam(_own_lease(request, lease_id).id, body.ram_gib))
    return _view(daemon, _find(daemon, lease_id))


@router.put("/lease/{lease_id}/tries/{number}", response_model=replies.LeaseReply, openapi_extra=NEEDS_TOKEN)
async def report_try(
    request: Request, lease_id: str, number: Annotated[int, Path(ge=0, lt=2**53)], body: TryBody
) -> Response:
    """Report one try of a frame: its start, its end, or its final outcome. Also after the lease has ended."""
    daemon, row_id = daemon_of(request), outcomes.row_id(lease_id, number)
    allocator, lease = daemon.allocator, _own_lease(request, lease_id)
    if number in lease.running and body.outcome:
        # Without a new reading, the receipt might miss a fault in the frame's last moments.
        await daemon.sampling.refresh(fresh_s=0)
        lease = _find(daemon, lease_id)
    outcome, reason = body.outcome and Outcome(body.outcome), body.reason and EndReason(body.reason)
    facts = {**dict(body), "outcome": outcome, "reason": reason}
    changes = allocator.submit(commands.ReportTry(lease, number, allocator.find(row_id), **facts))
    row = changes.rows.get(row_id) or outcomes.try_row(_find(daemon, lease_id), number, allocator.clock())
    return _view(daemon, row)


@router.post("/lease/{lease_id}/cancel", response_model=replies.LeaseReply)
async def cancel(request: Request, lease_id: str, if_state: Literal["waiting"] | None = None) -> Response:
    """Revoke one's own lease, with no token. 403 for another user's."""
    daemon = daemon_of(request)
    by = await require_user_or_admin(request, _find(daemon, lease_id).user, f"lease {lease_id}")
    _require_state(lease := _find(daemon, lease_id), if_state)
    daemon.allocator.submit(commands.Revoke(lease_id, by, by_its_user=admin_name(request) is None))
    await _settle(daemon, lease)
    return _view(daemon, _find(daemon, lease_id))


@router.post("/lease/{lease_id}/release", response_model=replies.LeaseReply, openapi_extra=NEEDS_TOKEN)
async def release_with_report(request: Request, lease_id: str, body: ReleaseBody | None = None) -> Response:
    """Release as `DELETE` does, saying how the task ended. The reply holds the receipt."""
    daemon, lease, body = daemon_of(request), _own_lease(request, lease_id), body or ReleaseBody()
    report = commands.Release(
        lease_id, EndReason(body.reason), body.exit_status, body.swept, body.ended_ago_s, body.failure
    )
    is_late = lease.state is LeaseState.ENDED
    daemon.allocator.submit(commands.ReleaseLate(lease, report) if is_late else report)
    await _settle(daemon, lease)
    return _view(daemon, daemon.allocator.find(lease_id) or lease)


@router.delete("/lease/{lease_id}", status_code=204, openapi_extra=NEEDS_TOKEN)
async def release(request: Request, lease_id: str, if_state: Literal["waiting"] | None = None) -> Response:
    """With the lease's token, release it. With the admin token, revoke it: its holder is told to stop.

    An admin may add `?force=true` to free the cards at once, whatever still runs on them.
    With `?if_state=waiting`, a lease that has started meanwhile is left alone, with a 409.
    """
    daemon, token = daemon_of(request), bearer(request)
    lease = _find(daemon, lease_id) if token else None
    if lease and matches(token, lease.token_hash):
        daemon.allocator.submit(commands.Release(lease_id))
    elif lease and (admin := admin_name(request)):
        _require_state(lease, if_state)
        daemon.allocator.submit(commands.Revoke(lease_id, admin, request.query_params.get("force") == "true"))
    else:
        raise unauthorized("the token that came with this lease, or the admin token to revoke it")
    await _settle(daemon, lease)
    return Response(status_code=204)
