"""Blender bakes with the viewport's settings. Those that would leave the render with no bake are changed."""

import bpy

# Their caches fit only a mesh with the very vertices that they were baked on.
BY_VERTEX = ("CLOTH", "SOFT_BODY", "DYNAMIC_PAINT")
SUBDIVIDING = ("SUBSURF", "MULTIRES")
TWINS = {"SCREW": ("steps", "render_steps"), "OCEAN": ("viewport_resolution", "resolution")}


def force(owner, name, value):
    owner.driver_remove(name)
    if getattr(owner, name) != value:
        setattr(owner, name, value)


def lift_simplify(render):
    """Each modifier takes over the viewport's limit, so that a single one can then go past it."""
    if render.use_simplify and render.simplify_subdivision < render.simplify_subdivision_render:
        for thing in bpy.data.objects:
            for modifier in thing.modifiers:
                if modifier.type in SUBDIVIDING and modifier.levels > render.simplify_subdivision:
                    force(modifier, "levels", render.simplify_subdivision)
        render.simplify_subdivision = render.simplify_subdivision_render


def deny_viewport(tree):
    for link in [link for link in tree.links if link.from_node.bl_idname == "GeometryNodeIsViewport"]:
        no = tree.nodes.new("FunctionNodeInputBool")
        tree.links.new(no.outputs[0], link.to_socket)
    for inner in {node.node_tree for node in tree.nodes if node.type == "GROUP"} - {None}:
        deny_viewport(inner)


def match_render(modifier, render):
    force(modifier, "show_viewport", modifier.show_render)
    if modifier.type in SUBDIVIDING:
        limit = render.simplify_subdivision_render if render.use_simplify else modifier.render_levels
        force(modifier, "levels", min(modifier.render_levels, limit))
    elif modifier.type in TWINS:
        viewports, renders = TWINS[modifier.type]
        force(modifier, viewports, getattr(modifier, renders))
    elif modifier.type == "NODES" and modifier.node_group:
        deny_viewport(modifier.node_group)


def show_collections(layer, things):
    """A cloth's colliders are most likely in a collection with it."""
    if not (layer.collection.hide_render or things.isdisjoint(layer.collection.all_objects)):
        layer.exclude = layer.collection.hide_viewport = False
        for child in layer.children:
            show_collections(child, things)


def show_as_rendered(home, simulations):
    """Whatever else is hidden in the viewport stays so, as in a bake of the artist's own."""
    lift_simplify(home.render)
    things = {each.owner for each in simulations if each.modifier}
    if any(not each.modifier for each in simulations):
        things.update(home.rigidbody_world.collection.all_objects)
    for child in bpy.context.view_layer.layer_collection.children:
        show_collections(child, things)
    for thing in things:
        force(thing, "hide_viewport", False)
    for each in filter(lambda each: each.modifier, simulations):
        force(each.modifier, "show_viewport", True)
        if each.modifier.type == "PARTICLE_SYSTEM":
            force(each.modifier.particle_system.settings, "display_percentage", 100)
        elif each.modifier.type in BY_VERTEX:
            for earlier in each.owner.modifiers[: each.owner.modifiers.find(each.modifier.name)]:
                match_render(earlier, home.render)
