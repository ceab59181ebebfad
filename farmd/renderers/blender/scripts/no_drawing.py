"""For a Blender that would draw on a card outside its lease. The compositor has a way out: the CPU."""

import os

import bpy

from .cpu_compositor import composite_on_cpu  # noqa: F401
from .drawing import must_draw


@bpy.app.handlers.persistent
def keep_off_other_cards(rendered, *_):
    if must_draw(rendered):
        print("\nfarmd: stopped before the scene could draw on another card", flush=True)
        os._exit(69)


keep_off_other_cards.forbids_drawing = True  # a draft would draw too
bpy.app.handlers.render_init.append(keep_off_other_cards)
