"""Putting farmd on a Windows machine: the service, which runs `service_host`, and shims as .exe files."""

import contextlib
import ctypes
import io
import os
import sys
import sysconfig
import zipfile
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import win32service

assert sys.platform == "win32"

from farmd.host.steps import Step, example_settings
from farmd.host.system import SERVICE_NAME, service_is_installed
from farmd.host.windows.access import as_os_error
from farmd.host.windows.processes import start_time
from farmd.host.windows.spawn import program_line
from farmd.host.windows.system import machine_home, prepare_home
from farmd.protocol import UnavailableError, UsageError
from farmd.waiting import wait_until

LOG_NAME = "service.log"

_DISPLAY_NAME = "farmd GPU leases"
_DESCRIPTION = "Leases this machine's GPUs to render tasks."
_RESTART_DELAY_MS = 2_000
_STOP_LIMIT_S = 60
_SHOW_WINDOW, _LAST_SHELL_ERROR = 1, 32

SUFFIX = ".exe"

_LAUNCHERS = {"win32": "t32.exe", "win-amd64": "t64.exe", "win-arm64": "t64-arm.exe"}


def require_administrator() -> None:
    if not ctypes.windll.shell32.IsUserAnAdmin():
        raise UsageError('changing the service needs a terminal opened with "Run as administrator"')


def reopen_as_administrator(arguments: Sequence[str]) -> bool:
    """Asks Windows to run this farmd command in a new window. False if that is needless or refused."""
    shell = ctypes.windll.shell32
    if shell.IsUserAnAdmin():
        return False
    line = program_line(["-I", "-m", "farmd", *arguments])
    result: int = shell.ShellExecuteW(None, "runas", sys.executable, line, None, _SHOW_WINDOW)
    return result > _LAST_SHELL_ERROR


def log_hint() -> str:
    return os.path.join(machine_home(), LOG_NAME)


@contextlib.contextmanager
def _closing(handle: Any) -> Iterator[Any]:
    try:
        yield handle
    finally:
        win32service.CloseServiceHandle(handle)


@contextlib.contextmanager
def _manager() -> Iterator[Any]:
    rights = win32service.SC_MANAGER_ALL_ACCESS
    with as_os_error(SERVICE_NAME), _closing(win32service.OpenSCManager(None, None, rights)) as manager:
        yield manager


@contextlib.contextmanager
def _service() -> Iterator[Any]:
    rights = win32service.SERVICE_ALL_ACCESS
    with _manager() as manager, _closing(win32service.OpenService(manager, SERVICE_NAME, rights)) as service:
        yield service


def has_stopped() -> bool:
    """Whether it has given up, as it does after a mistake in the settings."""
    with _service() as service:
        return bool(win32service.QueryServiceStatus(service)[1] == win32service.SERVICE_STOPPED)


def _check_location() -> None:
    # The system account could start it, but only until that user's profile is moved, encrypted or removed;
    # and anything that the user runs could rewrite what the system account then executes.
    profile = os.environ.get("USERPROFILE")
    for path in (sys.executable, sys.base_prefix, __file__):
        if profile and Path(path).is_relative_to(profile):
            raise UsageError(
                f"the service runs as the system, so it must not depend on {path} in a user's profile; "
                r"install Python for all users, and farmd in a virtual environment in C:\Program Files\farmd"
            )


def _register(command: str) -> None:
    """As LocalSystem: a lesser account could not tell when another user's process has ended."""
    kind = (
        win32service.SERVICE_WIN32_OWN_PROCESS,
        win32service.SERVICE_AUTO_START,
        win32service.SERVICE_ERROR_NORMAL,
    )
    if service_is_installed():
        with _service() as service:
            unchanged: Any = None
            win32service.ChangeServiceConfig(
                service, *kind, command, unchanged, False, unchanged, unchanged, unchanged, _DISPLAY_NAME
            )
    else:
        with _manager() as manager:
            identity = (manager, SERVICE_NAME, _DISPLAY_NAME, win32service.SERVICE_ALL_ACCESS)
            created = win32service.CreateService(*identity, *kind, command, None, False, None, None, None)
            win32service.CloseServiceHandle(created)
    # These apply when the host process dies, not when it reports that it has stopped.
    restarts = [(win32service.SC_ACTION_RESTART, _RESTART_DELAY_MS)] * 3
    recovery = {"ResetPeriod": 86_400, "RebootMsg": "", "Command": "", "Actions": restarts}
    with _service() as service:
        win32service.ChangeServiceConfig2(service, win32service.SERVICE_CONFIG_DESCRIPTION, _DESCRIPTION)
        win32service.ChangeServiceConfig2(service, win32service.SERVICE_CONFIG_FAILURE_ACTIONS, recovery)


def _start() -> None:
    with _service() as service:
        win32service.StartService(service, [])


def _stop() -> None:
    def is_gone() -> bool:
        state = win32service.QueryServiceStatus(service)[1]
        if state == win32service.SERVICE_RUNNING:
            with contextlib.suppress(win32service.error):  # it may just have stopped by itself
                win32service.ControlService(service, win32service.SERVICE_CONTROL_STOP)
        return state == win32service.SERVICE_STOPPED and (started is None or start_time(pid) != started)

    with _service() as service:
        # Its process reports the stop a moment before it ends, and keeps farmd's files locked until then.
        status: Any = win32service.QueryServiceStatusEx(service)  # a dict, though some stubs say otherwise
        started = start_time(pid) if (pid := status["ProcessId"]) else None
        if not wait_until(is_gone, _STOP_LIMIT_S, 0.1):
            raise UnavailableError(f"the service did not stop within {_STOP_LIMIT_S} s; see {log_hint()}")


def _delete() -> None:
    with _service() as service:
        win32service.DeleteService(service)


def _stop_steps() -> list[Step]:
    return [Step("stop the service", _stop)] if service_is_installed() else []


def install_steps(serve_options: Sequence[str]) -> list[Step]:
    """Renders are not the daemon's children, so stopping and starting it does not disturb them."""
    home = machine_home()
    arguments = ["-I", "-m", "farmd.host.windows.service_host", home, *serve_options]
    # Always quoted, or C:\Program.exe would be tried first.
    command = f'"{sys.executable}" {program_line(arguments)}'
    return [
        Step("check that this Python is installed for all users", _check_location),
        Step(f"create {home}, which only administrators may change", lambda: prepare_home(home)),
        *example_settings(Path(home)),
        *_stop_steps(),
        Step(f"register the service, to start at boot: {command}", lambda: _register(command)),
        Step("start the service", _start),
    ]


def uninstall_steps() -> list[Step]:
    return [*_stop_steps(), Step("remove the service", _delete)] if service_is_installed() else []


def pack(program: str) -> bytes:
    """An executable that runs the program in this Python, which ignores the PYTHON* variables.

    It is distlib's launcher, a #! line and a zip archive, as pip makes its commands. The launcher keeps
    Python in a kill-on-close job, so killing the shim kills the wrapper and its tree.
    """
    launcher = resources.files("distlib").joinpath(_LAUNCHERS[sysconfig.get_platform()]).read_bytes()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_STORED) as files:
        files.writestr("__main__.py", program)
    return launcher + f'#!"{sys.executable}" -I\n'.encode() + archive.getvalue()
