"""Claims as global object names: they span users and sessions, and die with their holders."""

import ctypes
import sys
from collections.abc import Sequence

assert sys.platform == "win32"

from farmd.host.windows import kernel
from farmd.host.windows.kernel import Handle, api
from farmd.protocol import MAX_SHARERS

_SYNCHRONIZE = 0x10_0000


def _names(port: int, uuid: str) -> list[str]:
    """The exclusive name, then one for each sharer."""
    return [f"Global\\farmd/{port}/{uuid}/{slot}" for slot in range(MAX_SHARERS + 1)]


def _exists(name: str) -> bool:
    # A claim is an event. Asking for a mutex of its name fails in a telling way, needs no permission,
    # and gives no handle that would keep the claim alive after its holder.
    if mutex := api.OpenMutexW(_SYNCHRONIZE, False, name):
        api.CloseHandle(mutex)
        return True
    return ctypes.get_last_error() != kernel.ERROR_FILE_NOT_FOUND


def count_claims(port: int, uuid: str) -> int:
    return sum(map(_exists, _names(port, uuid)))


def _create_one(names: Sequence[str]) -> Handle | None:
    for name in names:
        ctypes.set_last_error(0)
        if event := api.CreateEventW(None, False, False, name):
            if ctypes.get_last_error() != kernel.ERROR_ALREADY_EXISTS:
                return Handle(event)
            api.CloseHandle(event)
    return None


class Claims:
    def __init__(self) -> None:
        self._held: list[Handle] = []

    def claim(self, port: int, uuids: Sequence[str], shared: bool) -> bool:
        for uuid in uuids:
            exclusive, *sharers = _names(port, uuid)
            if won := _create_one(sharers if shared else [exclusive]):
                self._held.append(won)
            if not won or any(map(_exists, [exclusive] if shared else sharers)):
                self.give_up()
                return False
        return True

    def give_up(self) -> None:
        while self._held:
            self._held.pop().close()

    close = give_up
