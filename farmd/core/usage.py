"""Which process belongs to which lease, and what the readings prove about where a lease ran."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from farmd.core.hardware import Gpu, GpuProcess, ProcessKind
from farmd.core.model import Lease, LeasedGpu, Moment, Pool, Stray, Usage
from farmd.text import format_duration, format_memory

_READINGS_FOR_A_VERDICT = 2
_TRIVIAL_MIB = 16  # graphics drivers leave a few MiB on cards that a program only enumerates
_GROWTH_MIB = 100  # less than any CUDA context
_MAX_STRAYS = _MAX_XIDS = 8
_IDLE_PERCENT = 2
_WINDOW_MIB = 1024  # more than a program's window takes
_LONGEST_STEP_S = 5  # a reading says nothing about the load longer ago
_START_SLACK_S = 2  # the command's process is forked a moment before the request


class ReceiptVerdict(StrEnum):
    CONFIRMED = "confirmed"
    STRAY = "stray"
    UNUSED = "unused"
    UNKNOWN = "unknown"


def belongs_to(process: GpuProcess, lease: Lease) -> bool:
    """By the mark that it inherited or, if it has none, by descent from the holder."""
    if process.lease_id is not None:
        return process.lease_id == lease.id
    return lease.holder is not None and lease.holder.pid in (process.pid, *process.ancestors)


def processes_of(lease: Lease, gpu: Gpu) -> list[GpuProcess]:
    return [process for process in gpu.processes or () if belongs_to(process, lease)]


def measured_mib(lease: Lease, gpu: Gpu) -> int | None:
    """The lease's memory on a card, where the driver gives it by process."""
    sizes = [process.memory_mib for process in processes_of(lease, gpu)]
    return sum(size or 0 for size in sizes) if sizes and None not in sizes else None


def cards_of(pool: Pool, lease: Lease) -> list[Gpu]:
    return [pool.cards[gpu.uuid].gpu for gpu in lease.gpus if gpu.uuid in pool.cards]


def newcomers(pool: Pool, lease: Lease) -> Iterator[GpuProcess]:
    """Compute processes that came to the lease's cards after the grant and are no other lease's."""
    others = [other for other in pool.held.values() if other.id != lease.id]
    for gpu in cards_of(pool, lease):
        for process in gpu.processes or ():
            desktop = process.kind is ProcessKind.GRAPHICS or (gpu.wddm and process.kind is ProcessKind.BOTH)
            known = process.pid in lease.usage.earlier_pids or any(belongs_to(process, o) for o in others)
            if not desktop and not known:
                yield process


def predates(process: GpuProcess, lease: Lease) -> bool:
    """Whether it was running before the lease was asked for, and so was not started under it."""
    return process.started_at is not None and process.started_at < lease.requested_at - _START_SLACK_S


def describe(process: GpuProcess, now: Moment) -> str:
    facts = [
        process.name,
        process.user and f"user {process.user}",
        process.started_at and f"running for {format_duration(now.wall_s - process.started_at)}",
        process.memory_mib and format_memory(process.memory_mib),
    ]
    known = ", ".join(str(fact) for fact in facts if fact)
    return f"pid {process.pid} ({known})" if known else f"pid {process.pid}"


def _desktop_cards(pool: Pool, leased: Iterable[Gpu | LeasedGpu]) -> list[Gpu]:
    """Display cards outside the lease under WDDM, which lists every program that has a window on them."""
    uuids = {gpu.uuid for gpu in leased}
    return [gpu for gpu in pool.gpus if gpu.wddm and pool.records[gpu.uuid].display and gpu.uuid not in uuids]


def _may_render_on_desktop(pool: Pool, lease: Lease) -> bool:
    """WDDM seldom gives memory by process, so the card's growth is the only sign."""
    cards, earlier_mib = _desktop_cards(pool, lease.gpus), lease.usage.earlier_desktop_mib
    listed = any(
        p.kind is ProcessKind.BOTH and p.memory_mib is None for gpu in cards for p in processes_of(lease, gpu)
    )
    used_mib = sum(gpu.memory_used_mib or 0 for gpu in cards)
    return listed and earlier_mib is not None and used_mib - earlier_mib >= _WINDOW_MIB


def at_grant(pool: Pool, gpus: Sequence[Gpu]) -> Usage:
    return Usage(
        earlier_desktop_mib=sum(gpu.memory_used_mib or 0 for gpu in _desktop_cards(pool, gpus)),
        earlier_pids=tuple(process.pid for gpu in gpus for process in gpu.processes or ()),
        earlier_mib=sum(gpu.memory_used_mib or 0 for gpu in gpus),
    )


def _strays(pool: Pool, lease: Lease) -> Iterator[Stray]:
    leased = {gpu.uuid for gpu in lease.gpus}
    for gpu in pool.gpus:
        if gpu.uuid in leased:
            continue
        neighbours = pool.leases_on(gpu.uuid)
        for process in processes_of(lease, gpu):
            trivial = process.memory_mib is not None and process.memory_mib < _TRIVIAL_MIB
            # Under WDDM every program with a window is listed on the display card.
            window = gpu.wddm and pool.records[gpu.uuid].display and process.kind is not ProcessKind.COMPUTE
            window = window and (process.memory_mib or 0) < _WINDOW_MIB
            # One holder may have several leases.
            if not (trivial or window or any(belongs_to(process, other) for other in neighbours)):
                yield Stray(process.pid, gpu.index)


def _load_percent(pool: Pool, lease: Lease) -> list[int]:
    """The load of each of its cards. Empty unless all are known."""
    loads = [gpu.load_percent for gpu in cards_of(pool, lease) if gpu.load_percent is not None]
    return loads if len(loads) == len(lease.gpus) else []


def is_idle(pool: Pool, lease: Lease) -> bool:
    return max(_load_percent(pool, lease), default=100) <= _IDLE_PERCENT


def after_reading(pool: Pool, lease: Lease, usage: Usage, step_s: float, pid: int | None = None) -> Usage:
    """A lease's or a try's usage, with the newest reading added. `pid` is the try's renderer."""
    gpus, loads = cards_of(pool, lease), _load_percent(pool, lease)
    step_s = min(step_s, _LONGEST_STEP_S) if loads else 0
    events = pool.machine.xids if pool.machine else ()
    xids = [xid.code for xid in events for gpu in gpus if xid.uuid == gpu.uuid]
    faults = (pool.records[gpu.uuid].quarantine for gpu in gpus)
    processes = [process for gpu in gpus for process in processes_of(lease, gpu)]
    on_card = bool(processes)
    own = [p.memory_mib for p in processes if p.memory_mib and pid in (p.pid, *p.ancestors)]
    sizes = own or [size for gpu in gpus if (size := measured_mib(lease, gpu)) is not None]
    growth = sum(gpu.memory_used_mib or 0 for gpu in gpus) - usage.earlier_mib
    grew = lease.need.share_gib is None and growth >= _GROWTH_MIB
    memory_mib = sum(sizes) if sizes else growth if grew else None
    unreadable = any(gpu.processes is None for gpu in gpus)
    blind = not on_card and (unreadable or grew or any(newcomers(pool, lease)))
    return usage._replace(
        watched=min(usage.watched + 1, _READINGS_FOR_A_VERDICT),
        blind=usage.blind or blind,
        on_card=usage.on_card or on_card,
        maybe_stray=usage.maybe_stray or _may_render_on_desktop(pool, lease),
        strays=tuple(dict.fromkeys((*usage.strays, *_strays(pool, lease))))[:_MAX_STRAYS],
        peak_mib=usage.peak_mib if memory_mib is None else max(memory_mib, usage.peak_mib or 0),
        busy_s=usage.busy_s + step_s * sum(loads) / max(len(loads), 1) / 100,
        measured_s=usage.measured_s + step_s,
        xids=tuple(dict.fromkeys((*usage.xids, *xids)))[:_MAX_XIDS],
        card_fault=usage.card_fault or next(filter(None, faults), None),
    )


def verdict(usage: Usage) -> ReceiptVerdict:
    if usage.strays:
        return ReceiptVerdict.STRAY
    if usage.maybe_stray:
        return ReceiptVerdict.UNKNOWN
    if usage.on_card:
        return ReceiptVerdict.CONFIRMED
    is_unsure = usage.blind or usage.watched < _READINGS_FOR_A_VERDICT
    return ReceiptVerdict.UNKNOWN if is_unsure else ReceiptVerdict.UNUSED
