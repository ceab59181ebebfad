"""The tables of shots and their frames. Writes come from the event loop, so none meets the ledger's."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from farmd.daemon.store import Database, StoreError, cause_of, upsert

Row = dict[str, Any]


class ShotStore:
    """Every method raises StoreError, in which case nothing has changed."""

    def __init__(self, database: Database) -> None:
        self._engine, self._path = database.engine, database.path
        self._shots, self._frames = database.tables["shots"], database.tables["shot_frames"]
        self._save_shot = upsert(self._shots, "id")

    @contextlib.contextmanager
    def _transaction(self, synchronous: str = "FULL") -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(f"PRAGMA synchronous = {synchronous}")
                connection.exec_driver_sql("BEGIN")
                yield connection
        except sa.exc.DBAPIError as error:
            raise StoreError(f"the database {self._path} cannot be used ({cause_of(error)})") from None

    def _rows(self, query: sa.Select[Any]) -> list[Row]:
        with self._transaction() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def shots(self) -> list[Row]:
        return self._rows(self._shots.select())

    def frames(self, shot_id: str, after: int, limit: int) -> list[Row]:
        cells = self._frames.c
        changed = self._frames.select().where(cells.shot_id == shot_id, cells.serial > after)
        return self._rows(changed.order_by(cells.serial).limit(limit))

    def reasons(self, shot_id: str, frames: Sequence[int]) -> dict[int, str | None]:
        cells = self._frames.c
        query = sa.select(cells.frame, cells.reason).where(cells.shot_id == shot_id, cells.frame.in_(frames))
        return {row["frame"]: row["reason"] for row in self._rows(query)}

    def save(self, shot: Row, frames: Sequence[Row], touched: int | None, flush: bool) -> None:
        """`touched` is a frame that takes the shot's version as its serial, so that it is fetched again.

        Leases wait during a `flush`. Progress needs none: after a power cut, the runner reports it again.
        """
        cells = self._frames.c
        with self._transaction("FULL" if flush else "NORMAL") as connection:
            connection.execute(self._save_shot, shot)
            if frames:
                connection.execute(self._frames.insert().prefix_with("OR REPLACE"), frames)
            if touched is not None:
                row = self._frames.update().where(cells.shot_id == shot["id"], cells.frame == touched)
                connection.execute(row.values(serial=shot["version"]))

    def remove(self, shot_id: str) -> None:
        with self._transaction() as connection:
            connection.execute(self._shots.delete().where(self._shots.c.id == shot_id))
