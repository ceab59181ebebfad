"""A scheduled task for the user's runner. It runs at boot, whether or not she has logged on."""

import ctypes
import os
import site
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

assert sys.platform == "win32"

from farmd.host.contracts import succeeds
from farmd.host.steps import Step
from farmd.host.windows.kernel import windows_folder
from farmd.host.windows.system import prepare_home, user_home
from farmd.protocol import UnavailableError, UsageError

_LIMIT_S = 60
# By default Windows ends a task after three days, or when the power is cut, and gives it a low priority.
_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>Renders this user's queued farmd shots.</Description></RegistrationInfo>
  <Triggers>
    <BootTrigger><Delay>PT1M</Delay></BootTrigger>
    <LogonTrigger><UserId>{account}</UserId></LogonTrigger>
  </Triggers>
  <Principals>
    <Principal id="User">
      <UserId>{account}</UserId>
      <LogonType>{logon}</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>Queue</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>4</Priority>
  </Settings>
  <Actions Context="User">
    <Exec><Command>{python}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


def _account() -> str:
    import win32api
    import win32con

    return str(win32api.GetUserNameEx(win32con.NameSamCompatible))


def _task_name() -> str:
    return "farmd shots of " + _account().replace("\\", "-")


def _definition() -> Path:
    """It lies beside the queue that the task serves, and is there only while the task is."""
    return Path(user_home(), "runner-task.xml")


def _schtasks(verb: str, *options: str) -> list[str]:
    return [os.path.join(windows_folder(), "System32", "schtasks.exe"), verb, "/TN", _task_name(), *options]


def _run(argv: list[str]) -> None:
    """In the user's terminal, since it may ask for her password."""
    if status := subprocess.call(argv):
        raise UnavailableError(f"{subprocess.list2cmdline(argv)} failed with exit status {status}")


def _check_rights() -> None:
    if not ctypes.windll.shell32.IsUserAnAdmin():
        raise UsageError('a task that starts at boot needs a terminal opened with "Run as administrator"')


def _register(ask_password: bool) -> None:
    prepare_home(user_home())
    flag = "-P" if site.ENABLE_USER_SITE else "-I"  # -I would hide what `pip install --user` installed
    arguments = [flag, "-m", "farmd.host.windows.task_host", os.path.abspath(user_home())]
    text = _TASK.format(
        account=escape(_account()),
        logon="Password" if ask_password else "S4U",
        python=escape(f'"{sys.executable}"'),
        arguments=escape(subprocess.list2cmdline(arguments)),
    )
    draft = _definition().with_suffix(".new")
    draft.write_text(text, encoding="utf-16")
    try:
        password = ("/RU", _account(), "/RP", "*") if ask_password else ()
        _run(_schtasks("/Create", "/XML", str(draft), "/F", *password))
        draft.replace(_definition())
    finally:
        draft.unlink(missing_ok=True)


def install_steps(ask_password: bool = False) -> list[Step]:
    limit = "" if ask_password else "; without --ask-password, its renders cannot reach network shares"
    return [
        Step("check that this terminal may add a task that starts at boot", _check_rights),
        Step(f'register the scheduled task "{_task_name()}"{limit}', lambda: _register(ask_password)),
        Step("start the task", start_runner),
    ]


def _delete() -> None:
    if succeeds(_schtasks("/Query"), _LIMIT_S):  # she may have deleted it by hand
        _run(_schtasks("/Delete", "/F"))
    _definition().unlink()


def uninstall_steps() -> list[Step]:
    """A runner that is at work goes on."""
    return [Step(f'remove the scheduled task "{_task_name()}"', _delete)] if is_installed() else []


def is_installed() -> bool:
    """For the queue that this process uses."""
    return _definition().exists()


def start_runner() -> bool:
    """False if the caller must start one itself."""
    return is_installed() and succeeds(_schtasks("/Run"), _LIMIT_S)
