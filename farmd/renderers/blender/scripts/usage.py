"""What the render really uses, found by following the data from the scene."""

import bisect
import functools

import bpy

from .animation import animated_curves, drivers_of
from .compositor import compositor_trees, renders_strips, top_strips
from .loaded import scene
from .modifiers import modifier_inputs
from .node_usage import live_parts

NOT_RENDERED = ("original", "library", "active_clip", "annotation", "grease_pencil", "node_tree", "scene")
TYPES = bpy.types


@functools.cache
def block_properties(kind):
    """The names of this type's properties that hold a block of data."""
    pointers = (each for each in kind.bl_rna.properties if each.type == "POINTER")
    blocks = (each.identifier for each in pointers if isinstance(each.fixed_type, TYPES.ID))
    return [name for name in blocks if name not in NOT_RENDERED]


def blocks_of(part):
    return filter(None, (getattr(part, name) for name in block_properties(type(part))))


def is_animated(part, name):
    curves = animated_curves(part.id_data)
    paths = [curve.data_path for curve in curves if curve.data_path.endswith(name) and not curve.mute]
    return bool(paths) and part.path_from_id(name) in paths


def drawn_materials(thing):
    """A slot that no face has is not drawn, unless a modifier gives it to some."""
    slots = list(thing.material_slots)
    if thing.type == "MESH" and len(slots) > 1 and not thing.modifiers:
        numbers = [0] * len(thing.data.polygons)
        thing.data.polygons.foreach_get("material_index", numbers)
        slots = [slots[min(number, len(slots) - 1)] for number in set(numbers)]
    return [slot.material for slot in slots]


class Usage:
    """`parts` has the blocks, nodes, sockets, modifiers and strips that these frames depend on.

    `hidden` says of some objects whether they are hidden. Any other that may show at some time counts.
    """

    def __init__(self, frames, hidden):
        self.parts, self.frames, self._hidden = set(), frames, hidden
        self._drawn, self._pending = set(), [(scene, True)]
        while self._pending:
            part, is_drawn = self._pending.pop()
            if part not in (self._drawn if is_drawn else self.parts):
                self.parts.add(part)
                self._drawn.update([part] if is_drawn else ())
                self._follow(part, is_drawn)

    def _add(self, parts, is_drawn=True):
        """An object that only steers another, as a parent or a cutter does, is not drawn."""
        self._pending += [(part, is_drawn) for part in parts if isinstance(part, TYPES.bpy_struct)]

    def _shown(self, things):
        for thing in things:
            if not self._hidden.get(thing, thing.hide_render and not is_animated(thing, "hide_render")):
                yield thing

    def _follow(self, part, is_drawn):
        for curve in drivers_of(part):
            targets = (target.id for variable in curve.driver.variables for target in variable.targets)
            self._add((each for each in targets if isinstance(each, (TYPES.Object, TYPES.Armature))), False)
        if isinstance(part, TYPES.Scene):
            self._follow_scene(part)
        elif isinstance(part, TYPES.Object):
            self._follow_object(part, is_drawn)
        elif isinstance(part, TYPES.Collection):
            if not (is_drawn and part.hide_render):
                self._add(
                    [*part.children, *(self._shown(part.objects) if is_drawn else part.objects)], is_drawn
                )
        elif isinstance(part, (TYPES.Node, TYPES.NodeSocket)):
            self._add([part.id_data, *blocks_of(part)])
            if isinstance(part, TYPES.Node) and part.type == "R_LAYERS" and part.scene:
                self._follow_contents(part.scene)
        elif isinstance(part, TYPES.ID):
            self._follow_data(part, is_drawn)

    def _follow_tree(self, tree):
        live, wanted = live_parts(tree, scene.render.engine)
        self._add([tree, *live])
        return wanted

    def _follow_data(self, block, is_drawn):
        tree = getattr(block, "node_tree", None)
        always_has_nodes = bpy.app.version >= (5, 0) and not isinstance(block, TYPES.Texture)
        if tree and (always_has_nodes or block.use_nodes):
            self._follow_tree(tree)
        others = list(blocks_of(block))
        if isinstance(block, TYPES.TextCurve):
            styles = {"_bold" * each.use_bold + "_italic" * each.use_italic for each in block.body_format}
            others = [block.follow_curve, *(getattr(block, "font" + style) for style in styles)]
        elif isinstance(block, TYPES.ParticleSettings):
            instances = {"OBJECT": block.instance_object, "COLLECTION": block.instance_collection}
            self._add([instances.get(block.render_type)], is_drawn)
            others = [slot.texture for slot in block.texture_slots if slot and slot.use]
        self._add(others, False)

    def _follow_object(self, thing, is_drawn):
        bones = thing.pose.bones if thing.pose else ()
        rules = [rule for owner in (thing, *bones) for rule in owner.constraints if not rule.mute]
        self._add([thing.parent, *(block for rule in rules for block in blocks_of(rule))], False)
        self._add([None if thing.type == "EMPTY" else thing.data], is_drawn)  # an empty's image is a guide
        self._add([thing.instance_collection] if thing.instance_type == "COLLECTION" else (), is_drawn)
        is_flat = scene.render.engine == "BLENDER_WORKBENCH" and scene.display.shading.color_type != "TEXTURE"
        self._add(drawn_materials(thing) if is_drawn and not is_flat else ())
        for modifier in thing.modifiers:
            if not (modifier.show_render or is_animated(modifier, "show_render")):
                continue
            self._add([modifier])
            if modifier.type == "NODES" and modifier.node_group:
                self._add(modifier_inputs(modifier, self._follow_tree(modifier.node_group)), is_drawn)
            elif modifier.type == "PARTICLE_SYSTEM":
                self._add([modifier.particle_system.settings], is_drawn)
            self._add(blocks_of(modifier), False)

    def _follow_layer(self, layer):
        if not layer.collection.hide_render:
            self._add(() if layer.exclude else self._shown(layer.collection.objects))
            for child in layer.children:
                self._follow_layer(child)

    def _follow_contents(self, home):
        self._add([home.world, home.camera, *(marker.camera for marker in home.timeline_markers)])
        for layer in home.view_layers:
            if layer.use:
                self._add([layer.material_override, getattr(layer, "world_override", None)])
                self._follow_layer(layer.layer_collection)
        while home := home.background_set:
            self._follow_layer(home.view_layers[0].layer_collection)

    def _follow_scene(self, home):
        if home == scene and renders_strips(home):
            self._follow_strips(top_strips(home), home.sequence_editor.channels)
        else:
            self._follow_picture(home)

    def _follow_picture(self, home):
        self._follow_contents(home)
        for tree in compositor_trees(home):
            self._follow_tree(tree)

    def _follow_strips(self, strips, channels):
        for strip in strips:
            is_off = strip.mute or strip.type == "SOUND" or channels[strip.channel].mute
            if is_off or strip in self.parts or not strip_frames(strip, self.frames):
                continue
            self.parts.add(strip)
            self._add(blocks_of(strip))
            if strip.type == "META":
                self._follow_strips(
                    strip.strips if hasattr(strip, "strips") else strip.sequences, strip.channels
                )
            elif strip.type == "SCENE" and strip.scene and strip.scene_input == "CAMERA":
                self._follow_picture(strip.scene)
            elif strip.type == "SCENE" and strip.scene and strip.scene.sequence_editor:
                self._follow_strips(top_strips(strip.scene), strip.scene.sequence_editor.channels)


def strip_frames(strip, frames):
    """Those of the shot's frames that show it. Another scene's strips have a time of their own."""
    is_new = hasattr(strip, "left_handle")
    first, stop = (
        (strip.left_handle, strip.right_handle)
        if is_new
        else (strip.frame_final_start, strip.frame_final_end)
    )
    if strip.id_data != scene:
        return range(first, stop)
    return frames[bisect.bisect_left(frames, first) : bisect.bisect_left(frames, stop)]
