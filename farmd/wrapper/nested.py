"""A run inside a lease uses that lease's cards: asking for more could wait for ever on its own parent."""

from collections.abc import Mapping
from typing import Any

from farmd.connect.address import no_daemon
from farmd.connect.lease import Grant, checked_grant
from farmd.connect.transport import Connection
from farmd.core.fitting import misfit
from farmd.core.hardware import Gpu, answers_to
from farmd.core.model import Need
from farmd.host.system import is_claimed
from farmd.protocol import TryAgainError, UnavailableError, is_lease_id, lease_path
from farmd.wrapper.request import Want


def _from_variables(env: Mapping[str, str], port: int) -> list[dict[str, Any]]:
    """With the daemon away, the outer wrapper's claims show that its lease still stands."""
    uuids, indexes = env.get("FARMD_GPU_UUIDS", "").split(","), env.get("FARMD_GPU_INDEXES", "").split(",")
    if len(uuids) != len(indexes) or not all(i.isdecimal() for i in indexes):
        return []
    pairs = zip(uuids, map(int, indexes), strict=True)
    return [{"uuid": uuid, "index": index, "name": "GPU"} for uuid, index in pairs if is_claimed(port, uuid)]


def suits(gpu: dict[str, Any], want: Want) -> bool:
    total_mib = gpu.get("memory_total_mib")
    card = Gpu(gpu["uuid"], gpu["index"], gpu["name"], gpu.get("bus_id", ""), memory_total_mib=total_mib)
    named = want.gpus is None or any(answers_to(card, name) for name in want.gpus)
    return named and not misfit(Need(model=want.model, min_vram_gib=want.min_vram_gib), card)


def _outer_cards(connection: Connection, env: Mapping[str, str]) -> tuple[list[dict[str, Any]], int] | None:
    lease_id = env["FARMD_LEASE_ID"]
    try:
        status, lease = connection.call("GET", lease_path(lease_id))
        machine = connection.call("GET", "/gpus").body
    except OSError as error:
        if cards := _from_variables(env, connection.address.port):
            return cards, max(card["index"] for card in cards) + 1
        raise no_daemon(connection.address, error) from None
    if status != 200 or lease["state"] == "ended":
        return None
    if lease["state"] != "active":
        raise TryAgainError(f"this runs inside lease {lease_id}, which has ended ({lease['end_reason']})")
    # A run in between may have narrowed the lease to some of its cards.
    given = env.get("FARMD_GPU_UUIDS")
    mine = [gpu for gpu in machine if lease_id in gpu["lease_ids"] and (not given or gpu["uuid"] in given)]
    return mine, len(machine)


def outer_grant(connection: Connection, env: Mapping[str, str], want: Want) -> Grant | None:
    """The enclosing lease, without its token. None if FARMD_LEASE_ID is only left over from an ended one."""
    lease_id = env.get("FARMD_LEASE_ID")
    if not is_lease_id(lease_id) or (outer := _outer_cards(connection, env)) is None:
        return None
    cards = [gpu for gpu in outer[0] if suits(gpu, want)]
    if len(cards) < (want.count or 1):
        raise UnavailableError(
            f"this runs inside lease {lease_id}, and {len(cards)} of its cards suit a request for "
            f"{want.count or 1}; ask for them on the outer `farmd run`"
        )
    simulated = any(gpu.get("simulated") for gpu in cards)
    body = {"id": lease_id, "token": "", "gpus": cards[: want.count], "card_count": outer[1], "warnings": []}
    return checked_grant({**body, "simulated": simulated})
