"""The keyframes and the drivers of a block of data."""


def drivers_of(block):
    data = getattr(block, "animation_data", None)
    return [curve for curve in data.drivers if not curve.mute] if data else []


def curves_played_by(player):
    """`player` has an action: it is a block's animation data, or one of its NLA strips."""
    if not (player and player.action):
        return []
    if not hasattr(player, "action_slot"):
        return player.action.fcurves
    strips = (strip for layer in player.action.layers for strip in layer.strips)
    bags = (strip.channelbag(player.action_slot) for strip in strips if player.action_slot)
    return [curve for bag in bags if bag for curve in bag.fcurves]


def keyed_curves(block):
    return curves_played_by(getattr(block, "animation_data", None))


def animated_curves(block):
    return [*keyed_curves(block), *drivers_of(block)]
