"""`farmd status --hosts`: several machines at a glance."""

import asyncio
import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx
from pydantic import BaseModel
from rich.text import Text

from farmd import replies
from farmd.cli.output import Cell, print_table
from farmd.connect.address import daemon_address
from farmd.core.model import CardState
from farmd.protocol import DEFAULT_PORT, EXIT_UNAVAILABLE, FarmdError, UsageError
from farmd.sdk.client import AsyncClient
from farmd.text import printable, read_saved

_MAX_HOSTS = 500
_ANSWER_LIMIT_S = 5


class _Machine(NamedTuple):
    url: str
    error: str | None = None
    health: replies.Health | None = None
    gpus: tuple[replies.GpuReply, ...] = ()
    leases: tuple[replies.LeaseReply, ...] = ()


def parse_hosts(given: str) -> list[str]:
    """The URLs in a list, or in the file that it names. A file may have # comments."""
    path = os.path.expanduser(given)
    is_file = os.path.exists(path) and not os.path.isdir(path)
    if not is_file and "://" not in given and re.search(r"(?i)[/\\].|\.(txt|csv|lst)$", given):
        raise UsageError(f"--hosts: there is no file {given}")
    try:
        text = read_saved(path) if is_file else given
    except OSError as error:
        raise UsageError(f"--hosts: cannot read {path}: {error.strerror}") from None
    urls: dict[str, None] = {}
    for number, line in enumerate(text.splitlines(), 1):
        for word in re.findall(r"""[^\s,;"']+""", line.partition("#")[0]):
            try:
                urls[daemon_address(word).url] = None
            except UsageError:
                where = f"{path}, line {number}" if is_file else "--hosts"
                raise UsageError(
                    f"{where}: {word[:80]!r} is not a machine; write it like render01 or http://render01:7478"
                ) from None
    if not 0 < len(urls) <= _MAX_HOSTS:
        raise UsageError(f"--hosts takes 1 to {_MAX_HOSTS} machines, and {given[:80]!r} has {len(urls)}")
    return list(urls)


async def _ask(url: str) -> _Machine:
    try:
        async with asyncio.timeout(_ANSWER_LIMIT_S) as limit, AsyncClient(url) as client:
            health = await client.health()
            limit.reschedule(asyncio.get_running_loop().time() + 6 * _ANSWER_LIMIT_S)  # its queue may be long
            return _Machine(url, None, health, tuple(await client.gpus()), tuple(await client.leases()))
    except TimeoutError:
        return _Machine(url, "it did not answer in time")
    except FarmdError as error:
        unreachable = isinstance(error.__context__, httpx.TransportError)
        return _Machine(url, "no daemon can be reached there" if unreachable else str(error))


async def _ask_all(urls: list[str]) -> list[_Machine]:
    # Names are looked up in threads, and one that hangs must not use up the others' time.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(urls)))
    return await asyncio.gather(*map(_ask, urls))


def _row(machine: _Machine) -> list[Cell]:
    name, health = machine.url.removeprefix("http://").removesuffix(f":{DEFAULT_PORT}"), machine.health
    if health is None:
        return [name, *[None] * 5, Text(printable(f"NO ANSWER: {machine.error}"), "red")]
    states = Counter(gpu.state for gpu in machine.gpus)
    free, used = states[CardState.FREE], states[CardState.LEASED] + states[CardState.DRAINING]
    waiting = sum(lease.state == "waiting" for lease in machine.leases)
    warned = sum(bool(lease.warnings) for lease in machine.leases)
    notes = [
        "SIMULATED" if health.simulated else None,
        health.problem and f"grants are paused: {health.problem}",
        *(
            f"GPU {gpu.index} is {'suspect' if gpu.suspect else gpu.state}"
            for gpu in machine.gpus
            if gpu.suspect or (gpu.state is CardState.UNHEALTHY and not gpu.stale)
        ),
        f"tasks with warnings: {warned}" if warned else None,
        f"warnings about its settings: {len(health.warnings)}" if health.warnings else None,
    ]
    counts = len(machine.gpus), free, used, len(machine.gpus) - free - used, waiting
    return [name, *map(str, counts), "; ".join(filter(None, notes))]


def show_hosts(given: str, as_json: bool) -> int:
    # Not `asyncio.run`, which at its end would wait for a name lookup that hangs.
    machines = asyncio.new_event_loop().run_until_complete(_ask_all(parse_hosts(given)))
    if as_json:
        print(json.dumps([machine._asdict() for machine in machines], indent=2, default=BaseModel.model_dump))
    else:
        headings = ("HOST", "CARDS", "FREE", "LEASED", "OTHER", "WAITING", "NOTES")
        print_table(headings, map(_row, machines), ("NOTES",))
    return EXIT_UNAVAILABLE if any(machine.error for machine in machines) else 0
