"""Rewrites `docker run` and `podman run`. A container inherits no variables, and outlives its client."""

import sys
from functools import cache

from farmd.assets import package_path
from farmd.profiles.chain import Link, Option
from farmd.protocol import UsageError


def run_options(
    link: Link, argv: list[str], args: list[str], env: dict[str, str], fenced: bool
) -> tuple[list[str], list[str]]:
    """The options of `run`, with the leased cards in place of any others; and the clean-up command."""
    _refuse_escapes(link.options, fenced or env.get("CUDA_VISIBLE_DEVICES") != env["FARMD_GPU_UUIDS"])
    kept = [word for option in link.options if not _chooses_cards(option, env) for word in option.words]
    label = _label(argv, env)
    ours = [*_with_capabilities(args, link.options), "--label", label, *env_flags(env)]
    # With its launchers, since `sudo docker` and `env DOCKER_HOST=… docker` reach another engine.
    return ours + kept, [sys.executable, "-I", "-c", _stopper(), label, *argv[: link.subcommand_at]]


@cache
def _stopper() -> str:
    """The program's text, read before the wait. An upgrade may replace its file before the task ends."""
    with open(package_path("profiles", "stop_container.py"), encoding="utf-8") as file:
        return file.read()


def env_flags(env: dict[str, str]) -> list[str]:
    return [word for name, value in env.items() for word in ("--env", f"{name}={value}")]


def _label(words: list[str], env: dict[str, str]) -> str:
    """Marks this task's container. Nested runs share a lease's id, so the label also has a checksum."""
    from zlib import crc32

    task = crc32(ascii((words, env["FARMD_GPU_UUIDS"])).encode())
    return f"farmd.task={env['FARMD_LEASE_ID']}-{task:08x}"


def _chooses_cards(option: Option, env: dict[str, str]) -> bool:
    if option.flag in ("-e", "--env"):
        return option.value.partition("=")[0] in env
    if option.flag == "--device":
        host_file = option.value.partition(":")[0]
        return host_file.startswith("nvidia.com/gpu=") or host_file.removeprefix("/dev/nvidia").isdigit()
    return option.flag == "--gpus"


def _refuse_escapes(options: list[Option], needs_isolation: bool) -> None:
    for option in options:
        # After a switch that the profile lacks, the choice of cards would be taken for a value, and stay.
        may_be_switch = option.flag.startswith("--") and len(option.words) == 2
        if may_be_switch and option.value.partition("=")[0] in ("--gpus", "--device"):
            raise UsageError(
                f"farmd does not know whether {option.flag} takes a value; write it as {option.flag}=true"
            )
    switched_on = {option.flag for option in options if option.value.lower() not in ("false", "f", "0")}
    if switched_on & {"-d", "--detach"}:
        raise UsageError("a container ends with its lease, so it cannot be detached; leave out -d (--detach)")
    if needs_isolation and "--privileged" in switched_on:
        raise UsageError(
            "a --privileged container sees every card, which defeats a fence or an index mask; "
            "leave out --privileged, or use --mask uuid and no fence"
        )


def _with_capabilities(args: list[str], options: list[Option]) -> list[str]:
    """`--gpus all,capabilities=video` also chooses the driver's libraries, and the job needs those."""
    asked = [option.value for option in options if option.flag == "--gpus"]
    if not asked or "capabilities=" not in asked[-1] or "--gpus" not in args[:-1]:
        return args
    import csv

    fields = next(csv.reader(asked[-1].splitlines()), [])
    kept = "".join(f',"{field}"' for field in fields if field.startswith("capabilities="))
    at = args.index("--gpus") + 1
    return [*args[:at], args[at] + kept, *args[at + 1 :]]
