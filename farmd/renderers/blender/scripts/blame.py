"""Tells the command's own scripts from add-ons, and from farmd's code."""

import re
import traceback
import types

CARD_WORDS = re.compile(r"(get|refresh|available)_devices|compute_device_type|CUDA_VISIBLE|FARMD.(GPU|LEASE)")


def is_scripts_frame(frame):
    is_farmds_one_liner = frame.f_code.co_names == ("exec", "dict")
    return frame.f_globals.get("__name__") == "__main__" and not is_farmds_one_liner


def speaks_of_cards(code):
    """Such a script may fail only because the scene is asked without a card or a lease."""
    words = (*code.co_names, *(each for each in code.co_consts if isinstance(each, str)))
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return any(map(CARD_WORDS.match, words)) or any(map(speaks_of_cards, inner))


def scripts_error(error, trace):
    """The exception in one line, or None if no script of the command's had a part in it."""
    places = [(frame, line) for frame, line in traceback.walk_tb(trace) if is_scripts_frame(frame)]
    if trace and not places:  # a script that cannot be opened or compiled leaves no trace
        return None
    where = "".join(f" ({frame.f_code.co_filename}, line {line})" for frame, line in places[-1:])
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"
