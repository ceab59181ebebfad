"""Checks each picture in a folder whole, and then spoiled in several ways. Prints the faults, as JSON."""

import json
import queue
import sys
from pathlib import Path

from farmd.render.checker import Checker

verdicts = queue.SimpleQueue()
checker, results = Checker(lambda key, verdict: verdicts.put(verdict), look_again_after_s=()), {}
for picture in Path(sys.argv[1]).iterdir():
    whole, copy = picture.read_bytes(), Path(sys.argv[2], picture.name)
    half = len(whole) // 2
    versions = {
        "whole": whole,
        "empty": b"",
        "half": whole[:half],
        "99%": whole[: len(whole) * 99 // 100],
        "half zeroed": whole[:half] + bytes(len(whole) - half),
    }
    for name, content in versions.items():
        copy.write_bytes(content)
        checker.check(name, [str(copy)], started_at=0)
        verdict = verdicts.get()
        state = (
            verdict.files[0].fault or verdict.unchecked or verdict.warnings or (verdict.preview and "good")
        )
        results.setdefault(picture.stem, {})[name] = state
checker.close()
print(json.dumps(results))
