"""Whether a scene shows Grease Pencil. This goes on a command line, so it must stay short."""

import bpy

from .animation import animated_curves
from .compositor import nodes_in
from .modifiers import modifier_inputs


def may_be(part, name, value):
    if getattr(part, name) == value:
        return True
    curves = animated_curves(part.id_data)
    return any(each.data_path == part.path_from_id(name) for each in curves)


def unhidden(things):
    return (each for each in things if may_be(each, "hide_render", False))


def by_nodes(modifier, seen):
    """Nodes may fetch a hidden drawing. If they turn it into curves, it is only a guide."""
    if (tree := modifier.node_group) not in seen:
        nodes = [node for node in nodes_in(tree) if any(each.is_linked for each in node.outputs)]
        values = [getattr(each, "default_value", 0) for node in nodes for each in node.inputs]
        names = [each.identifier for node in nodes if node.type == "GROUP_INPUT" for each in node.outputs]
        seen[tree] = {node.bl_idname for node in nodes}, values, names
    kinds, values, names = seen[tree]
    return "GeometryNodeCurvesToGreasePencil" in kinds or (
        "GeometryNodeGreasePencilToCurves" not in kinds
        and has_pencil(values + modifier_inputs(modifier, names), seen)
    )


def is_pencil(part, seen):
    seen[part] = None
    if isinstance(part, bpy.types.Collection):
        return has_pencil(unhidden(part.all_objects), seen)
    modifiers = (each for each in part.modifiers if each.type == "NODES")
    return (
        part.type in ("GPENCIL", "GREASEPENCIL")
        or has_pencil([part.instance_collection], seen)
        or any(by_nodes(each, seen) for each in modifiers if may_be(each, "show_render", True))
    )


def has_pencil(values, seen):
    parts = (each for each in values if isinstance(each, (bpy.types.Object, bpy.types.Collection)))
    return any(each not in seen and is_pencil(each, seen) for each in parts)


def shows_pencil(layer, seen):
    if layer.collection.hide_render:
        return False
    things = () if layer.exclude else unhidden(layer.collection.objects)
    return has_pencil(things, seen) or any(shows_pencil(each, seen) for each in layer.children)
