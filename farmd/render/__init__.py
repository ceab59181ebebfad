"""One shot, from the user's command to its end. docs/architecture.md follows a frame through these files.

rules/     pure: the spec, the journal's entries, their fold, and the judgement of a try
scene/     from a command to a spec, and from a spec to the renderer's commands
card/      in a card worker, one for each lease: starts the renderers and feeds them
pictures/  in helpers that decode pictures, since a damaged file can crash a decoder

The files beside this one are the shot's own process, which `loop.py` drives.
"""
