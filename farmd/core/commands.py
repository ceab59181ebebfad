"""Everything that can happen to the pool, and the draft in which a command's changes are gathered."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from farmd.core.hardware import DriverFault, Snapshot
from farmd.core.model import (
    Booking,
    Card,
    CardRecord,
    EndReason,
    Lease,
    LeaseState,
    Moment,
    Outcome,
    Pin,
    Policy,
    Pool,
    Progress,
    RefusalError,
)


@dataclass(frozen=True, slots=True)
class Ask:
    """Join the queue, or come back to one's place in it."""

    lease: Lease


@dataclass(frozen=True, slots=True)
class Reassert:
    """A wrapper still runs on the cards in `need.gpus`, under a lease that the database has lost."""

    lease: Lease


@dataclass(frozen=True, slots=True)
class StopListening:
    """A request that waited for a grant has timed out or hung up."""

    lease_id: str


@dataclass(frozen=True, slots=True)
class SetStopped:
    """A waiter's process has been stopped, as by Ctrl+Z, or runs again."""

    lease_id: str
    stopped: bool


@dataclass(frozen=True, slots=True)
class Renew:
    lease_id: str
    progress: Progress | None = None
    load_s: float | None = None
    tries: Mapping[int, Progress] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SetRam:
    lease_id: str
    ram_gib: float


@dataclass(frozen=True, slots=True)
class ReportTry:
    """A try has started or, with an outcome, ended. `row` is what the history has of it already."""

    lease: Lease
    number: int
    row: Lease | None = None
    frame: str | None = None
    attempt: int | None = None
    pid: int | None = None
    outcome: Outcome | None = None
    reason: EndReason | None = None
    exit_status: int | None = None
    failure: str | None = None
    duration_s: float | None = None
    checked: bool | None = None
    retried: bool | None = None
    final: bool = False


@dataclass(frozen=True, slots=True)
class Release:
    lease_id: str
    reason: EndReason = EndReason.RELEASED
    exit_status: int | None = None
    swept: bool | None = None  # a wrapper's word on whether its whole tree is gone
    ago_s: float = 0  # how long ago the task ended, if the daemon was away then
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class ReleaseLate:
    """A release of a lease that is in the history already."""

    lease: Lease
    release: Release


@dataclass(frozen=True, slots=True)
class Revoke:
    lease_id: str
    by: str | None = None
    force: bool = False
    by_its_user: bool = False


@dataclass(frozen=True, slots=True)
class HolderDied:
    lease_id: str


@dataclass(frozen=True, slots=True)
class Searched:
    """The result of a search for a draining lease's processes, each described for people."""

    lease_id: str
    leftovers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Observe:
    snapshot: Snapshot
    begun_at: float


@dataclass(frozen=True, slots=True)
class DriverFailed:
    fault: DriverFault


@dataclass(frozen=True, slots=True)
class Tick:
    pass


@dataclass(frozen=True, slots=True)
class SetPin:
    uuid: str
    pin: Pin | None
    by: str | None = None


@dataclass(frozen=True, slots=True)
class ClearQuarantine:
    uuid: str
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Reclaim:
    """Take a lent display card back until a wall-clock time, or with None, lend it again."""

    uuid: str
    until: float | None
    at_once: bool = False
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Book:
    booking: Booking
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Unbook:
    booking_id: str
    by: str | None = None


@dataclass(frozen=True, slots=True)
class SetPolicy:
    policy: Policy
    by: str | None = None


Command = (
    Ask
    | Reassert
    | StopListening
    | SetStopped
    | Renew
    | Release
    | ReleaseLate
    | Revoke
    | HolderDied
    | Searched
    | Observe
    | DriverFailed
    | Tick
    | SetPin
    | ClearQuarantine
    | Reclaim
    | SetRam
    | ReportTry
    | Book
    | Unbook
    | SetPolicy
)


@dataclass(frozen=True, slots=True)
class LogEntry:
    """An entry in the log of who changed what."""

    at: float
    action: str
    by: str | None
    gpu_uuid: str | None = None
    gpu_index: int | None = None
    lease_id: str | None = None
    detail: str | None = None
    until: float | None = None
    lease_owner: str | None = None
    lease_user: str | None = None
    lease_title: str | None = None


class AlertEvent(StrEnum):
    CARD_FAILED = "card_failed"
    CARD_RECOVERED = "card_recovered"
    STRAY = "stray"
    IDLE = "idle"


@dataclass(frozen=True, slots=True)
class Alert:
    """Something that an admin should hear of, raised once when it begins."""

    event: AlertEvent
    text: str
    gpu_uuid: str | None = None
    lease_id: str | None = None


@dataclass(slots=True)
class Changes:
    # These must be on disk before anyone hears of the new state.
    saved: dict[str, Lease] = field(default_factory=dict)  # an ended lease moves to the history
    rows: dict[str, Lease] = field(default_factory=dict)  # added to the history, or corrected there
    deleted: list[str] = field(default_factory=list)
    records: dict[str, CardRecord] = field(default_factory=dict)
    bookings: dict[str, Booking | None] = field(default_factory=dict)  # None: deleted
    actions: list[LogEntry] = field(default_factory=list)

    results: list[Lease] = field(default_factory=list)  # tasks and tries whose outcome is now final
    touched: set[str] = field(default_factory=set)
    refused: dict[str, RefusalError] = field(default_factory=dict)  # waiters that can no longer be served
    alerts: list[Alert] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    wants_reading: bool = False

    @property
    def durable(self) -> bool:
        return bool(self.saved or self.rows or self.deleted or self.records or self.bookings or self.actions)


def _queue_order(lease: Lease) -> tuple[int, int]:
    return -lease.priority, lease.sequence


def _is_stored(lease: Lease) -> bool:
    """A waiter with no key cannot come back after a restart, so it is not stored."""
    return lease.state is not LeaseState.WAITING or lease.fingerprint is not None


class Draft:
    """Scratch space for one command. It replaces `pool` and never alters the one it was given."""

    def __init__(self, pool: Pool, now: Moment, defer_writes: bool = False) -> None:
        self.pool, self.now, self.defer_writes = pool, now, defer_writes
        self.changes = Changes()

    def set(self, **fields: Any) -> None:
        self.pool = self.pool._replace(**fields)

    def put(self, lease: Lease, *, store: bool = True) -> None:
        """File the lease by its state. `store=False` is for changes to fields that are not stored."""
        waiting, held = self.pool.waiting, self.pool.held
        if lease.state is LeaseState.WAITING:
            waiting = {**waiting, lease.id: lease}
            if lease.id not in self.pool.waiting:
                waiting = {each.id: each for each in sorted(waiting.values(), key=_queue_order)}
        else:
            if lease.id in waiting:
                waiting = dict(waiting)
                del waiting[lease.id]
            held = {**held, lease.id: lease}
            if lease.state is LeaseState.ENDED:
                del held[lease.id]
        self.set(waiting=waiting, held=held)
        self.changes.touched.add(lease.id)
        if store and _is_stored(lease):
            self.changes.saved[lease.id] = lease

    def drop(self, waiter: Lease, refusal: RefusalError | None = None) -> None:
        """Forget a waiter, leaving no history."""
        waiting = dict(self.pool.waiting)
        del waiting[waiter.id]
        self.set(waiting=waiting)
        self.changes.touched.add(waiter.id)
        if _is_stored(waiter):
            self.changes.saved.pop(waiter.id, None)
            self.changes.deleted.append(waiter.id)
        if refusal:
            self.changes.refused[waiter.id] = refusal

    def put_card(self, card: Card) -> None:
        self.set(cards={**self.pool.cards, card.gpu.uuid: card})

    def put_record(self, record: CardRecord) -> None:
        if self.pool.records.get(record.uuid) != record:
            self.set(records={**self.pool.records, record.uuid: record})
            self.changes.records[record.uuid] = record

    def log(
        self,
        action: str,
        by: str | None,
        *,
        card: CardRecord | None = None,
        lease: Lease | None = None,
        detail: str | None = None,
        until: float | None = None,
    ) -> None:
        uuid, index = (card.uuid, card.index) if card else (None, None)
        entry = LogEntry(self.now.wall_s, action, by, uuid, index, detail=detail, until=until)
        if lease:
            owner, title = lease.labels.owner, lease.labels.title
            entry = replace(
                entry, lease_id=lease.id, lease_owner=owner, lease_user=lease.user, lease_title=title
            )
        self.changes.actions.append(entry)
