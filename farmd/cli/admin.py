"""The commands that change the pool, such as `exclude`, `reclaim` and `revoke`, and `farmd stop`."""

import argparse

from farmd import replies
from farmd.cli.options import GPU_HELP, for_argparse, label, positive_duration
from farmd.cli.status import explained
from farmd.connect.address import daemon_address
from farmd.connect.transport import answers
from farmd.core.hardware import Gpu, find_gpu
from farmd.protocol import UnavailableError, UsageError
from farmd.sdk.client import Client
from farmd.text import printable, split_card_names
from farmd.waiting import wait_until
from farmd.wrapper.reporter import say

_STOP_LIMIT_S = 10


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    description += " Needs the admin token."
    parser = argparse.ArgumentParser(prog=f"farmd {command}", description=description)
    parser.add_argument("gpu", metavar="GPU", help=GPU_HELP)
    return parser


def _add_duration(parser: argparse.ArgumentParser, default: str) -> None:
    duration, summary = for_argparse(positive_duration), f"like 2h; default: {default}"
    parser.add_argument("--for", dest="for_s", metavar="DURATION", type=duration, help=summary)


def _uuid(client: Client, name: str) -> str:
    gpus = [Gpu(gpu.uuid, gpu.index, gpu.name, gpu.bus_id) for gpu in client.gpus()]
    try:
        return find_gpu(gpus, ",".join(split_card_names(name))).uuid
    except LookupError as error:
        raise UsageError(str(error)) from None


def _show_cards(client: Client, *uuids: str) -> int:
    gpus = {gpu.uuid: gpu for gpu in client.gpus()}
    for uuid in uuids:
        if gpu := gpus.get(uuid):
            line = f"GPU {gpu.index}{' (simulated)' * gpu.simulated} is {gpu.state}: {explained(gpu)}"
        else:
            line = f"the driver no longer lists {uuid}, so it is forgotten until it is seen again"
        print(printable(line))
    return 0


def exclude(argv: list[str]) -> int:
    parser = _parser("exclude", "Keep a card out of the pool. A task that is running on it finishes first.")
    parser.add_argument("--reason", metavar="TEXT", type=for_argparse(label), help="shown to all")
    _add_duration(parser, "until `farmd unpin`")
    options = parser.parse_args(argv)
    with Client() as client:
        pinned = client.pin(_uuid(client, options.gpu), "exclude", reason=options.reason, for_s=options.for_s)
        return _show_cards(client, pinned.uuid)


def include(argv: list[str]) -> int:
    parser = _parser("include", "Put a card into the pool, even if it drives a monitor.")
    _add_duration(parser, "until `farmd unpin`")
    options = parser.parse_args(argv)
    with Client() as client:
        pinned = client.pin(_uuid(client, options.gpu), "include", for_s=options.for_s)
        return _show_cards(client, pinned.uuid)


def unpin(argv: list[str]) -> int:
    name = _parser("unpin", "Undo `farmd exclude` or `farmd include`.").parse_args(argv).gpu
    with Client() as client:
        client.unpin(uuid := _uuid(client, name))
        return _show_cards(client, uuid)


def clear(argv: list[str]) -> int:
    name = _parser("clear", "Lift a card's quarantine, once it is repaired or removed.").parse_args(argv).gpu
    with Client() as client:
        client.clear_quarantine(uuid := _uuid(client, name))
        return _show_cards(client, uuid)


def reclaim(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="farmd reclaim",
        description="Give me my GPU: take the lent display card back once its frame is done. Needs no token.",
    )
    parser.add_argument("gpu", metavar="GPU", nargs="?", help=f"{GPU_HELP}; default: every display card")
    when = parser.add_mutually_exclusive_group()
    when.add_argument("--now", action="store_true", help="cut the frame short; it exits with 75, try again")
    when.add_argument("--undo", action="store_true", help="lend the card again")
    _add_duration(parser, "until the lending hours end, or else 10h")
    options = parser.parse_args(argv)
    with Client() as client:
        named = options.gpu and _uuid(client, options.gpu)
        gpus = [gpu for gpu in client.gpus() if gpu.display and named in (None, gpu.uuid)]
        if not gpus:
            cause = f"GPU {options.gpu} has no monitor" if named else "no card has a monitor"
            raise UnavailableError(f"{cause}, so there is nothing to take back")
        for gpu in gpus:
            if options.undo:
                client.lend_again(gpu.uuid)
            else:
                client.reclaim(gpu.uuid, now=options.now, for_s=options.for_s)
        return _show_cards(client, *(gpu.uuid for gpu in gpus))


def _revoke_as_admin(client: Client, lease: replies.LeaseReply, force: bool) -> None:
    try:
        client.revoke(lease.id, force=force)
    except UnavailableError as error:
        whose = f"it is {lease.user}'s" if lease.user else "its user is not known"
        cause = str(error) if force else f"cannot revoke {lease.id}, since {whose}: {error}"
        raise UnavailableError(cause) from None


def revoke(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="farmd revoke",
        description="End a lease: its task is asked to stop, then killed. Only an admin can end another's.",
    )
    parser.add_argument("lease", metavar="LEASE", help="its id, or the start of it, as `farmd status` shows")
    parser.add_argument(
        "--force", action="store_true", help="free its cards now, whatever still runs on them (admin)"
    )
    options = parser.parse_args(argv)
    prefix = options.lease.strip().lower()
    with Client() as client:
        found = [lease for lease in client.leases() if prefix and lease.id.startswith(prefix)]
        if len(found) != 1:
            ids = ", ".join(each.id for each in found)
            problem = f"fits several leases: {ids}" if found else "is no live lease"
            raise UsageError(f"{options.lease!r} {problem}; `farmd status` lists them")
        (lease,) = found
        if options.force or lease.user is None or lease.user != client.whoami().user:
            _revoke_as_admin(client, lease, options.force)
        else:
            client.cancel(lease.id)
        print(f"lease {lease.id} is {'ended' if options.force else 'revoked'}")
        # A paused wrapper keeps its kernel claim even after --force, so show whether the cards are free.
        return _show_cards(client, *(gpu.uuid for gpu in lease.gpus)) if options.force else 0


def reload(argv: list[str]) -> int:
    description = (
        "Apply config.toml to the running daemon. A bad file changes nothing. Needs the admin token."
    )
    argparse.ArgumentParser(prog="farmd reload", description=description).parse_args(argv)
    with Client() as client:
        result = client.reload()
    print(f"the settings are reloaded; changed: {', '.join(result.changed) or 'nothing'}")
    for warning in result.warnings:
        say(warning)
    return 0


def stop(argv: list[str]) -> int:
    description = "Stop the daemon. Renders go on, and waiters keep their places. Needs the admin token."
    argparse.ArgumentParser(prog="farmd stop", description=description).parse_args(argv)
    with Client() as client:
        client.stop_daemon()
    if not wait_until(lambda: not answers(daemon_address()), _STOP_LIMIT_S):
        raise UnavailableError(f"a daemon still answers at {client.url}; is a service manager restarting it?")
    print("the daemon has stopped")
    return 0
