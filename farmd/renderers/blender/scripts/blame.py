"""Tells the command's own scripts from add-ons, and from farmd's code."""

import traceback


def is_scripts_frame(frame):
    is_farmds_one_liner = frame.f_code.co_names == ("exec", "dict")
    return frame.f_globals.get("__name__") == "__main__" and not is_farmds_one_liner


def scripts_error(error, trace):
    """The exception in one line, or None if no script of the command's had a part in it."""
    places = [(frame, line) for frame, line in traceback.walk_tb(trace) if is_scripts_frame(frame)]
    if trace and not places:  # a script that cannot be opened or compiled leaves no trace
        return None
    where = "".join(f" ({frame.f_code.co_filename}, line {line})" for frame, line in places[-1:])
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"
