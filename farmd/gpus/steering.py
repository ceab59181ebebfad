"""Changes a simulated machine while it runs, through small files that it reads with every reading.

Stand-in renderers import this, so it stays quick to import.
"""

import contextlib
import json
import os
import time

from farmd.host.files import replace_file
from farmd.host.system import start_time

DRIVER_MODES = ("ok", "hang", "crash", "missing", "not_loaded", "mismatch")
_KINDS = ("compute", "graphics", "both")
_MACHINE_FIELDS = ("driver_version", "ram_available_mib", "ram_total_mib", "shm_total_mib")

Home = str | os.PathLike[str]


def steering_folder(home: Home) -> str:
    return os.path.join(home, "simulation")


def _path(home: Home, *parts: object) -> str:
    name = ".".join(map(str, parts)).replace("?", "_")  # old cards have question marks in their UUIDs
    if os.path.basename(name) != name:
        raise ValueError(f"{name!r} does not name a card")
    return os.path.join(steering_folder(home), f"{name}.json")


def _write(path: str, content: dict[str, object]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    replace_file(path, json.dumps(content).encode())


def _update(path: str, changes: dict[str, object]) -> None:
    earlier = {}
    with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8") as file:
        earlier = json.load(file)
    _write(path, earlier | changes)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)


def _check(word: str, choices: tuple[str, ...]) -> None:
    if word not in choices:
        raise ValueError(f"{word!r} is not one of {', '.join(choices)}")


def occupy(
    home: Home,
    uuid: str,
    memory_mib: int,
    load_percent: int = 0,
    kind: str = "compute",
    pid: int | None = None,
) -> None:
    """Show a real process (by default the caller) on a card until it ends. A repeat replaces the figures."""
    _check(kind, _KINDS)
    pid = pid or os.getpid()
    if (started := start_time(pid)) is None:
        raise ProcessLookupError(f"there is no process {pid}")
    use = {"memory_mib": memory_mib, "load_percent": load_percent, "kind": str(kind)}
    _write(_path(home, "process", pid, started, uuid), {"uuid": uuid, "pid": pid, "started": started, **use})


def vacate(home: Home, pid: int | None = None) -> None:
    """Take a process (by default the caller) off every card."""
    folder = steering_folder(home)
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(folder):
            if name.startswith(f"process.{pid or os.getpid()}."):
                _remove(os.path.join(folder, name))


def set_card(home: Home, uuid: str, **gpu_fields: object) -> None:
    """Override fields of a card's Gpu, on top of earlier overrides and whatever occupies it."""
    from dataclasses import asdict

    from farmd.core.hardware import Gpu

    for name in gpu_fields:
        _check(name, tuple(Gpu.__dataclass_fields__))
    _update(_path(home, "card", uuid), {"of": uuid, **json.loads(json.dumps(gpu_fields, default=asdict))})


def remove_card(home: Home, uuid: str) -> None:
    """Leave a card out of the readings. The others keep their indexes."""
    _update(_path(home, "card", uuid), {"of": uuid, "removed": True})


def reset_card(home: Home, uuid: str) -> None:
    """Undo `set_card` and `remove_card`."""
    _remove(_path(home, "card", uuid))


def raise_xid(home: Home, uuid: str, code: int) -> None:
    """An error event, which the next reading reports."""
    _write(_path(home, "xid", time.time_ns(), os.urandom(4).hex()), {"uuid": uuid, "code": code})


def set_driver(home: Home, mode: str) -> None:
    """`hang` blocks readings until the mode changes, and `crash` ends the process that takes one."""
    _check(mode, DRIVER_MODES)
    _write(_path(home, "driver"), {"mode": mode})


def set_machine(home: Home, **snapshot_fields: object) -> None:
    """Override the machine's RAM figures, `shm_total_mib` or `driver_version`."""
    for name in snapshot_fields:
        _check(name, _MACHINE_FIELDS)
    _update(_path(home, "machine"), snapshot_fields)
