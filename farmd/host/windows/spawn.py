"""Creating a command's process: its one-string command line, and a start inside its job objects."""

import contextlib
import ctypes
import msvcrt
import os
import re
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p

assert sys.platform == "win32"

from farmd.host.contracts import Launch
from farmd.host.windows import kernel
from farmd.host.windows.job import JobObject
from farmd.host.windows.kernel import Handle, api, checked
from farmd.host.windows.system import BATCH_SUFFIXES

# cmd expands %NAME% even inside quotes, and has no escape for it there. It does not look again at what a
# variable expanded to, so a variable that holds a percent sign carries one through.
PERCENT_VARIABLE = "FARMD_PERCENT"

_MAX_LINE_CHARS = 32_766
_MAX_BATCH_LINE_CHARS = 8_191

_SUSPENDED, _NEW_PROCESS_GROUP, _UNICODE_ENVIRONMENT = 0x4, 0x200, 0x400
_EXTENDED_STARTUP, _NO_WINDOW = 0x8_0000, 0x800_0000
_HANDLE_LIST, _JOB_LIST = 0x2_0002, 0x2_000D
_USE_STANDARD_HANDLES = 0x100
_SAME_ACCESS = 0x2

# STARTUPINFOEXW: its size, its flags, the three standard handles and the attribute list.
_STARTUP_LAYOUT = struct.Struct("I3P7II2HP3PP")
_CREATED_LAYOUT = struct.Struct("2P2I")


def _quoted(argument: str, inner_quote: str) -> str:
    """Backslashes are special only before a quote, and that includes the closing one."""
    doubled = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument)
    return '"' + doubled.replace('"', inner_quote) + '"'


def _within(limit: int, line: str) -> str:
    if len(line) > limit:
        raise ValueError(f"the command line has {len(line)} characters, and Windows allows {limit} here")
    return line


def is_batch_file(path: str) -> bool:
    # Windows drops trailing dots and spaces, and would then hand the file to cmd unprotected.
    return os.path.splitext(path.rstrip(". "))[1].lower() in BATCH_SUFFIXES


def program_line(argv: Sequence[str]) -> str:
    """As the C runtime splits it. Raises ValueError."""
    words = (word if re.fullmatch(r'[^\s"]+', word) else _quoted(word, '\\"') for word in argv)
    return _within(_MAX_LINE_CHARS, " ".join(words))


def batch_line(script: str, arguments: Sequence[str]) -> str:
    """For cmd.exe, with nothing in it that cmd would act on. Raises ValueError."""
    if any(re.search(r"[\r\n]", argument) for argument in arguments):
        raise ValueError("a batch file cannot be given an argument with a line break in it")
    # A doubled quote, unlike an escaped one, leaves cmd still inside the quotes.
    words = (word if re.fullmatch(r"[\w#$*+./:?@\\-]+", word) else _quoted(word, '""') for word in arguments)
    command = " ".join([f'"{script}"', *words]).replace("%", f"%{PERCENT_VARIABLE}%")
    return _within(_MAX_BATCH_LINE_CHARS, f'cmd.exe /d /e:on /v:off /s /c "{command}"')


def _command(launch: Launch) -> tuple[str, str, Mapping[str, str]]:
    """The program, its command line and its environment."""
    if not is_batch_file(launch.executable):
        return launch.executable, program_line(launch.argv), launch.env
    line = batch_line(launch.executable, launch.argv[1:])
    env = {**launch.env, PERCENT_VARIABLE: "%"} if "%" in line else launch.env
    return os.path.join(kernel.windows_folder(), "System32", "cmd.exe"), line, env


def _environment_block(env: Mapping[str, str]) -> bytes:
    """Names ignore case, so the last spelling wins; and Windows wants them sorted."""
    entries = {name.upper(): f"{name}={value}\0" for name, value in env.items()}
    block = "".join(entries[name] for name in sorted(entries)) + "\0\0"
    return block.encode("utf-16-le", "surrogatepass")


def _inheritable(descriptor: int) -> Handle:
    copy, us = c_void_p(), kernel.THIS_PROCESS
    checked(api.DuplicateHandle(us, msvcrt.get_osfhandle(descriptor), us, byref(copy), 0, True, _SAME_ACCESS))
    return Handle(copy.value)


@contextlib.contextmanager
def _attribute_list(handle_lists: Mapping[int, Sequence[Handle]]) -> Iterator[int]:
    size = c_size_t()
    api.InitializeProcThreadAttributeList(None, len(handle_lists), 0, byref(size))
    attributes = ctypes.create_string_buffer(size.value)
    checked(api.InitializeProcThreadAttributeList(attributes, len(handle_lists), 0, byref(size)))
    arrays = {kind: (c_void_p * len(handles))(*handles) for kind, handles in handle_lists.items()}
    try:
        for kind, array in arrays.items():
            checked(api.UpdateProcThreadAttribute(attributes, 0, kind, array, ctypes.sizeof(array), 0, 0))
        yield ctypes.addressof(attributes)
    finally:
        api.DeleteProcThreadAttributeList(attributes)


def _bind(process: Handle, cpus: Sequence[int]) -> None:
    inherited, system = c_size_t(), c_size_t()
    api.GetProcessAffinityMask(process, byref(inherited), byref(system))
    if near := inherited.value & sum(1 << cpu for cpu in set(cpus)):
        api.SetProcessAffinityMask(process, near)


def spawn(launch: Launch, job: JobObject, descriptors: Sequence[int], own_group: bool) -> tuple[Handle, int]:
    """Start the command on these three streams. Returns its handle and pid; raises OSError or ValueError.

    The kernel assigns the jobs as it creates the process, so a wrapper that is killed at any point leaves
    no suspended orphan.
    """
    program, line, env = _command(launch)
    flags = _SUSPENDED | _UNICODE_ENVIRONMENT | _EXTENDED_STARTUP | (_NEW_PROCESS_GROUP if own_group else 0)
    if not api.GetConsoleCP():
        flags |= _NO_WINDOW  # with no console to share, the command would open one on the artist's desktop
    created = ctypes.create_string_buffer(_CREATED_LAYOUT.size)
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(_inheritable(descriptor)) for descriptor in descriptors]
        attributes = stack.enter_context(_attribute_list({_HANDLE_LIST: streams, _JOB_LIST: job.handles}))
        fields = (_STARTUP_LAYOUT.size, *[0] * 10, _USE_STANDARD_HANDLES, 0, 0, 0, *streams, attributes)
        command = (program, ctypes.create_unicode_buffer(line))
        settings = (True, flags, _environment_block(env), launch.cwd, _STARTUP_LAYOUT.pack(*fields))
        checked(api.CreateProcessW(*command, None, None, *settings, created))
    process, first_thread, pid, _ = _CREATED_LAYOUT.unpack(created)
    job.hand_roster_to(process)
    _bind(process, launch.cpus)
    with Handle(first_thread) as thread:
        api.ResumeThread(thread)
    return Handle(process), pid
