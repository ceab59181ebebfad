"""Runs inside Blender: saves the scenes that whole commands are tried on."""

import os
import sys

sys.path.insert(0, os.path.dirname(__file__))
import building as b

scene = b.begin(".")
driver = scene.objects["Cube"].driver_add("rotation_euler", 2).driver
end = driver.variables.new()
end.name, end.targets[0].id_type = "end", "SCENE"
end.targets[0].id, end.targets[0].data_path = scene, "frame_end"
driver.expression = "frame / end"
b.save("turntable.blend")

b.textured()
driver.expression = "bpy.data.scenes[0].frame_end"
scene.objects["Cube"].modifiers.new("Cloth", "CLOTH")
scene.render.use_overwrite = False
b.save("flawed.blend")

scene = b.begin(".")
if b.IS_5:
    scene.render.image_settings.media_type = "VIDEO"
scene.render.image_settings.file_format, scene.render.filepath = "FFMPEG", "//final.mp4"
b.save("movie.blend")
