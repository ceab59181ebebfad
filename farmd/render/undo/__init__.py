"""No picture is destroyed: what a shot replaces goes into a hidden folder beside it, and can come back.

    out/.farmd-undo/HASH.mark           a try is writing the file that this names
    out/.farmd-undo/pending/NAME        the old file, until that try is judged
    out/.farmd-undo/SHOT/replaced/NAME  what the shot replaced; `replaced-2` if it did so again, and so on
    out/.farmd-undo/SHOT/failed/NAME    a whole picture from a try that failed

The folder needs no journal, since logs may be deleted and any process may be killed between two renames.
Every function here touches the shot's disks, and so may hang.
"""
