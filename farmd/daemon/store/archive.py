"""Questions about the past. They may be slow, so they run in threads, on connections of their own."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from farmd.core.model import Lease, LeasedGpu
from farmd.daemon.bodies import Selection
from farmd.daemon.store import Database, StoreError, cause_of
from farmd.daemon.store.ledger import LABELS, ended_lease, gpus_from

MOST_COUNTED = 10_000
# "frame 17" and "GPU 1", as the dashboard and the command line write them.
_NUMBERED = re.compile(r"\b(frame|gpu)s?\s+(-?[0-9]{1,9})(?!\S)", re.IGNORECASE)
_START_OF_ID = re.compile(r"[0-9a-f]{6,12}(\.[0-9]+)?", re.IGNORECASE)

Condition = sa.ColumnElement[bool]


@dataclass
class Total:
    leases: int = 0
    gpu_hours: float = 0


class Totals(NamedTuple):
    by_card: dict[LeasedGpu, Total]
    by_owner: dict[str | None, Total]
    by_user: dict[str | None, Total]


def _in_any_case(text: str) -> str:
    """A GLOB pattern, since SQLite's LIKE and NOCASE know the case of ASCII letters only."""

    def one(char: str) -> str:
        cases = sorted({case for case in (char, char.lower(), char.upper()) if len(case) == 1})
        return char if char in "]^" else f"[{''.join(cases)}]"

    return "".join(map(one, text))


def _contains(column: sa.ColumnElement[str], word: str) -> sa.ColumnElement[bool]:
    if word.isascii() and word.isprintable():  # LIKE is faster, and right for ASCII
        return column.contains(word, autoescape=True)
    return column.bool_op("GLOB")(f"*{_in_any_case(word)}*")


def _search(table: sa.FromClause, text: str) -> Iterator[Condition]:
    c = table.c
    for noun, number in _NUMBERED.findall(text):
        on_card = c.gpus.contains(f'",{number},"')
        yield sa.or_(
            on_card if noun.lower() == "gpu" else sa.func.holds_frame(c.frame, int(number)),
            c.label.contains(f"{noun} {number}"),
        )
    flags = {
        "retried": c.retried.is_(True),
        "unchecked": sa.and_(c.outcome == "finished", c.checked.is_(False)),
    }
    for word in _NUMBERED.sub("", text).split():
        # Ids are random digits, in which a short number would always be found.
        names = ("user", "end_reason", "outcome", "failure", *(name for name in LABELS if name != "shot"))
        names += ("id", "shot") if _START_OF_ID.fullmatch(word) else ()
        yield sa.or_(
            c.shot == word, flags.get(word.lower(), sa.false()), *(_contains(c[name], word) for name in names)
        )


def _of_lease(table: sa.FromClause, wanted: Selection) -> Iterator[Condition]:
    """The conditions that a lease shares with its tries."""
    c = table.c
    if wanted.since is not None:
        yield c.ended_at >= wanted.since
    if wanted.until is not None:
        yield c.ended_at < wanted.until
    if wanted.gpu is not None:
        yield c.gpus.contains(f'"{wanted.gpu}"', autoescape=True)
    for name in ("owner", "user", "shot", "job"):
        if (text := getattr(wanted, name)) is not None:
            yield c[name].bool_op("GLOB")(_in_any_case(text))


def _of_task(table: sa.FromClause, wanted: Selection) -> Iterator[Condition]:
    """The conditions in which the tries of one lease may differ."""
    c = table.c
    for name in ("end_reason", "outcome"):
        if (value := getattr(wanted, name)) is not None:
            yield c[name] == value
    if wanted.retried is not None:
        yield c.retried.is_(True) if wanted.retried else c.retried.is_not(True)
    if wanted.frame is not None:
        yield sa.func.holds_frame(c.frame, wanted.frame) == 1
    yield from _search(table, wanted.q or "")


def _seconds(table: sa.FromClause, wanted: Selection) -> sa.ColumnElement[float]:
    """Cut at `since` and `until`, so that adjoining periods add up."""
    end = table.c.ended_at if wanted.until is None else sa.func.min(table.c.ended_at, wanted.until)
    return sa.func.max(end - sa.func.max(table.c.granted_at, wanted.since or 0), 0)


class Archive:
    """A *task* is a try of a frame, or a lease that reports none. Listings show tasks; hours count leases."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._history = database.tables["history"]

    def _fetch(self, query: sa.Executable) -> Sequence[sa.RowMapping]:
        try:
            with self._database.engine.connect() as connection:
                return connection.execute(query).mappings().all()
        except sa.exc.DBAPIError as error:
            raise StoreError(f"cannot read {self._database.path}: {cause_of(error)}") from error

    def _count(self, table: sa.Table, *conditions: Condition) -> int:
        rows = sa.select(table.c.serial).where(*conditions).limit(MOST_COUNTED).subquery()
        return int(self._fetch(sa.select(sa.func.count().label("rows")).select_from(rows))[0]["rows"])

    def _listed(self, wanted: Selection, leases: bool) -> list[Condition]:
        history = self._history
        kind = history.c.lease_id.is_(None) if leases else ~history.c.has_tries
        return [kind, *_of_lease(history, wanted), *_of_task(history, wanted)]

    def count(self, wanted: Selection, leases: bool) -> int:
        return self._count(self._history, *self._listed(wanted, leases))

    def page(self, wanted: Selection, leases: bool, limit: int, before: str | None) -> list[Lease]:
        """Tasks, or else leases, newest first. `before` is the id of the previous page's last row."""
        history = self._history
        query = history.select().where(*self._listed(wanted, leases))
        if before is not None:
            last = history.alias()
            serial = sa.select(last.c.serial).where(last.c.id == before).scalar_subquery()
            query = query.where(history.c.serial < serial)
        return [ended_lease(row) for row in self._fetch(query.order_by(history.c.serial.desc()).limit(limit))]

    def _hours_query(self, wanted: Selection) -> sa.Executable:
        history, tries, c = self._history, self._history.alias(), self._history.c
        open_ended = wanted.model_copy(update={"until": None})
        conditions = [c.lease_id.is_(None), c.granted_at.is_not(None), *_of_lease(history, open_ended)]
        if wanted.until is not None:
            conditions.append(c.granted_at < wanted.until)
        seconds = _seconds(history, wanted)
        if of_task := list(_of_task(history, wanted)):
            # Only the matching tries count. They may overlap, so never for longer than their lease.
            matching = sa.select(sa.func.sum(_seconds(tries, wanted))).where(
                tries.c.lease_id == c.id, *_of_task(tries, wanted)
            )
            seconds = sa.case(
                (c.has_tries, sa.func.min(seconds, matching.scalar_subquery())), (sa.and_(*of_task), seconds)
            )
        totals = sa.func.count(seconds).label("leases"), sa.func.sum(seconds).label("seconds")
        groups = c.gpus, c.owner, c.user
        return sa.select(*groups, *totals).where(*conditions).group_by(*groups).having(totals[0] > 0)

    def hours(self, wanted: Selection) -> Totals:
        totals = Totals(defaultdict(Total), defaultdict(Total), defaultdict(Total))
        known: dict[str, LeasedGpu] = {}  # a card's index may have changed between boots
        spellings: dict[str | None, str | None] = {}  # one owner in any case, as for the filter
        for row in self._fetch(self._hours_query(wanted)):
            gpus = [gpu for gpu in gpus_from(row["gpus"]) if wanted.gpu in (None, gpu.uuid)]
            owner = spellings.setdefault(row["owner"] and row["owner"].lower(), row["owner"])
            people = [(totals.by_owner[owner], len(gpus)), (totals.by_user[row["user"]], len(gpus))]
            by_card = [(totals.by_card[known.setdefault(gpu.uuid, gpu)], 1) for gpu in gpus]
            for total, cards in people + by_card:
                total.leases += row["leases"]
                total.gpu_hours += cards * row["seconds"] / 3600
        return totals

    def spans(self, since: float, until: float, grain_s: float) -> list[tuple[Lease, float, float, int]]:
        """Tasks that are alike, and begin and end within the same `grain_s`, are merged to bound the answer.

        Each span is its first task, its start, its end, and how many tasks it holds.
        """
        history, c = self._history, self._history.c
        grains = (sa.cast(moment / grain_s, sa.Integer) for moment in (c.granted_at, c.ended_at))
        ends = sa.func.min(c.granted_at).label("start"), sa.func.max(c.ended_at).label("end")
        spans = (
            sa.select(sa.func.min(c.serial).label("first"), *ends, sa.func.count().label("tasks"))
            .where(~c.has_tries, c.ended_at >= since, c.granted_at < until)
            .group_by(c.gpus, c.owner, c.user, c.shot, c.outcome, *grains)
            .subquery()
        )
        query = sa.select(history, spans).join(spans, c.serial == spans.c.first).order_by(spans.c.start)
        return [(ended_lease(row), row["start"], row["end"], row["tasks"]) for row in self._fetch(query)]

    def load(self, first_minute: int, step_minutes: int, steps: int) -> dict[str, list[int | None]]:
        """Each card's mean load in each step, by UUID."""
        c = self._database.tables["loads"].c
        step = ((c.minute - first_minute) // step_minutes).label("step")
        query = (
            sa.select(c.gpu_uuid, step, sa.func.avg(c.percent).label("percent"))
            .where(c.minute >= first_minute, c.minute < first_minute + steps * step_minutes)
            .group_by(c.gpu_uuid, step)
        )
        loads: dict[str, list[int | None]] = defaultdict(lambda: [None] * steps)
        for row in self._fetch(query):
            loads[row["gpu_uuid"]][row["step"]] = round(row["percent"])
        return loads

    def count_actions(self) -> int:
        return self._count(self._database.tables["actions"])

    def actions(self, limit: int, before: int | None) -> Sequence[sa.RowMapping]:
        table = self._database.tables["actions"]
        query = table.select().order_by(table.c.serial.desc()).limit(limit)
        return self._fetch(query if before is None else query.where(table.c.serial < before))
