"""The nodes that have an effect: those from which links lead to an output."""

import functools

OTHER_OUTPUTS = ("OUTPUT_AOV", "OUTPUT_FILE", "COMPOSITE", "OUTPUT", "OUTPUT_LINESTYLE")


@functools.cache
def feeds_in(tree):
    """`socket.links` would search all of the tree's links for each socket."""
    feeds = {}
    for link in tree.links:
        if not link.is_muted:
            feeds.setdefault(link.to_socket, []).append(link.from_socket)
    return feeds


def group_outputs(tree):
    return [node for node in tree.nodes if node.type == "GROUP_OUTPUT" and node.is_active_output]


def inputs_behind(output, live):
    """The inputs of its node that this output depends on."""
    node = output.node
    if node.mute:
        return [link.from_socket for link in node.internal_links if link.to_socket == output]
    live.add(node)
    if node.type != "GROUP" or not node.node_tree:
        return node.inputs
    inside, wanted = inside_group(node.node_tree, output.identifier)
    live.update(inside)
    return [socket for socket in node.inputs if socket.identifier in wanted]


def upstream(tree, sockets):
    """The nodes and unlinked sockets that these inputs depend on, and the group's own inputs among them."""
    live, wanted, seen, pending = set(), set(), set(), list(sockets)
    while pending:
        socket = pending.pop()
        if socket in seen or not socket.enabled:
            continue
        seen.add(socket)
        if not socket.is_output:
            pending += feeds_in(tree).get(socket, ())
            live.update(() if socket in feeds_in(tree) else [socket])
        elif socket.node.type == "GROUP_INPUT":
            wanted.add(socket.identifier)
        else:
            pending += inputs_behind(socket, live)
    return live, wanted


@functools.cache
def inside_group(tree, identifier):
    ends = [each for node in group_outputs(tree) for each in node.inputs if each.identifier == identifier]
    return upstream(tree, ends)


@functools.cache
def live_parts(tree, engine):
    """As `upstream`, for all of a tree's outputs."""
    ends = [node for node in tree.nodes if node.type in OTHER_OUTPUTS and not node.mute]
    ends += group_outputs(tree)
    if tree.type == "SHADER":
        ends += filter(None, [tree.get_output_node("CYCLES" if engine == "CYCLES" else "EEVEE")])
    return upstream(tree, (socket for node in ends for socket in node.inputs))
