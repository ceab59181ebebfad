"""Asking for a lease."""

import asyncio
import secrets
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request, Response

from farmd import replies
from farmd.core import commands
from farmd.core.eligibility import is_settling, standing
from farmd.core.leases import ended_refusal
from farmd.core.model import Labels, Lease, LeasedGpu, LeaseState, Need, Pool, ProcessId, RefusalError
from farmd.core.queueing import preview
from farmd.core.warnings import warnings
from farmd.daemon import views
from farmd.daemon.allocator import Allocator
from farmd.daemon.bodies import LeaseBody
from farmd.daemon.callers import user_of
from farmd.daemon.routes.access import admin_name, require_local_or_admin
from farmd.daemon.routes.parts import Daemon, daemon_of, disk_refusal, reply
from farmd.daemon.sampling import PATIENCE_S
from farmd.host import system
from farmd.keys import digest, lease_identity
from farmd.profiles.catalog import select_profile
from farmd.profiles.model import PLAIN_CUDA, Profile
from farmd.profiles.plan import for_api
from farmd.protocol import LEASE_ID_DIGITS, MAX_LABEL_CHARS, NOT_YET, PRIORITY, UsageError

router = APIRouter()

_KEY = "Idempotency-Key"
_KEY_IN_SCHEMA: dict[str, Any] = {
    "parameters": [
        {
            "name": _KEY,
            "in": "header",
            "description": "Random, and as secret as the token. A retry with it gets the same lease.",
            "schema": {"type": "string", "minLength": 1, "maxLength": MAX_LABEL_CHARS},
        }
    ]
}


def _invalid(detail: str) -> RefusalError:
    return RefusalError(422, "invalid", detail)


def _processes(request: Request, body: LeaseBody) -> list[ProcessId]:
    """The holder and its companions. None at all if the caller's pids mean nothing here."""
    if body.pid is None:
        return []
    if body.pid_scope is None and not request.scope["local"]:
        raise _invalid("pid: a process of another machine cannot be watched; renew the lease instead")
    if body.pid_scope not in (None, daemon_of(request).pid_scope):
        return []
    started = {pid: system.start_time(pid) for pid in (body.pid, *body.companion_pids)}
    if started[body.pid] is None:
        raise _invalid(f"pid: no process {body.pid} is running")
    return [ProcessId(pid, ticks) for pid, ticks in started.items() if ticks is not None]


def _need(daemon: Daemon, body: LeaseBody) -> Need:
    return Need(
        count=body.count,
        gpus=tuple(body.gpus) if body.gpus else None,
        within=tuple(body.within) if body.within else None,
        model=body.model,
        min_vram_gib=body.min_vram_gib,
        ram_gib=daemon.settings.default_ram_gib if body.ram_gib is None else body.ram_gib,
        share_gib=body.share_gib,
        mixed_models=body.mixed_models,
    )


def _within_priority_limit(request: Request, body: LeaseBody) -> LeaseBody:
    most = daemon_of(request).allocator.pool.policy.max_priority
    if most is None or body.priority <= most or admin_name(request):
        return body
    if not body.already_running:
        detail = f"priority: {body.priority} is above limits.priority, which is {most}"
        raise RefusalError(403, PRIORITY, f"{detail}; ask for less, or give the admin token (FARMD_TOKEN)")
    return body.model_copy(update={"priority": most})


def _new_lease(request: Request, body: LeaseBody, lease_id: str, token: str, user: str | None) -> Lease:
    daemon = daemon_of(request)
    known, keyed = daemon.allocator.pool.lease(lease_id), _KEY in request.headers
    body = body if known else _within_priority_limit(request, body)
    bound = [] if known else _processes(request, body)
    # Without the defaults, so that a later version with more fields still knows the request.
    essence = body.model_dump_json(exclude={"wait_s"}, exclude_defaults=True) if keyed else None
    return Lease(
        lease_id,
        digest(token),
        _need(daemon, body),
        Labels(body.owner, body.label, body.job, body.frame, body.program, body.renderer, body.shot),
        fingerprint=essence and digest(essence),
        user=user,
        has_tries=body.reports_tries,
        yields=body.yields,
        time_limit_s=body.time_limit_s,
        priority=body.priority,
        ttl_s=body.ttl_s,
        holder=bound[0] if bound else None,
        companions=tuple(bound[1:]),
    )


def _profile(daemon: Daemon, body: LeaseBody) -> Profile | None:
    """None for a caller who builds the command itself, and so has no use for `env` and `args`."""
    if body.local_profile:
        return None
    try:
        folders = daemon.live.profile_folders
        return select_profile([], body.renderer, folders, for_shots=False) if body.renderer else PLAIN_CUDA
    except UsageError as error:
        raise _invalid(f"renderer: {error}") from None


def _granted_gpu(pool: Pool, leased: LeasedGpu) -> replies.GrantedGpu:
    card = pool.cards.get(leased.uuid)
    bus_id, minor, cpus = (card.gpu.bus_id, card.gpu.minor, card.gpu.cpus) if card else (None, None, ())
    return replies.GrantedGpu(**asdict(leased), bus_id=bus_id, minor=minor, cpus=list(cpus))


def _grant(allocator: Allocator, lease: Lease, token: str, profile: Profile | None) -> replies.Grant:
    pool = allocator.pool
    cards = {gpu.uuid: gpu.index for gpu in lease.gpus}
    env, args = for_api(profile, cards, lease.id, len(pool.cards)) if profile else ({}, [])
    return replies.Grant(
        id=lease.id,
        token=token,
        gpus=[_granted_gpu(pool, leased) for leased in lease.gpus],
        env=env,
        args=args,
        ttl_s=lease.ttl_s,
        pid=lease.holder.pid if lease.holder else None,
        reason=lease.placement,
        warnings=warnings(pool, lease, allocator.clock()),
        card_count=len(pool.cards),
        simulated=views.is_simulated(pool),
        display=views.on_display(pool, lease),
    )


def _not_yet(allocator: Allocator, lease_id: str) -> RefusalError:
    if allocator.closing:
        return RefusalError(503, "stopping", "the daemon is stopping; a waiting task keeps its place")
    if allocator.disk_fault:
        return disk_refusal(allocator.disk_fault)
    pool, now = allocator.pool, allocator.clock()
    gpus = []
    for uuid, card in pool.cards.items():
        verdict = standing(pool, card, now)
        gpus.append({"index": card.gpu.index, "uuid": uuid, "state": verdict.state, "reason": verdict.reason})
    place = views.place_of(allocator, lease_id)
    assert place is not None
    facts = {"id": lease_id, "gpus": gpus, "position": place.position, "reason_code": place.code}
    return RefusalError(409, NOT_YET, place.reason, **facts)


def _is_about_to_free(daemon: Daemon, waiter: Lease) -> bool:
    """A card that was released a moment ago lacks only its reading, which even `wait_s: 0` waits for."""
    pool = daemon.allocator.pool
    return daemon.sampling.answering and any(is_settling(pool, pool.cards[uuid]) for uuid in waiter.fits)


async def _wait_for_grant(request: Request, lease_id: str, wait_s: float) -> None:
    daemon = daemon_of(request)
    allocator, begun = daemon.allocator, daemon.allocator.clock().mono_s
    # A handler is not cancelled when its client hangs up; it would go on to take a card for nobody.
    hung_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        while waiter := allocator.pool.waiting.get(lease_id):
            limit_s = PATIENCE_S if wait_s < PATIENCE_S and _is_about_to_free(daemon, waiter) else wait_s
            left_s = begun + limit_s - allocator.clock().mono_s
            if left_s <= 0 or hung_up.done() or allocator.closing:
                raise _not_yet(allocator, lease_id)
            if refusal := await allocator.wait_for_change(lease_id, left_s, hung_up):
                raise refusal
    finally:
        hung_up.cancel()
        if lease_id in allocator.pool.waiting:
            allocator.report(commands.StopListening(lease_id))


@router.post("/lease", status_code=201, response_model=replies.Grant, openapi_extra=_KEY_IN_SCHEMA)
async def lease(request: Request, body: LeaseBody | None = None) -> Response:
    """Lease cards, all or nothing. 409 if none came free within `wait_s`; 422 if none ever could."""
    require_local_or_admin(request)
    daemon, body, key = daemon_of(request), body or LeaseBody(), request.headers.get(_KEY)
    if key is not None and not 0 < len(key) <= MAX_LABEL_CHARS:
        raise _invalid(f"{_KEY}: it must hold 1 to {MAX_LABEL_CHARS} characters")
    allocator, profile = daemon.allocator, _profile(daemon, body)
    lease_id, token = lease_identity(key or secrets.token_hex(32))
    user = await user_of(request)
    await daemon.sampling.refresh()
    if key and (known := allocator.find(lease_id)) and known.state is LeaseState.ENDED:
        raise ended_refusal(lease_id, known.end_reason)
    wanted = _new_lease(request, body, lease_id, token, user)
    allocator.submit(commands.Reassert(wanted) if body.already_running else commands.Ask(wanted))
    if lease_id in allocator.pool.waiting:
        await _wait_for_grant(request, lease_id, body.wait_s)
    outcome = allocator.find(lease_id)
    if outcome is None or outcome.state is not LeaseState.ACTIVE:
        raise ended_refusal(lease_id, outcome.end_reason if outcome else None)
    return reply(_grant(allocator, outcome, token, profile), 201)


@router.post("/preview", response_model=replies.Grant)
async def preview_lease(request: Request, body: LeaseBody | None = None) -> Response:
    """What `POST /lease` would answer now, or else on an idle machine. It leases nothing."""
    daemon, body = daemon_of(request), _within_priority_limit(request, body or LeaseBody())
    allocator, user = daemon.allocator, await user_of(request)
    placement = preview(allocator.pool, _need(daemon, body), user, allocator.clock())
    gpus = tuple(LeasedGpu(gpu.uuid, gpu.index, gpu.name) for gpu in placement.gpus)
    imagined = Lease("0" * LEASE_ID_DIGITS, "", gpus=gpus, placement=placement.reason, ttl_s=body.ttl_s)
    return reply(_grant(allocator, imagined, "", _profile(daemon, body)))
