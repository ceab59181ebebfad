"""Stands in for Blender's argument parser, which the bpy wheel lacks. All the rest is Blender's own work.

Like Blender, it acts on the arguments in order, and goes on after a mistake. The wheel's Python runs it.
"""

import gc
import os
import sys

gc.disable()  # the import leaves next to no garbage, and looking for it takes a sixth of each start
import bpy  # noqa: E402

gc.freeze()
gc.enable()

__name__ = "bpy_front"  # in Blender, only the command's own scripts are `__main__`
LONG = {
    "--background": "-b",
    "--enable-autoexec": "-y",
    "--disable-autoexec": "-Y",
    "--engine": "-E",
    "--frame-end": "-e",
    "--frame-jump": "-j",
    "--frame-start": "-s",
    "--python": "-P",
    "--render-anim": "-a",
    "--render-format": "-F",
    "--render-frame": "-f",
    "--render-output": "-o",
    "--scene": "-S",
    "--threads": "-t",
    "--use-extension": "-x",
}
FORMATS = {"EXR": "OPEN_EXR", "MULTILAYER": "OPEN_EXR_MULTILAYER", "TGA": "TARGA", "MPEG": "FFMPEG"}
MEDIA = {"OPEN_EXR_MULTILAYER": "MULTI_LAYER_IMAGE", "FFMPEG": "VIDEO"}
words = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
status_after_exception = 0


def load(path):
    trusts = [LONG.get(word, word) for word in words if LONG.get(word, word) in ("-y", "-Y")][-1:] == ["-y"]
    try:
        bpy.ops.wm.open_mainfile(filepath=os.path.abspath(path), use_scripts=trusts)
    except RuntimeError as error:
        print(error, flush=True)
        if bpy.data.filepath != os.path.abspath(path):  # a missing library is reported too
            sys.exit(1)


def run(source, name):
    try:
        exec(compile(source, name, "exec"), {"__name__": "__main__", "__file__": name})
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__.tb_next)  # without this function's frame
        if status_after_exception:
            print(f"\nError: script failed, file: '{name}', exiting.", file=sys.stderr)
            sys.exit(status_after_exception)
    sys.stdout.flush()


def run_file(path):
    if not os.path.isfile(path):
        message = f'Python file "{path}" could not be opened'
        return run(f"raise OSError({message!r})", path)
    with open(path, "rb") as file:
        return run(file.read(), os.path.abspath(path))


def set_status(number):
    global status_after_exception
    status_after_exception = int(number)


def set_bound(name, number):
    scene = bpy.context.scene
    setattr(scene, name, int(number) + (getattr(scene, name) if number[0] in "+-" else 0))


def set_format(name):
    settings, name = bpy.context.scene.render.image_settings, FORMATS.get(name, name)
    settings.media_type = MEDIA.get(name, "IMAGE")
    settings.file_format = name


def set_scene(name):
    if name in bpy.data.scenes:
        bpy.context.window.scene = bpy.data.scenes[name]
    else:
        print(f"Can't find scene: '{name}' in file: '{bpy.data.filepath}'", flush=True)


def render(**span):
    try:
        bpy.ops.render.render(animation=True, **span)
    except RuntimeError as error:
        print(error, flush=True)


def render_frames(text):
    for part in text.split(","):
        first, _, last = part.partition("..")
        for frame in range(int(first), int(last or first) + 1):
            render(frame_start=frame, frame_end=frame)


VALUED = {
    "-E": lambda name: setattr(bpy.context.scene.render, "engine", name),
    "-F": set_format,
    "-P": run_file,
    "-S": set_scene,
    "-e": lambda number: set_bound("frame_end", number),
    "-f": render_frames,
    "-j": lambda number: set_bound("frame_step", number),
    "-o": lambda path: setattr(bpy.context.scene.render, "filepath", path),
    "-s": lambda number: set_bound("frame_start", number),
    "-t": lambda _: None,
    "-x": lambda switch: setattr(bpy.context.scene.render, "use_file_extension", switch == "1"),
    "--log": lambda _: None,
    "--python-exit-code": set_status,
    "--python-expr": lambda source: run(source, "<string>"),
    "--python-text": lambda name: run(bpy.data.texts[name].as_string(), name),
}

left = iter(words)
for word in left:
    flag = LONG.get(word, word)
    if flag in VALUED:
        VALUED[flag](next(left))
    elif flag == "-a":
        render()
    elif not flag.startswith("-"):
        load(word)
    elif flag not in ("-b", "-y", "-Y", "--factory-startup", "-noaudio"):
        sys.exit(f"the front for the bpy wheel does not know {word}")
print("\nBlender quit", flush=True)
