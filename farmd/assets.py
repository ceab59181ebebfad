"""Finds the files that ship inside the package.

Ask at each use, and never at import: a process may move to a private copy of the package after its start.
"""

import os
import sys

TYPE_CHECKING = False  # every `farmd run` passes through here
if TYPE_CHECKING:
    from pathlib import Path

ASSET_FOLDERS = ("deploy", "migrations", "web")  # these live at the top of the repository


def package_path(*parts: str) -> str:
    return os.path.join(sys.modules["farmd"].__path__[0], *parts)


def asset_folder(name: str) -> "Path":
    """One of `ASSET_FOLDERS`. An editable install has only the checkout's copy."""
    from pathlib import Path

    package = Path(package_path()).resolve()
    installed = package / f"_{name}"
    return installed if installed.is_dir() else package.parent / name
