"""Which cards will render, and whether the artist's own Redshift is in their way."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import accumulate
from math import inf
from xml.etree import ElementTree

from farmd.core.fitting import UNKNOWN_POWER_W
from farmd.daemon.settings import Settings
from farmd.renderers.redshift.preferences import own_files
from farmd.replies import GpuReply
from farmd.text import name_gpus

# Programs in which an artist runs Redshift. It takes memory on every ticked card while they are open.
_HOSTS = re.compile(r"(?i)cinema ?4d|redshift|maya|houdini|hindie|3dsmax|katana")
_SELECTED = ("SelectedComputeDevices", "SelectedCudaDevices")
_MAX_BYTES = 1 << 20
_UNTICK = "In Cinema 4D, open Edit > Preferences > Renderer > Redshift, and under Compute Devices untick"


def will_render(gpu: GpuReply) -> bool:
    """At any hour, once whatever uses it now has ended."""
    is_leaving = gpu.quarantine or (gpu.pin and gpu.pin.mode == "exclude")
    is_borrowed = gpu.display and not gpu.pin and (gpu.lending_changes_at or not gpu.lent)
    return gpu.state in ("free", "leased", "draining", "busy") and not (is_leaving or is_borrowed)


def most_at_once(gpus: Sequence[GpuReply], settings: Settings) -> int:
    """How many of these cards the admin's limits let one user's tasks hold together."""
    totals_w = accumulate(sorted(gpu.power_limit_w or UNKNOWN_POWER_W for gpu in gpus))
    powered = sum(total_w <= (settings.power_budget_w or inf) for total_w in totals_w)
    return min(powered, settings.limits.cards_per_user or powered)


def _ticked_devices() -> list[tuple[int, str]]:
    """Redshift's own numbers and names, from a setting like `0:NVIDIA RTX A5000,1:NVIDIA RTX A5000,`."""
    # Cinema 4D 2026 may keep the file in its own folder, so the newest version's goes first.
    app_data = glob.escape(os.environ.get("APPDATA", ""))
    pattern = os.path.join(app_data, "Maxon", "*", "Redshift", "preferences.xml")
    newer = sorted(glob.glob(pattern), reverse=True) if "APPDATA" in os.environ else []
    for path in (*newer, *own_files(os.environ)):
        try:
            with open(os.path.expanduser(path), "rb") as file:
                settings = ElementTree.fromstring(file.read(_MAX_BYTES))
        except (OSError, ElementTree.ParseError, ValueError, LookupError):
            continue
        chosen = "".join(each.get("value", "") for each in settings.iter() if each.get("name") in _SELECTED)
        return [(int(number), name.strip()) for number, name in re.findall(r"(\d{1,3}):([^,]+)", chosen)]
    return []


def _is_ticked(gpu: GpuReply, gpus: Sequence[GpuReply], ticked: list[tuple[int, str]]) -> bool:
    """Redshift numbers the fastest model first, so only the order within one model is sure to be ours."""
    twins = [each for each in gpus if each.name == gpu.name]
    numbers = [number for number, name in ticked if name == gpu.name]
    if len(twins) == len(gpus):
        return gpu.index in numbers
    return len(numbers) > sum(1 for twin in twins if twin.display)


def _hosts_on(gpu: GpuReply) -> list[str]:
    outsiders = (each.name or "" for each in gpu.processes or () if not each.lease_id)
    return [name for name in outsiders if _HOSTS.search(name)]


def redshift_advice(gpus: Sequence[GpuReply]) -> list[str]:
    farms, ticked = [gpu for gpu in gpus if will_render(gpu) and not gpu.display], _ticked_devices()
    occupied = [gpu for gpu in farms if _hosts_on(gpu)]
    chosen = [gpu for gpu in farms if gpu in occupied or _is_ticked(gpu, gpus, ticked)]
    if occupied:
        programs = " and ".join(sorted({name for gpu in occupied for name in _hosts_on(gpu)}))
        finding = f"{programs} is using {_named(occupied)}, most likely for your own Redshift."
    elif chosen:
        finding = f"Your own Redshift is set to use {_named(chosen)}."
    elif chosen := [gpu for gpu in farms if gpu.state == "busy"]:
        finding = f"Another program is using {_named(chosen)}. It may be your own Redshift."
    else:
        return []
    monitors = [gpu for gpu in gpus if gpu.display]
    return [
        f"{finding} Tasks wait for as long as it holds a card.",
        f"{_UNTICK} {_named(chosen)}."
        + (f" Keep {_named(monitors)}, your monitor's card." if monitors else ""),
        "Then restart Cinema 4D. Other programs have the same list in their Redshift settings.",
    ]


def _named(gpus: Sequence[GpuReply]) -> str:
    return f"{name_gpus([gpu.index for gpu in gpus])} ({', '.join(dict.fromkeys(gpu.name for gpu in gpus))})"
