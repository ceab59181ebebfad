"""Keeps farmd's own lines in a task's log from looking like the renderer's errors."""

import re

# Deadline fails a task whose log holds one of these. They are from its plugins for Cinema 4D, Redshift,
# Maya, Houdini, Arnold, V-Ray, Blender and Nuke, and from a husk plugin.
_DEADLINE_PHRASES = (
    "3dl error|abort_on_license_fail enabled|asset error|asset missing|cannot find procedure|"
    "cannot operate with less|code for hash|couldn't find renderer|cuda_error_unknown|"
    "document not found|enter registration data|error loading|error rendering|failed batch render|"
    "failed to init|failed to read blend|files cannot be written|frame rendering aborted|"
    "invalid device id|invalid license|license check error|license was not obtained|"
    "no licenses could be found|no module named site|not found on maya|output resolution is too high|"
    "project not found|rendering failed|support the required cuda|unable to create directory|"
    "unable to open|unable to write file|usage: render|usd error|was internally aborted|"
    "licensing error|renderdocument failed|failed to allocate mem"
)
# Several plugins fail on any `error:`, `ERROR |` or `[ERROR]`, and Maya's on many a `Warning:`.
_DEADLINE_MARKS = r"(?i)(error *|(?-i:Warning))[:|\]]"


def defused(line: str) -> str:
    """One of farmd's own lines, changed so that a label quoted in it cannot make Deadline fail the task."""
    for phrase in _DEADLINE_PHRASES.split("|"):
        if phrase in line.lower():
            line = re.sub(f"(?i){phrase}", lambda match: re.sub("[ _]", "-", match[0], count=1), line)
    return re.sub(_DEADLINE_MARKS, r"\1;", line)
