"""A shot's journal: the one place where its state changes. Threads write it, since a disk may hang."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence

from farmd.host.files import replace_file
from farmd.render.records import entry_line
from farmd.render.rules.entries import Entry
from farmd.render.rules.state import State

_PATIENCE_S = 1
_TRY_AGAIN_S = 0.5


class JournalFile:
    """Keeps one file equal to a growing list of entries. After a failed write it tries again."""

    def __init__(
        self, path: str, heading: bytes, entries: list[Entry], prepare: Callable[[], object]
    ) -> None:
        self.path = path
        self.error: OSError | None = None  # of the last write
        self._heading, self._entries, self._prepare = heading, entries, prepare
        self._saved: int | None = None  # how many entries the file has. None: it must be written anew
        self._changed = threading.Condition()
        self._is_slow = False
        threading.Thread(target=self._keep_saved, daemon=True).start()

    @property
    def is_saved(self) -> bool:
        return self._saved == len(self._entries)

    def _save(self, count: int) -> None:
        saved, self._saved = self._saved, None  # a failed write may leave half a line
        # Mode "a" would make a deleted file again, without its heading.
        with contextlib.suppress(FileNotFoundError):
            if saved is not None:
                with open(self.path, "r+b") as file:
                    file.seek(0, os.SEEK_END)
                    file.writelines(map(entry_line, self._entries[saved:count]))
                    file.flush()
                    os.fsync(file.fileno())
                return
        self._prepare()
        replace_file(self.path, b"".join([self._heading, *map(entry_line, self._entries[:count])]))

    def _keep_saved(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self.is_saved)
            count, error = len(self._entries), None
            try:
                self._save(count)
            except OSError as failure:
                error = failure
            with self._changed:
                self._saved, self.error, self._is_slow = None if error else count, error, False
                self._changed.notify_all()
                if error:
                    self._changed.wait(_TRY_AGAIN_S)

    def flush(self, waits: bool) -> None:
        """It waits for a disk that works, and only once for one that hangs."""
        with self._changed:
            if not self.is_saved:
                self._changed.notify_all()
                if waits and not self._is_slow:
                    self._is_slow = not self._changed.wait_for(
                        lambda: self.is_saved or self.error, _PATIENCE_S
                    )


class Journal:
    def __init__(self, heading: bytes, state: State, entries: Iterable[Entry] = ()) -> None:
        self.state = state
        self.files: list[JournalFile] = []  # the first is the journal, and any other is a copy
        self._heading = heading
        self._entries: list[Entry] = []
        self._changed: dict[int, None] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> Sequence[int]:
        """Gives the frames that have changed."""
        changed = self.state.apply(entry)
        self._entries.append(entry)
        self._changed.update(dict.fromkeys(changed))
        return changed

    def save_to(self, path: str, prepare: Callable[[], object] = lambda: None) -> None:
        """From now on. `prepare` is called before the file is written anew."""
        if all(file.path != path for file in self.files):
            self.files.append(JournalFile(path, self._heading, self._entries, prepare))

    @property
    def is_saved(self) -> bool:
        return all(file.is_saved for file in self.files[:1])

    def flush(self, copies_too: bool = False) -> list[int]:
        """Call before showing the state, so that it is on the disk first. Gives the changed frames."""
        for at, file in enumerate(self.files):
            file.flush(waits=copies_too or not at)
        changed, self._changed = self._changed, {}
        return list(changed)
