"""The one way to change the pool: (state, command, now) -> (state, changes)."""

from collections.abc import Callable
from typing import Any

from farmd.core import bookings, cards, commands, leases, outcomes, turns, warnings, yields
from farmd.core.commands import Changes, Draft
from farmd.core.model import EndReason, Moment, Policy, Pool, StoredPool
from farmd.core.queueing import next_grant


def _observe(draft: Draft, command: commands.Observe) -> None:
    last_read_at = draft.pool.read_at
    cards.observe(draft, command)
    leases.after_reading(draft, last_read_at)
    warnings.raise_alerts(draft)


def _driver_failed(draft: Draft, command: commands.DriverFailed) -> None:
    if draft.pool.fault != command.fault:
        draft.changes.notices.append(f"grants are paused: {command.fault.detail}")
    draft.set(fault=command.fault)
    leases.driver_failed(draft)
    if draft.pool.machine is None:
        leases.refit(draft)


def _tick(draft: Draft, _: commands.Tick) -> None:
    cards.expire(draft)
    leases.expire(draft)
    bookings.expire(draft)
    if not draft.defer_writes:
        yields.enforce_limits(draft)


def _set_policy(draft: Draft, command: commands.SetPolicy) -> None:
    draft.set(policy=command.policy)
    draft.log("reload", command.by)
    leases.refit(draft)


def _reclaim(draft: Draft, command: commands.Reclaim) -> None:
    cards.reclaim(draft, command)
    if command.at_once:
        for lease in draft.pool.leases_on(command.uuid):
            leases.take_away(draft, lease, EndReason.RECLAIMED)


_HANDLERS: dict[type, Callable[[Draft, Any], None]] = {
    commands.Ask: leases.ask,
    commands.Reassert: leases.reassert,
    commands.StopListening: leases.stop_listening,
    commands.SetStopped: leases.set_stopped,
    commands.ReleaseLate: leases.release_late,
    commands.Renew: leases.renew,
    commands.Release: leases.release,
    commands.Revoke: leases.revoke,
    commands.HolderDied: leases.holder_died,
    commands.Searched: leases.searched,
    commands.Observe: _observe,
    commands.DriverFailed: _driver_failed,
    commands.Tick: _tick,
    commands.SetPin: cards.set_pin,
    commands.ClearQuarantine: cards.clear_quarantine,
    commands.Reclaim: _reclaim,
    commands.SetRam: leases.set_ram,
    commands.ReportTry: outcomes.report_try,
    commands.Book: bookings.book,
    commands.Unbook: bookings.unbook,
    commands.SetPolicy: _set_policy,
}


def _capabilities(pool: Pool) -> list[object]:
    """What decides which requests a card could ever serve, beside its record."""
    return [(g.uuid, g.mig, g.compute_mode, g.memory_total_mib, g.power_limit_w) for g in pool.gpus]


def _grant_all(draft: Draft) -> None:
    while (decision := next_grant(draft.pool, draft.now)).grant:
        waiter, placement = decision.grant
        leases.grant(draft, waiter, placement.gpus, placement.reason)
    for waiter_id in decision.promises:
        turns.promise(draft, waiter_id)


def apply(
    pool: Pool, command: commands.Command, now: Moment, defer_writes: bool = False
) -> tuple[Pool, Changes]:
    """Carry out a command, then every grant that has become possible. Raises RefusalError.

    With `defer_writes`, as on a full disk, it grants nothing and stores only what cannot wait.
    """
    draft = Draft(pool, now, defer_writes)
    leases.follow_clock(draft)
    _HANDLERS[type(command)](draft, command)
    if draft.pool.waiting and (draft.changes.records or _capabilities(draft.pool) != _capabilities(pool)):
        leases.refit(draft)
    if not defer_writes:
        _grant_all(draft)
    yields.ask_holders(draft)
    return draft.pool, draft.changes


def recover(policy: Policy, boot_id: str, stored: StoredPool, now: Moment) -> tuple[Pool, Changes]:
    """The pool at start-up, from what was stored."""
    in_order = sorted(stored.leases, key=lambda lease: lease.sequence)
    # These were announced before the restart.
    alerted = [(commands.AlertEvent.CARD_FAILED, each.uuid) for each in stored.records if each.quarantine]
    alerted += [(commands.AlertEvent.STRAY, lease.id) for lease in in_order if lease.usage.strays]
    pool = Pool(
        policy,
        boot_id,
        started_at=now.mono_s,
        clock_offset_s=now.wall_s - now.mono_s,
        waiting={},
        records={record.uuid: record for record in stored.records},
        force_released=stored.force_released,
        bookings={booking.id: booking for booking in sorted(stored.bookings, key=lambda each: each.start)},
        served=stored.served,
        alerted=frozenset(alerted),
        next_sequence=in_order[-1].sequence + 1 if in_order else 1,
    )
    draft = Draft(pool, now)
    for lease in in_order:
        leases.recover(draft, lease)
    return draft.pool, draft.changes
