"""Keeps a lease's declared RAM in step with the number of its renderers."""

import contextlib

from farmd.connect.address import daemon_address
from farmd.connect.lease import Grant
from farmd.connect.transport import Connection
from farmd.render.card.receipts import call

_GROWN = 1.1  # a renderer that has grown by this much is declared again


class RamBudget:
    """`given_gib` is the user's `--ram`, which stands for one renderer."""

    def __init__(self, grant: Grant, given_gib: float | None) -> None:
        self._grant, self._given_gib = grant, given_gib
        self._declared, self._each_gib = 1, 0.0

    def _declare(self, ram_gib: float) -> bool:
        with contextlib.closing(Connection(daemon_address())) as connection:
            status = call(connection, self._grant, "POST", "ram", {"ram_gib": ram_gib}).status
        # With no answer, only RAM that the user has declared is a promise to keep.
        return status == 200 or (status != 409 and not self._given_gib)

    def allow(self, wanted: int, measured_gib: float) -> int:
        """Declare as many of the `wanted` renderers as the daemon's budget has room for, and say how many."""
        each_gib = self._given_gib or measured_gib
        has_grown = each_gib > _GROWN * self._each_gib > 0
        if each_gib and (wanted != self._declared or has_grown):
            sure = 1 if has_grown else self._declared
            while not self._declare(wanted * each_gib) and wanted > sure:
                wanted -= 1
            self._each_gib = each_gib
        self._declared = wanted
        return wanted
