"""Redshift saves its choice of cards in preferences.xml, so each card gets a copy of that file."""

import os
from collections.abc import Mapping, Sequence

from farmd.host.files import replace_file
from farmd.protocol import UnavailableError

_PREFERENCES = "preferences.xml"
# Where Redshift looks, first choice first. Some managers strip PROGRAMDATA and keep SYSTEMDRIVE.
_PREFERENCES_PLACES = (
    ("REDSHIFT_PREFSPATH", ""),
    ("REDSHIFT_LOCALDATAPATH", f"/{_PREFERENCES}"),
    ("PROGRAMDATA", f"/Redshift/{_PREFERENCES}"),
    ("SYSTEMDRIVE", f"/ProgramData/Redshift/{_PREFERENCES}"),
    ("HOME", f"/redshift/{_PREFERENCES}"),
)


def own_files(env: Mapping[str, str]) -> tuple[str, ...]:
    """Where the user's own file may be, the likeliest place first."""
    places = tuple(env[name] + rest for name, rest in _PREFERENCES_PLACES if env.get(name))
    return places if env.get("HOME") else (*places, f"~/redshift/{_PREFERENCES}")


class PrivatePreferences:
    """The file lists the cards that Redshift saw, so each set of visible cards gets its own copy."""

    def __init__(
        self, env: Mapping[str, str], uuids: Sequence[str], sees_all_cards: bool, state_folder: str
    ) -> None:
        cards = uuids[0].replace("?", "_") if uuids else "none"
        if len(uuids) > 1:
            from zlib import crc32

            cards += f"+{crc32(','.join(uuids).encode()):08x}"
        self._folder = os.path.join(state_folder, "redshift", cards + ("-native" if sees_all_cards else ""))
        self._path, self._originals = os.path.join(self._folder, _PREFERENCES), own_files(env)
        self.env = {"REDSHIFT_PREFSPATH": self._path}

    def write(self) -> None:
        """Copy the user's file, unless the copy is newer. With none, Redshift writes its defaults."""
        original = _read_first(self._originals)
        try:
            os.makedirs(self._folder, exist_ok=True)
            if original is None:
                return
            content, changed_at = original
            if os.path.exists(self._path) and os.path.getmtime(self._path) >= changed_at:
                return
            # Tasks that share a card may get here together, and none may see half a file.
            replace_file(self._path, content)
        except OSError as error:
            if not os.path.isfile(self._path):
                raise UnavailableError(
                    f"cannot keep this card's Redshift preferences in {self._folder}: {error.strerror}; "
                    "let this user write there"
                ) from None


def _read_first(paths: Sequence[str]) -> tuple[bytes, float] | None:
    for path in paths:
        try:
            with open(os.path.expanduser(path), "rb") as file:
                return file.read(), os.fstat(file.fileno()).st_mtime
        except OSError:
            continue
    return None
