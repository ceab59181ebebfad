"""`farmd run`, and `farmd shim`, which writes an executable that does `farmd run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from farmd.cli.options import add_run_options, parse_with_command, task_from, whole_number
from farmd.protocol import MAX_GPUS, UsageError
from farmd.text import printable
from farmd.wrapper.reporter import Reporter
from farmd.wrapper.run import describe_run, run_task
from farmd.wrapper.task import prepare_task

_EPILOG = """\
examples:
  farmd run -- blender -b scene.blend -f 12
  farmd run --count 2 --min-vram 24 --wait 30m -- python train.py

exit status:
  the command's own, or 128+N if signal N ended it
  2 bad usage   69 no daemon, no driver, or never possible here   75 try again
  124 time limit or stall   126 cannot be run   127 not found
"""


def _parse(arguments: list[str]) -> tuple[dict[str, Any], Sequence[str]]:
    parser = argparse.ArgumentParser(
        prog="farmd run",
        usage="farmd run [options] -- COMMAND...",
        description="Wait for a free GPU, run a command on it, and end whatever the command leaves behind.",
        epilog=_EPILOG,
        # With no width given, argparse loads shutil and three compressors at every start to find one.
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=78),
        allow_abbrev=False,
    )
    add_run_options(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="print the variables and the command, and run nothing"
    )
    return parse_with_command(parser, arguments)


def _count(option: int | None) -> int | None:
    """One shim serves every job of a plugin, so a job's FARMD_COUNT goes before the shim's own --count."""
    is_shim = sys.argv[0] == "farmd"  # every shim says so, and any other start gives a path
    text = os.environ.get("FARMD_COUNT", "").strip()
    if not text or (option and not is_shim):
        return option
    try:
        return whole_number(0, MAX_GPUS)(text)
    except UsageError as error:
        raise UsageError(f"FARMD_COUNT: {error}") from None


def main(argv: list[str]) -> int:
    chosen, command = _parse(argv)
    task = task_from({**chosen, "count": _count(chosen.get("count"))}, command)
    if chosen.get("dry_run"):
        print("\n".join(map(printable, describe_run(task))))
        return 0
    return run_task(task, Reporter(bool(chosen.get("quiet"))))


_SHIM_EPILOG = r"""example:
  farmd shim "C:\Program Files\Maxon Cinema 4D 2025\Commandline.exe" --ram 24
  makes Commandline-farmd.exe, which does: farmd run --ram 24 -- Commandline.exe ARGUMENTS...
"""


def shim(argv: list[str]) -> int:
    from farmd.wrapper.shim import choose_output, find_real, write_shim  # too slow for every `run`

    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    own.add_argument(
        "--output",
        metavar="PATH",
        help="the shim's file or folder (default: NAME-farmd beside the real file)",
    )
    parser = argparse.ArgumentParser(
        prog="farmd shim",
        usage="farmd shim REAL_EXECUTABLE [--output PATH] [options of run]",
        description="Make an executable that stands in for a renderer and runs it on a leased GPU.\n"
        "It takes no arguments of its own, so it fits a manager's setting that holds only a path.",
        epilog=_SHIM_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[own],
        allow_abbrev=False,
    )
    parser.add_argument("real", metavar="REAL_EXECUTABLE", help="the renderer, which is left as it is")
    add_run_options(parser)
    options = parser.parse_args(argv)
    run_options = [word for word in own.parse_known_args(argv)[1] if word != "--"]
    run_options.remove(options.real)
    if parser.parse_args([options.real, *run_options], argparse.Namespace(output=options.output)) != options:
        parser.error("name the real executable first")
    real = find_real(options.real)
    prepare_task(task_from(vars(options), [real]))  # a mistake shows now, not on the farm at night
    output = choose_output(real, options.output)
    write_shim(real, output, run_options)
    print(printable(output))
    return 0
