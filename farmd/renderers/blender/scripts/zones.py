"""The bake settings of one simulation zone in one modifier."""


def point_zone_at(zone, folder):
    zone.use_custom_path, zone.directory = True, folder
    if hasattr(zone, "bake_target"):
        zone.bake_target = "DISK"


def zone_of(modifier, number):
    return next(each for each in modifier.bakes if each.bake_id == number)


def zone_address(thing, modifier, zone):
    return {"session_uid": thing.session_uid, "modifier_name": modifier.name, "bake_id": zone.bake_id}
