"""The queue's SQLite file: created whole, checked, migrated, and set aside if it is damaged."""

import contextlib
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar
from urllib.parse import quote

import sqlalchemy as sa

from farmd.assets import asset_folder
from farmd.host.files import replace_file
from farmd.protocol import UnavailableError
from farmd.shots.folder import REPAIR_LOCK, STORE, take_lock

T = TypeVar("T")

# Oldest first. They are listed here because loading Alembic would double the time that a command takes.
REVISIONS = ("queue_0001", "queue_0002")
_SET_ASIDE = "queue-damaged-"
_REPAIR_WAIT_S = 60
# SQLITE_ERROR is what a missing table or column gives.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class StoreError(UnavailableError):
    """A read or a commit failed, and nothing was changed."""


class NewerStoreError(StoreError):
    """A later release has migrated the file."""


class _DamagedError(Exception):
    """The file is not a whole queue."""


class _OutdatedError(Exception):
    """The file is missing, or lacks a migration."""


def _connect(path: str, wait_s: float) -> sqlite3.Connection:
    # No write-ahead log, since a home folder may be on a network share, where that does not work.
    address = f"file:{quote(os.fsencode(path), safe='')}?mode=rw"
    connection = sqlite3.connect(address, uri=True, timeout=wait_s, isolation_level=None)
    try:
        # A removed shot's variables are wiped, and a power cut does not undo a commit.
        for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = EXTRA"):
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()  # or Windows would refuse to move the file aside
        raise
    return connection


def _engine(path: str, wait_s: float) -> sa.Engine:
    """With a connection for each transaction, because another process may replace the file."""
    return sa.create_engine("sqlite://", creator=partial(_connect, path, wait_s), poolclass=sa.NullPool)


def _migrate(engine: sa.Engine) -> None:
    from alembic import command
    from alembic.config import Config

    scripts = str(asset_folder("migrations")).replace("%", "%%")
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", scripts)
        config.set_main_option("version_locations", os.path.join(scripts, "queue"))
        for name in ("path_separator", "version_path_separator"):  # the second is for Alembic before 1.16
            config.set_main_option(name, "os")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        command.upgrade(config, "head")


def damaged_files(folder: str) -> list[str]:
    """The stores that have been set aside, oldest first."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    found = (name for name in names if name.startswith(_SET_ASIDE) and name.endswith(".db"))
    return [os.path.join(folder, name) for name in sorted(found)]


class Database:
    def __init__(self, folder: str, wait_s: float) -> None:
        """`wait_s` is how long a transaction waits for another process's.

        It never makes the folder, or a runner could bring back one that its user has just deleted.
        """
        self.folder, self.path, self._wait_s = folder, os.path.join(folder, STORE), wait_s
        self._engine = _engine(self.path, wait_s)
        self._is_checked = False

    def run(self, work: Callable[[sa.Connection], T], writes: bool = False) -> T:
        """In one transaction. Raises StoreError."""
        try:
            with contextlib.suppress(_DamagedError, _OutdatedError):
                return self._attempt(work, writes)
            with self._repair_lock():
                self._repair(work, writes)
                return self._attempt(work, writes)
        except (sa.exc.DBAPIError, OSError, _DamagedError, _OutdatedError) as error:
            cause = getattr(error, "orig", None) or getattr(error, "strerror", None) or error
            raise StoreError(f"cannot use your queue {self.path} ({cause}); it was left as it is") from None

    def _attempt(self, work: Callable[[sa.Connection], T], writes: bool, commits: bool = True) -> T:
        if not os.path.exists(self.path):
            raise _OutdatedError("it is missing")
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                self._check(connection)
                result = work(connection)
                if commits:
                    connection.commit()
                return result
        except sa.exc.DBAPIError as error:
            if not os.path.exists(self.path):  # another process has just set it aside
                raise _OutdatedError("it is missing") from None
            # Text that is not UTF-8 is reported by the driver, without a code.
            if getattr(error.orig, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                raise _DamagedError(error.orig) from None
            raise
        except (ValueError, TypeError) as error:  # in a column, or in SQLite's message
            raise _DamagedError(error) from None

    def _check(self, connection: sa.Connection) -> None:
        if not self._is_checked and connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
            raise _DamagedError("it fails SQLite's check")
        self._is_checked = True
        revision = str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())
        if revision in REVISIONS[:-1]:
            raise _OutdatedError("it lacks a migration")
        if not revision.startswith("queue_"):
            raise _DamagedError("it is not a queue")
        if revision != REVISIONS[-1]:
            raise NewerStoreError(f"your queue {self.path} is from a newer farmd; upgrade this one")

    @contextlib.contextmanager
    def _repair_lock(self) -> Iterator[None]:
        if (lock := take_lock(self.folder, REPAIR_LOCK, min(self._wait_s, _REPAIR_WAIT_S))) is None:
            raise StoreError(f"another farmd is still setting up {self.path}; try again")
        try:
            yield
        finally:
            os.close(lock)

    def _repair(self, work: Callable[[sa.Connection], object], writes: bool) -> None:
        """It looks again first, since another process may have made the repair already."""
        try:
            self._attempt(work, writes, commits=False)
        except _DamagedError:
            self._set_aside()
            self._create()
        except _OutdatedError:
            if os.path.exists(self.path):
                _migrate(self._engine)
            else:
                self._create()

    def _set_aside(self) -> None:
        prefix = _SET_ASIDE + time.strftime("%Y%m%d-%H%M%S-")
        descriptor, aside = tempfile.mkstemp(".db", prefix, self.folder)  # a name that no other has
        os.close(descriptor)
        try:
            os.replace(self.path, aside)
        except OSError:
            os.remove(aside)
            raise
        with contextlib.suppress(FileNotFoundError):
            os.replace(f"{self.path}-journal", f"{aside}-journal")

    def _create(self) -> None:
        """Under another name, so that a file without tables always means damage."""
        draft = f"{self.path}.new"
        for journal in (f"{draft}-journal", f"{self.path}-journal"):  # SQLite would apply it to the new file
            with contextlib.suppress(FileNotFoundError):
                os.remove(journal)
        replace_file(draft, b"", private=True)
        _migrate(_engine(draft, self._wait_s))
        os.replace(draft, self.path)
