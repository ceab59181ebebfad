"""What is worth saying about a machine's hardware, and about the mask that the environment sets."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from farmd.core.fitting import power_w
from farmd.core.hardware import Gpu, Link, Snapshot, answers_to
from farmd.core.placement import is_good
from farmd.core.warnings import ROOMY_SHM_MIB
from farmd.daemon.settings import Settings
from farmd.doctor.report import Finding, note, warning
from farmd.protocol import UnavailableError
from farmd.text import format_memory, name_gpus
from farmd.wrapper.visible import inherited_grant

# Renderers stage a scene in RAM. Cinema 4D is known to crash with less than twice the card's memory.
_RAM_PER_CARD_MEMORY = 2
_NAMED_PAIRS = 8


class Machine(NamedTuple):
    snapshot: Snapshot
    pool: Sequence[Gpu]  # the cards that can be leased, now or once they are free
    cuda_indexes: Mapping[str, int]
    settings: Settings


def _cuda_order(machine: Machine) -> Iterator[Finding]:
    seen = [gpu for gpu in machine.snapshot.gpus if gpu.uuid in machine.cuda_indexes]
    moved = [gpu for gpu in seen if machine.cuda_indexes[gpu.uuid] != gpu.index]
    if moved:
        changes = ", ".join(f"GPU {gpu.index} is its {machine.cuda_indexes[gpu.uuid]}" for gpu in moved)
        yield warning(
            "cuda_order",
            f"by default CUDA numbers the cards unlike nvidia-smi: {changes}",
            "start programs with `farmd run`, which names cards by UUID; "
            "elsewhere set CUDA_DEVICE_ORDER=PCI_BUS_ID",
        )


def _minor_order(machine: Machine) -> Iterator[Finding]:
    gpus = [gpu for gpu in machine.snapshot.gpus if gpu.minor is not None]
    minors = [gpu.minor or 0 for gpu in gpus]
    if minors != sorted(minors):  # a gap alone, as in a container, misleads nobody
        changes = ", ".join(f"GPU {g.index} is /dev/nvidia{g.minor}" for g in gpus if g.minor != g.index)
        yield warning(
            "minor_order",
            f"the device files are not in nvidia-smi's order: {changes}",
            "give containers their cards by UUID; where a file must be named, as in gres.conf, go by Minor",
        )


def _mixed_models(machine: Machine) -> Iterator[Finding]:
    models = dict.fromkeys(gpu.name for gpu in machine.pool)
    if len(models) > 1:
        groups = (f"{m} ({name_gpus([g.index for g in machine.pool if g.name == m])})" for m in models)
        yield warning(
            "mixed_models",
            f"the cards are of several models: {', '.join(groups)}",
            "choose with --model or --min-vram; a lease of several cards takes one model "
            "unless you pass --mixed-models",
        )


def _links(machine: Machine) -> dict[str, Link | None]:
    links = machine.snapshot.links
    pairs = combinations(machine.pool, 2)
    return {f"{a.index}+{b.index}": links.get(frozenset((a.uuid, b.uuid))) for a, b in pairs}


def _some(pairs: list[str]) -> str:
    more = f" and {len(pairs) - _NAMED_PAIRS} more" if len(pairs) > _NAMED_PAIRS else ""
    return ", ".join(pairs[:_NAMED_PAIRS]) + more


def _topology(machine: Machine) -> Iterator[Finding]:
    links = _links(machine)
    good = [pair for pair, link in links.items() if is_good(link)]
    bad = [pair for pair, link in links.items() if link and link.peer_to_peer is False and pair not in good]
    if bad:
        best = f"`farmd run --count 2` prefers the pairs that have it ({_some(good)}); " if good else ""
        yield warning(
            "no_peer_to_peer",
            f"these pairs have no peer-to-peer, so their traffic goes through RAM: {_some(bad)}",
            f"{best}one-card tasks are unaffected; if NCCL hangs, set NCCL_P2P_DISABLE=1",
        )
    if links and not any(links.values()):
        yield note("no_topology", "the driver gives no topology, so cards are chosen without regard to links")


def _shared_memory(machine: Machine) -> Iterator[Finding]:
    shm_mib = machine.snapshot.shm_total_mib
    if shm_mib is not None and shm_mib < ROOMY_SHM_MIB and not all(map(is_good, _links(machine).values())):
        yield warning(
            "small_shm",
            f"/dev/shm holds only {format_memory(shm_mib)}, and NCCL needs it between cards without "
            "peer-to-peer; it then hangs or dies with a bus error",
            "give the container --shm-size=1g or --ipc=host; on a host, `mount -o remount,size=1g /dev/shm`",
        )


def _power(machine: Machine) -> Iterator[Finding]:
    budget_w, total_w = machine.settings.power_budget_w, sum(map(power_w, machine.pool))
    if budget_w is None or total_w <= budget_w:
        return
    never = [gpu.index for gpu in machine.pool if power_w(gpu) > budget_w]
    effect = f"{name_gpus(never)} can never be leased" if never else "they are never all leased at once"
    yield warning(
        "power_budget",
        f"the cards' power limits add up to {total_w:g} W, over the budget of {budget_w:g} W, so {effect}",
        "lower the limits with `nvidia-smi -i GPU -pl WATTS`, or raise power_budget_w if the supply allows",
    )


def _ram(machine: Machine) -> Iterator[Finding]:
    ram_mib = machine.snapshot.ram_total_mib
    cards_mib = sum(gpu.memory_total_mib or 0 for gpu in machine.pool)
    if ram_mib is None or ram_mib >= _RAM_PER_CARD_MEMORY * cards_mib or machine.settings.default_ram_gib:
        return
    yield warning(
        "little_ram",
        f"{format_memory(ram_mib)} of RAM is less than twice the {format_memory(cards_mib)} on the cards "
        "in the pool, so large scenes on every card can exhaust it",
        "say what a task needs, with --ram GIB or default_ram_gib in config.toml, and it waits for RAM; "
        "or add RAM",
    )


def _empty_pool(machine: Machine) -> Iterator[Finding]:
    if not machine.pool:
        yield warning(
            "empty_pool",
            "no card is on offer",
            "`farmd status` says why; `farmd include GPU` lends one that drives a monitor",
        )


_CHECKS = (_empty_pool, _cuda_order, _minor_order, _mixed_models, _topology, _shared_memory, _power, _ram)


def check_machine(machine: Machine) -> list[Finding]:
    return [finding for check in _CHECKS for finding in check(machine)]


_MASK = "CUDA_VISIBLE_DEVICES"
_REPORTED = (_MASK, "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "CUE_GPU_CORES", "CUE_GPUS")
_ALLOCATORS = ("SLURM_JOB_ID", "CUE_JOB_ID", "CUE_GPU_CORES", "FARMD_LEASE_ID")
_LONGEST_VALUE = 3000
_MASK_FIX = (
    "unset it, and take it out of the shell's profile, the system's variables or the job's environment"
)


class Allowed(NamedTuple):
    uuids: list[str] | None  # None: every card
    findings: list[Finding]


def mask_variables(env: Mapping[str, str]) -> dict[str, str]:
    values = {name: env[name][:_LONGEST_VALUE] for name in _REPORTED if name in env}
    return {name: value.encode(errors="replace").decode() for name, value in values.items()}


def allowed_cards(env: Mapping[str, str], machine: Snapshot, opencue: Literal["cards", "count"]) -> Allowed:
    try:
        inherited = inherited_grant(env, opencue, lambda: bool(machine.simulated))
    except UnavailableError as error:
        return Allowed([], [warning("stale_mask", str(error), _MASK_FIX)])
    if inherited is None or inherited.gpus is None:
        return Allowed(None, [])
    names = inherited.gpus
    gpus = [gpu for gpu in machine.gpus if any(answers_to(gpu, name) for name in names)]
    setting = f"{inherited.source}={mask_variables(env)[inherited.source]}"
    problem = f"{setting} limits `farmd run` here to {name_gpus([gpu.index for gpu in gpus])}"
    if not all(any(answers_to(gpu, name) for gpu in gpus) for name in names):
        finding = warning("stale_mask", f"{problem}, and names a card that is not here", _MASK_FIX)
    elif any(name in env for name in _ALLOCATORS):
        finding = note("inherited_grant", problem)
    else:
        finding = warning("stale_mask", f"{problem}, and no scheduler seems to have set it", _MASK_FIX)
    return Allowed([gpu.uuid for gpu in gpus], [finding])
