"""`farmd demo`: three tasks on a workstation with two cards to give. It prints what the daemon reports."""

import argparse
import math
import os
import threading
import webbrowser
from collections.abc import Callable

from farmd.cli.options import for_argparse, positive_duration
from farmd.core.model import CardState, LeaseState
from farmd.core.usage import ReceiptVerdict
from farmd.demo import studio
from farmd.demo.stage import Process, Stage, StoppedError, open_stage
from farmd.gpus.simulation import bundled_names, load_machine
from farmd.replies import LeaseReply
from farmd.text import format_duration, format_memory, name_gpus

# Each task's label, and the memory that its stand-in renderer takes.
_TASKS = {"task A": 9200, "task B": 14_300, "task C": 11_800}
_RENDER_S = 1.5
_MACHINE = "workstation"


def _say(text: str) -> None:
    print(text, flush=True)


def _cards(lease: LeaseReply) -> str:
    return name_gpus([gpu.index for gpu in lease.gpus])


def _is_rendering(lease: LeaseReply) -> bool:
    return lease.receipt is not None and lease.receipt.verdict is ReceiptVerdict.CONFIRMED


def _receipt(lease: LeaseReply) -> str:
    if (receipt := lease.receipt) is None:
        return "never had a card"
    peak = "unknown" if receipt.peak_memory_mib is None else format_memory(receipt.peak_memory_mib)
    return (
        f"{_cards(lease)} ({receipt.verdict}), waited {format_duration(receipt.waited_s)}, "
        f"ran {format_duration(receipt.duration_s)}, peak memory {peak}, exit status {lease.exit_status}"
    )


class Story:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._tasks: dict[str | None, Process] = {}

    def _expect(self, happened: bool, otherwise: str) -> None:
        if not happened:
            raise self._stage.failure(otherwise)

    def _until(self, holds: Callable[[list[LeaseReply]], bool], what: str) -> list[LeaseReply]:
        def look() -> list[LeaseReply] | None:
            for label, task in self._tasks.items():
                self._expect(not task.poll(), f"{label} ended with status {task.returncode}")
            return leases if holds(leases := self._stage.client.leases()) else None

        return self._stage.until(look, what)

    def _cue(self, lease: LeaseReply) -> None:
        """The renderers wait for this, so that a slow machine tells the same story."""
        stdin = self._tasks[lease.label].stdin
        assert stdin is not None
        stdin.close()

    def _show_cards(self) -> set[int]:
        gpus = self._stage.client.gpus()
        _say("A SIMULATED workstation. The daemon and the tasks are real; the cards are not.\n")
        for gpu in gpus:
            _say(f"  GPU {gpu.index}  {gpu.name}  {gpu.state}: {gpu.reason}")
        return {gpu.index for gpu in gpus if gpu.state is CardState.FREE}

    def _start_all(self) -> list[LeaseReply]:
        _say("\nThree tasks start at once, each as `farmd run -- RENDERER`, with no configuration.\n")
        for label, memory_mib in _TASKS.items():
            scene = ["--on-cue", f"--seconds={_RENDER_S}", f"--memory-mib={memory_mib}"]
            self._tasks[label] = self._stage.run([f"--label={label}"], scene, {})
        leases = self._until(
            lambda leases: len(leases) == len(_TASKS) and sum(map(_is_rendering, leases)) >= 2,
            "two tasks to render",
        )
        for lease in leases:
            doing = f"renders on {_cards(lease)}" if lease.gpus else f"is {lease.reason}"
            _say(f"  {lease.label} {doing}")
        return leases

    def _hand_over(self, first: LeaseReply, waiter: LeaseReply) -> None:
        self._cue(first)
        leases = self._until(
            lambda leases: any(lease.id == waiter.id and _is_rendering(lease) for lease in leases),
            f"{waiter.label} to get a card",
        )
        successor = next(lease for lease in leases if lease.id == waiter.id)
        self._expect(first.id not in {lease.id for lease in leases}, "two tasks held one card")
        _say(f"\n  {first.label} has finished and freed {_cards(first)}")
        _say(f"  {successor.label} renders on {_cards(successor)}")
        self._expect(successor.gpus == first.gpus, "the waiting task did not take the card that was freed")

    def _show_receipts(self) -> None:
        tasks = self._tasks.values()
        self._stage.until(lambda: all(task.poll() is not None for task in tasks), "the tasks to end")
        ended = self._stage.until(
            lambda: leases if len(leases := list(self._stage.client.history())) == len(_TASKS) else None,
            "the receipts",
        )
        _say("\nReceipts, from what the daemon saw on the cards:\n")
        for lease in reversed(ended):
            _say(f"  {lease.label}: {_receipt(lease)}")
        self._expect(not any(task.returncode for task in tasks), "a task did not exit with status 0")
        self._expect(all(map(_is_rendering, ended)), "a task did not keep to its card")

    def tell(self) -> None:
        """Raises UnavailableError if things went otherwise."""
        free = self._show_cards()
        first, second, waiter = self._start_all()
        self._expect(waiter.state is LeaseState.WAITING, "the third task did not wait")
        used = {gpu.index for gpu in (*first.gpus, *second.gpus)}
        self._expect(used == free, "the two tasks did not get a free card each")
        self._hand_over(first, waiter)
        self._cue(second)
        self._cue(waiter)
        self._show_receipts()
        _say("\nNo task shared a card or was given the monitor's. Next: `farmd demo --dashboard`")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="farmd demo",
        description="Watch three tasks share a simulated workstation. It needs no GPU, and leaves nothing.",
    )
    parser.add_argument(
        "--dashboard", action="store_true", help="keep the machine busy and open its dashboard"
    )
    more = parser.add_argument_group("with --dashboard")
    more.add_argument(
        "--simulate",
        metavar="MACHINE",
        help=f"{', '.join(bundled_names())}, or a file of `nvidia-smi -q -x` output (default: {_MACHINE})",
    )
    duration, ending = for_argparse(positive_duration), "end after this long (default: at Ctrl+C)"
    more.add_argument("--for", dest="for_s", metavar="DURATION", type=duration, help=ending)
    more.add_argument("--no-browser", action="store_true", help="only print the address")
    options = parser.parse_args(argv)
    if not options.dashboard and (options.simulate or options.for_s or options.no_browser):
        parser.error("--simulate, --for and --no-browser need --dashboard")
    return options


def _keep_busy(machine: str, seconds: float, opens_browser: bool) -> None:
    load_machine(machine)  # refuses a bad name or file before anything is started
    source = machine if machine in bundled_names() else os.path.abspath(machine)
    with open_stage(source, studio.settings(), "farmd.demo.daemon") as stage:
        print("A SIMULATED machine, kept busy by a made-up studio. Ctrl+C ends it.")
        print("This address signs in once, within two minutes; after that it only shows:\n")
        print(f"  {stage.signed_in_url()}\n", flush=True)
        if opens_browser:  # some browsers keep their caller waiting until they close
            threading.Thread(target=webbrowser.open, args=[stage.signed_in_url()], daemon=True).start()
        studio.Studio(stage).work(seconds)


def main(argv: list[str]) -> int:
    options = _parse(argv)
    try:
        if options.dashboard:
            _keep_busy(options.simulate or _MACHINE, options.for_s or math.inf, not options.no_browser)
        else:
            with open_stage(_MACHINE) as stage:
                Story(stage).tell()
    except StoppedError as stop:
        return stop.exit_status
    return 0
