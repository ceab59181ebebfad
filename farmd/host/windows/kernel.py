"""The Win32 calls on the wrapper's path, through ctypes: pywin32 takes too long to load."""

import ctypes
import sys
from ctypes import c_int, c_size_t, c_uint32, c_void_p, c_wchar_p
from typing import Any, Self

assert sys.platform == "win32"

ERROR_FILE_NOT_FOUND = 2
ERROR_INVALID_PARAMETER = 87
ERROR_ALREADY_EXISTS = 183
ERROR_MORE_DATA = 234

INFINITE = 0xFFFF_FFFF
WAIT_TIMEOUT = 258
THIS_PROCESS = -1
MAX_PATH = 260
TICKS_PER_S = 10_000_000

# One letter a type: pointer or handle, unsigned and signed 32 bits, size, wide string.
_TYPES: dict[str, Any] = {"p": c_void_p, "u": c_uint32, "i": c_int, "z": c_size_t, "s": c_wchar_p}

# The result's type, then the arguments'. Undeclared, ctypes would cut a 64-bit handle in half.
_SIGNATURES = {
    "advapi32": {
        "ConvertStringSecurityDescriptorToSecurityDescriptorW": "i:supp",
        "GetUserNameW": "i:pp",
    },
    "kernel32": {
        "AllocConsole": "i:",
        "CloseHandle": "i:p",
        "CreateEventW": "p:piis",
        "CreateIoCompletionPort": "p:ppzu",
        "CreateJobObjectW": "p:ps",
        "CreateProcessW": "i:spppiupspp",
        "CreateToolhelp32Snapshot": "p:uu",
        "DeleteProcThreadAttributeList": "i:p",
        "DuplicateHandle": "i:ppppuiu",
        "GenerateConsoleCtrlEvent": "i:uu",
        "GetConsoleCP": "u:",
        "GetConsoleMode": "i:pp",
        "GetExitCodeProcess": "i:pp",
        "GetProcessAffinityMask": "i:ppp",
        "GetProcessTimes": "i:ppppp",
        "GetQueuedCompletionStatus": "i:ppppu",
        "GetSystemWindowsDirectoryW": "u:pu",
        "InitializeProcThreadAttributeList": "i:puup",
        "IsProcessInJob": "i:ppp",
        "LocalFree": "p:p",
        "OpenJobObjectW": "p:uis",
        "OpenMutexW": "p:uis",
        "OpenProcess": "p:uiu",
        "PostQueuedCompletionStatus": "i:puzp",
        "Process32FirstW": "i:pp",
        "Process32NextW": "i:pp",
        "QueryInformationJobObject": "i:pipup",
        "ResumeThread": "u:p",
        "SetConsoleCtrlHandler": "i:pi",
        "SetEvent": "i:p",
        "SetFileAttributesW": "i:su",
        "SetInformationJobObject": "i:pipu",
        "SetProcessAffinityMask": "i:pz",
        "TerminateJobObject": "i:pu",
        "UpdateProcThreadAttribute": "i:puzpzpp",
        "WaitForMultipleObjects": "u:upiu",
        "WaitForSingleObject": "u:pu",
    },
    "kernelbase": {"CompareObjectHandles": "i:pp"},
    "ntdll": {"NtQuerySystemInformation": "i:ipup"},
    "ws2_32": {"WSAEventSelect": "i:zpi"},
}


class _Api:
    """Binds each function, and loads its library, on first use."""

    def __getattr__(self, name: str) -> Any:
        for library, signatures in _SIGNATURES.items():
            if name in signatures:
                result, arguments = signatures[name].split(":")
                function = ctypes.WinDLL(library, use_last_error=True)[name]
                function.restype, function.argtypes = _TYPES[result], [_TYPES[code] for code in arguments]
                setattr(self, name, function)
                return function
        raise AttributeError(name)


api = _Api()


def checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Handle(int):
    """A handle that a `with` block closes. Made from a failed call's result, it raises that call's error."""

    def __new__(cls, result: int | None) -> Self:
        return super().__new__(cls, checked(result))

    def close(self) -> None:
        api.CloseHandle(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def new_event() -> Handle:
    """An event that resets itself when it ends a wait."""
    return Handle(api.CreateEventW(None, False, False, None))


def wait_for_any(handles: list[Handle], timeout_s: float) -> None:
    # Rounded up, or a caller with a deadline would spin through its last millisecond.
    timeout_ms = int(min(max(timeout_s, 0) * 1000 + 0.999, INFINITE - 1))
    api.WaitForMultipleObjects(len(handles), (c_void_p * len(handles))(*handles), False, timeout_ms)


def has_exited(process: Handle) -> bool:
    """Unlike the exit code, this changes only once the process has given up what it held."""
    return bool(api.WaitForSingleObject(process, 0) != WAIT_TIMEOUT)


def windows_folder() -> str:
    folder = ctypes.create_unicode_buffer(MAX_PATH)
    checked(api.GetSystemWindowsDirectoryW(folder, MAX_PATH))
    return str(folder.value)
