"""A machine as `nvidia-smi -q -x` printed it."""

import os
import re
from dataclasses import replace
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers.expat import ErrorString

from farmd.core.hardware import UNIDENTIFIED, Gpu, GpuProcess, ProcessKind, Snapshot
from farmd.gpus.readings import is_server_board, normal_bus_id
from farmd.protocol import MAX_GPUS, UsageError, is_gpu_uuid
from farmd.text import printable, read_saved

MAX_DUMP_MIB = 16

_HOW = "save one with `nvidia-smi -q -x > machine.xml`"
_SWITCH = {"enabled": True, "yes": True, "disabled": False, "no": False}
_KINDS = {"G": ProcessKind.GRAPHICS, "C+G": ProcessKind.BOTH, "M+C+G": ProcessKind.BOTH}
_SERVER_BRAND = re.compile(r"tesla|grid|nvidia( v.*| cloud gaming)?", re.IGNORECASE)
_NAME_WORD = re.compile(r"\d?[A-Z][A-Za-z]*(?:/|$)|\d[\d.]*/")
_LOST = re.compile(r"gpu is lost|gpu requires reset", re.IGNORECASE)


def program_name(command: str) -> str | None:
    """The file name alone: the driver can give a whole command line, and arguments can hold secrets."""
    command = command.strip().lstrip('"').partition(" -")[0]
    windows = re.match(r"(?:[a-z]:|\\|\.\.\.).*?\.exe", command, re.IGNORECASE)
    path, *words = [windows[0]] if windows else command.partition('"')[0].split() or [""]
    # A capitalised name goes on while capitalised words follow: "/opt/Plex Media Server/Plex Transcoder".
    while words and _NAME_WORD.match(words[0]) and path.rpartition("/")[2][:1].isupper():
        path += f" {words.pop(0)}"
    return re.split(r"[/\\]", path)[-1] or None


def _text(parent: Element, path: str) -> str:
    return " ".join(parent.findtext(path, "").split())


def _switch(parent: Element, *paths: str) -> bool | None:
    """The first of these that is on or off. Each schema version has its own names."""
    words = (_text(parent, path).lower() for path in paths)
    return next((_SWITCH[word] for word in words if word in _SWITCH), None)


def _number(parent: Element, unit: str, *paths: str) -> float | None:
    """The first of these that is a number. The driver puts words where it has no reading."""
    for path in paths:
        text = _text(parent, path)
        if found := re.fullmatch(rf"(-?[0-9]{{1,10}}(?:\.[0-9]+)?) ?(?:{unit})?", text):
            return float(found[1])
        if re.match(r"[-+]?\d", text):
            raise UsageError(f"{path} reads {text[:40]!r}, which nvidia-smi does not print; {_HOW}")
    return None


def _whole(parent: Element, unit: str, path: str) -> int | None:
    number = _number(parent, unit, path)
    return None if number is None else round(number)


def _watts(card: Element, *names: str) -> float | None:
    groups = ("gpu_power_readings", "power_readings")
    return _number(card, "W", *(f"{group}/{name}" for group in groups for name in names))


def _processes(card: Element) -> tuple[GpuProcess, ...] | None:
    if _text(card, "processes").lower() not in ("", "none") or card.find("processes") is None:
        return None
    return tuple(
        GpuProcess(
            pid=_whole(entry, "", "pid") or 0,
            kind=_KINDS.get(_text(entry, "type").upper(), ProcessKind.COMPUTE),
            memory_mib=_whole(entry, "MiB", "used_memory"),
            name=program_name(_text(entry, "process_name")),
        )
        for entry in card.iterfind("processes/process_info")
    )


def _is_lost(card: Element) -> bool:
    # Only a card's own readings count: a process may have any name.
    readings = (text for part in card if part.tag != "processes" for text in part.itertext())
    return (
        any(map(_LOST.search, readings))
        or bool(_switch(card, "gpu_reset_status/reset_required"))
        or _text(card, "gpu_recovery_action").lower().endswith(("reset", "reboot"))
    )


def _bus_id(card: Element) -> str:
    bus_id = normal_bus_id(_text(card, "pci/pci_bus_id")) or normal_bus_id(card.get("id", ""))
    if bus_id is None:
        raise UsageError(f"a GPU has no bus id such as 00000000:3B:00.0; {_HOW}")
    return bus_id


def _gpu(card: Element, index: int) -> Gpu:
    lost = _is_lost(card)
    uuid = _text(card, "uuid")
    if not is_gpu_uuid(uuid):
        if not lost:
            raise UsageError(f"GPU {index} has {uuid[:50]!r} for a UUID; give it one such as GPU-{index:08}")
        uuid = f"{UNIDENTIFIED}{index}"
    name = _text(card, "product_name")
    mode = _text(card, "compute_mode").lower().partition("_")[0]
    gpu = Gpu(
        uuid=uuid,
        index=index,
        name=name if name and not _LOST.search(name) else "unknown model",
        bus_id=_bus_id(card),
        minor=_whole(card, "", "minor_number"),
        display_active=_switch(card, "display_active"),
        display_attached=_switch(card, "display_attached", "display_mode"),
        server_board=is_server_board(
            _whole(card, "", "pci/pci_sub_class"), bool(_SERVER_BRAND.fullmatch(_text(card, "product_brand")))
        ),
        wddm=_text(card, "driver_model/current_dm").upper() == "WDDM",
        mig=bool(_switch(card, "mig_mode/current_mig")),
        compute_mode=mode if mode in ("default", "exclusive", "prohibited") else None,
        memory_total_mib=_whole(card, "MiB", "fb_memory_usage/total"),
        memory_reserved_mib=_whole(card, "MiB", "fb_memory_usage/reserved"),
        memory_used_mib=_whole(card, "MiB", "fb_memory_usage/used"),  # printed without the reserve
        load_percent=_whole(card, "%", "utilization/gpu_util"),
        temperature_c=_whole(card, "C", "temperature/gpu_temp"),
        power_w=_watts(card, "power_draw", "average_power_draw", "instant_power_draw"),
        power_limit_w=_watts(card, "enforced_power_limit", "current_power_limit", "power_limit"),
        processes=_processes(card),
    )
    return replace(gpu, lost=True, processes=None) if lost else gpu


def _parse(text: str) -> Element:
    # Leaving out what surrounds the root drops a pasted prompt, and any entity declaration with it.
    before, opening, rest = text.partition("<nvidia_smi_log")
    if not opening:
        raise UsageError(f"this is not nvidia-smi's XML; {_HOW}")
    body, closing, _ = rest.partition("</nvidia_smi_log>")
    try:
        return fromstring(opening + body + closing)
    except ParseError as error:
        line = before.count("\n") + error.position[0]
        cause = ErrorString(error.code) if closing else "the XML is cut short"
        raise UsageError(f"line {line}: {cause}; {_HOW}") from None


def _machine(root: Element, name: str) -> Snapshot:
    cards = root.findall("gpu")
    if not 0 < len(cards) <= MAX_GPUS:
        raise UsageError(f"it describes {len(cards)} GPUs, and a simulated machine has 1 to {MAX_GPUS}")
    gpus = tuple(_gpu(card, index) for index, card in enumerate(sorted(cards, key=_bus_id)))
    first_with: dict[str, int] = {}
    for gpu in gpus:
        if (first := first_with.setdefault(gpu.uuid.lower(), gpu.index)) != gpu.index:
            raise UsageError(f"GPUs {first} and {gpu.index} are both {gpu.uuid}; give each its own UUID")
    return Snapshot(gpus, driver_version=_text(root, "driver_version") or None, simulated=name)


def load_dump(path: str) -> Snapshot:
    """Raises a UsageError that names the file and the cause."""
    try:
        return _machine(_parse(read_saved(path, MAX_DUMP_MIB)), os.path.basename(path))
    except (OSError, UsageError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"cannot simulate {printable(path)}: {cause}") from None
