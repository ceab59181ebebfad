"""What would spoil a shot's frames, and what `--accept` lets through."""

KINDS = ("missing-files", "sequence-gaps", "blocked-drivers", "unbaked")
