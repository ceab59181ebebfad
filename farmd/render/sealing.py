"""Seals a planned shot: from here on, changes to its scene's files do not reach its frames unnoticed."""

from collections.abc import Callable

from farmd.protocol import TryAgainError
from farmd.render.frozen import SceneChangedError, freeze
from farmd.render.pictures.files import stamps
from farmd.render.scene.planning import Plan
from farmd.render.scene.refusals import UNBAKED, SceneFault, accepted
from farmd.render.shot import Shot

_MOST_PLANS = 5


def sealed(plan: Plan, plan_again: Callable[[], Plan], say: Callable[[str], None]) -> Shot:
    """A scene that is saved between the asking and the freezing is asked again. Raises FarmdError."""
    for _ in range(_MOST_PLANS):
        shot, found = plan.shot, stamps(plan.inputs).values()
        fetched = set(plan.fetched)
        try:
            scene = freeze(
                shot.spec, [path for path in plan.inputs if path not in fetched], plan.asked_at, say
            )
        except SceneChangedError as error:
            say(f"{error}, so the scene is asked again")
            plan = plan_again()
            continue
        if scene.bakes and not scene.frozen:
            why = f"{', '.join(scene.bakes)} must be baked, and farmd bakes only a scene that it has frozen"
            warnings = accepted([SceneFault(UNBAKED, f"{why}; bake it and save")], shot.spec.accept)
            scene = scene._replace(bakes=(), warnings=(*scene.warnings, *warnings))
        saved_at = max((stamp.mtime_ns / 1e9 for stamp in found if stamp), default=None)
        return shot.with_scene(scene._replace(saved_at=saved_at, watched=(*scene.watched, *plan.fetched)))
    raise TryAgainError("the scene's files keep changing; try again once they have been saved")
