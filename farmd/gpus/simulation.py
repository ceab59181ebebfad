"""A simulated machine, with whatever `steering` has changed since it was loaded.

It is a dump of a real machine, or one of the made-up ones that ship in `machines/`.
"""

import contextlib
import json
import os
import time
import tomllib
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

from farmd.assets import package_path
from farmd.core.hardware import DriverFault, Gpu, GpuProcess, Link, ProcessKind, Snapshot, Xid
from farmd.gpus import readings
from farmd.gpus.dump import load_dump
from farmd.gpus.steering import steering_folder
from farmd.host.system import is_alive
from farmd.protocol import UsageError

_MACHINES = ("gpus", "machines")
_IDLE = {
    "display_active": False,
    "display_attached": False,
    "compute_mode": "default",
    "memory_used_mib": 0,
    "load_percent": 0,
    "temperature_c": 34,
    "power_w": 21.0,
}


def bundled_names() -> list[str]:
    names = os.listdir(package_path(*_MACHINES))
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def _process(plain: dict[str, Any]) -> GpuProcess:
    fields = _gpu_fields(plain)
    return GpuProcess(kind=ProcessKind(fields.pop("kind", "compute")), **fields)


def _gpu_fields(plain: dict[str, Any]) -> dict[str, Any]:
    """Fields of a Gpu, from the lists and tables of a TOML or JSON file."""
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in plain.items()}
    if fields.get("processes"):
        fields["processes"] = tuple(map(_process, fields["processes"]))
    return fields


def _description(name: str) -> dict[str, Any]:
    with open(package_path(*_MACHINES, f"{name}.toml"), "rb") as file:
        return tomllib.load(file)


def bundled_cuda_order(name: str) -> list[int]:
    """The cards' indexes in the order in which CUDA would list them by default."""
    data = _description(name)
    return list(data.get("cuda_order", range(len(data["gpu"]))))


def load_bundled(name: str) -> Snapshot:
    """`every_gpu` and `every_link` give what a `gpu` or `link` entry leaves out."""
    data = _description(name)
    gpus = tuple(
        Gpu(index=index, **_gpu_fields(_IDLE | data.get("every_gpu", {}) | entry))
        for index, entry in enumerate(data["gpu"])
    )
    links = {}
    if "every_link" in data:
        special = {tuple(entry.pop("gpus")): entry for entry in data.get("link", ())}
        links = {
            frozenset((a.uuid, b.uuid)): Link(**data["every_link"] | special.get((a.index, b.index), {}))
            for a, b in combinations(gpus, 2)
        }
    return Snapshot(gpus, links, simulated=name, **data["machine"])


_FAULTS = {
    "missing": readings.no_library("the simulated driver"),
    "not_loaded": readings.NOT_LOADED,
    "mismatch": readings.MISMATCH,
}
_CRASH_STATUS = 139  # as a shell reports a segmentation fault
_FULL_LOAD_C = 78

_Entry = dict[str, Any]


def load_machine(machine: str) -> Snapshot:
    """A bundled machine by name, or else a dump by path."""
    names = bundled_names()
    if machine.lower() in names:
        return load_bundled(machine.lower())
    path = os.path.expanduser(machine)
    if not os.path.isfile(path):
        raise UsageError(
            f"cannot simulate {machine!r}: it is neither a bundled machine ({', '.join(names)}) "
            "nor a file of `nvidia-smi -q -x` output"
        )
    return load_dump(path)


def _discard(entry: _Entry) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(entry["path"])


def _under_load(gpu: Gpu, memory_mib: int, load_percent: int) -> Gpu:
    def toward(idle: float, full: float) -> float:
        return idle + max(full - idle, 0) * min(load_percent, 100) / 100

    used = (gpu.memory_used_mib or 0) + memory_mib
    if gpu.memory_total_mib:
        used = min(used, gpu.memory_total_mib - (gpu.memory_reserved_mib or 0))
    return replace(
        gpu,
        memory_used_mib=None if gpu.memory_used_mib is None else used,
        load_percent=None if gpu.load_percent is None else min(gpu.load_percent + load_percent, 100),
        temperature_c=gpu.temperature_c and round(toward(gpu.temperature_c, _FULL_LOAD_C)),
        power_w=gpu.power_w and round(toward(gpu.power_w, 0.95 * (gpu.power_limit_w or 0)), 1),
    )


class Simulation:
    def __init__(self, machine: str, home: str) -> None:
        self._machine = load_machine(machine)
        self._folder = steering_folder(home)
        self._identities = readings.Identities()

    def read(self) -> Snapshot | DriverFault:
        while True:
            steering = self._steering()
            mode = steering["driver"][0]["mode"] if steering["driver"] else "ok"
            if mode != "hang":
                break
            time.sleep(0.02)
        if mode == "crash":
            os._exit(_CRASH_STATUS)
        if mode != "ok":
            return _FAULTS[mode]
        machine = self._machine
        if machine.ram_total_mib is None:
            machine = readings.with_host_memory(machine)
        return self._steered(machine, steering) if any(steering.values()) else machine

    def _steering(self) -> defaultdict[str, list[_Entry]]:
        """The content of the steering files, by the first word of their names."""
        found = defaultdict[str, list[_Entry]](list)
        for name in sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else ():
            if name.endswith(".json"):
                path = os.path.join(self._folder, name)
                with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                    found[name.partition(".")[0]].append(json.loads(file.read()) | {"path": path})
        return found

    def _steered(self, machine: Snapshot, steering: dict[str, list[_Entry]]) -> Snapshot | DriverFault:
        occupants = defaultdict[str, list[_Entry]](list)
        for entry in steering["process"]:
            if is_alive(entry["pid"], entry["started"]):
                occupants[entry["uuid"]].append(entry)
            else:
                _discard(entry)
        overrides = {entry.pop("of"): entry for entry in steering["card"]}
        present = [gpu for gpu in machine.gpus if "removed" not in overrides.get(gpu.uuid, ())]
        if not present:
            return readings.NO_CARDS
        gpus = tuple(self._card(gpu, overrides.get(gpu.uuid, {}), occupants[gpu.uuid]) for gpu in present)
        uuids = {gpu.uuid for gpu in gpus}
        for entry in steering["xid"]:
            _discard(entry)
        return replace(
            machine,
            gpus=gpus,
            links={pair: link for pair, link in machine.links.items() if pair <= uuids},
            xids=tuple(Xid(entry["uuid"], entry["code"]) for entry in steering["xid"]),
            **{name: entry[name] for entry in steering["machine"] for name in entry if name != "path"},
        )

    def _card(self, gpu: Gpu, override: _Entry, occupants: list[_Entry]) -> Gpu:
        fields = _gpu_fields({name: value for name, value in override.items() if name != "path"})
        if occupants:
            wddm = fields.get("wddm", gpu.wddm)
            # Only these are this machine's processes: the pids that came with the card mean nothing here.
            found = (
                GpuProcess(each["pid"], ProcessKind(each["kind"]), None if wddm else each["memory_mib"])
                for each in occupants
            )
            real = tuple(map(self._identities.fill, found))
            fields.setdefault("processes", None if gpu.processes is None else gpu.processes + real)
            memory_mib = sum(each["memory_mib"] for each in occupants)
            gpu = _under_load(gpu, memory_mib, sum(each["load_percent"] for each in occupants))
        return replace(gpu, **fields) if fields else gpu
