"""`farmd book`: keep a card for yourself at a later time."""

import argparse
from collections.abc import Sequence
from datetime import datetime

from farmd import replies
from farmd.cli.options import GPU_HELP, for_argparse, label, positive_duration
from farmd.cli.output import local_time, print_table, write_json
from farmd.cli.times import parse_when
from farmd.protocol import MAX_BOOKING_S, UsageError
from farmd.sdk.client import Client
from farmd.text import format_duration, split_card_names
from farmd.wrapper.reporter import say


def print_bookings(bookings: Sequence[replies.Booking]) -> None:
    rows = (
        [b.id, str(b.gpu_index), local_time(b.start), local_time(b.end), b.user or b.owner, b.reason]
        for b in bookings
    )
    print_table(("BOOKING", "GPU", "FROM", "UNTIL", "FOR", "WHY"), rows, ("FOR", "WHY"))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="farmd book",
        description="Keep a card for your own tasks at a later time. With no GPU, list the bookings.",
        epilog='example: farmd book 2 --from "tomorrow 14:00" --for 3h --reason "client demo"',
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("gpu", metavar="GPU", nargs="?", help=GPU_HELP)
    action.add_argument("--list", action="store_true", help="list the bookings")
    action.add_argument("--cancel", metavar="BOOKING", help="cancel one, by its id or the start of it")
    when = 'like "tomorrow 14:00" or "fri 9am"; default: now'
    parser.add_argument("--from", dest="start", metavar="WHEN", nargs="+", help=when)
    duration = for_argparse(positive_duration)
    parser.add_argument("--for", dest="for_s", metavar="DURATION", type=duration, help="like 3h")
    parser.add_argument("--reason", metavar="TEXT", type=for_argparse(label), help="shown to all")
    parser.add_argument("--json", action="store_true", help="as the routes give it")
    options = parser.parse_args(argv)
    if options.gpu is None and (options.start or options.for_s or options.reason):
        parser.error("name the GPU to book first")
    if options.gpu is not None and options.for_s is None:
        parser.error("say for how long, as in --for 3h")
    if options.gpu is not None and options.for_s > MAX_BOOKING_S:
        parser.error(f"a booking lasts {format_duration(MAX_BOOKING_S)} at most; make several")
    return options


def _cancel(client: Client, typed: str) -> None:
    prefix = typed.strip().lower()
    found = [booking for booking in client.bookings() if prefix and booking.id.startswith(prefix)]
    if len(found) != 1:
        fits = "several bookings" if found else "no booking"
        raise UsageError(f"{typed!r} fits {fits}; `farmd book` lists them")
    client.unbook(found[0].id)
    print(f"booking {found[0].id} of GPU {found[0].gpu_index} is cancelled")


def main(argv: list[str]) -> int:
    options = _parse(argv)
    start = parse_when(" ".join(options.start or ["now"]), datetime.now())
    with Client() as client:
        if options.cancel is not None:
            _cancel(client, options.cancel)
            return 0
        if options.gpu is None:
            bookings = client.bookings()
        else:
            gpu = ",".join(split_card_names(options.gpu))
            bookings = [client.book(gpu, start=start, for_s=options.for_s, reason=options.reason)]
            if options.for_s < 60:
                say(f"this booking lasts only {format_duration(options.for_s)}; write hours like 3h")
    if options.json:
        write_json(bookings if options.gpu is None else bookings[0])
    elif bookings:
        print_bookings(bookings)
    else:
        print("no card is booked")
    return 0
