"""Checks each picture in a folder whole, and then spoiled in several ways. Prints the faults, as JSON."""

import json
import sys
from pathlib import Path

from farmd.render.checker import Checker

checker, results = Checker(), {}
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
        verdict = checker.check([str(copy)], started_at=0, is_patient=False).result()
        state = (
            verdict.files[0].fault or verdict.unchecked or verdict.warnings or (verdict.preview and "good")
        )
        results.setdefault(picture.stem, {})[name] = state
checker.close()
print(json.dumps(results))
