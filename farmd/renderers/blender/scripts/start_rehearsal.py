"""Starts rehearsal.py, which is too long for a command line."""

from .script_parts import script_in

exec(script_in("FARMD_SCRIPT_GUARD"), {})
