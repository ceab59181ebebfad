"""The parent's side of the sampler process, for the daemon and the doctor."""

import asyncio
import contextlib
import pickle
from collections.abc import Sequence

from farmd.core.hardware import DriverFault, FaultKind, Snapshot
from farmd.private_copy import python_command


class Sampler:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._requests, self._answers = process.stdin, process.stdout
        self._process, self.wait = process, process.wait

    @classmethod
    async def start(cls, arguments: Sequence[str], stderr: int | None = None) -> "Sampler":
        """`arguments` are the sampler's `--home`, `--port` and `--simulate`. Raises OSError."""
        command = [*python_command("farmd.gpus.sampler"), *arguments]
        pipe = asyncio.subprocess.PIPE
        return cls(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=stderr))

    def ask(self) -> None:
        """Begin a reading."""
        with contextlib.suppress(OSError, RuntimeError):  # the process has ended, which `answer` reports
            self._requests.write(b".")

    async def answer(self) -> Snapshot | DriverFault:
        """The reading that was asked for. If the driver hangs, so does this."""
        try:
            size = int.from_bytes(await self._answers.readexactly(4), "big")
            # Only our own child writes to this pipe.
            reading: Snapshot | DriverFault = pickle.loads(await self._answers.readexactly(size))
            return reading
        except (asyncio.IncompleteReadError, OSError):
            return DriverFault(FaultKind.FAILED, "the process that reads the cards crashed or was ended")

    def kill(self) -> None:
        """A process that is stuck inside the driver outlives this, and `wait` then does not return."""
        self._requests.close()
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
