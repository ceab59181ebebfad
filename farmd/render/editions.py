"""Which scene the frames are made from: the submitted one, or one that a redo has taken anew.

The shot renders one edition at a time, after baking it. At its end, the frames of an older version of a
watched file go again.
"""

import time
from concurrent.futures import Future
from functools import partial

from farmd.protocol import EXIT_USAGE, FarmdError
from farmd.render import frozen
from farmd.render.baking import bake
from farmd.render.context import Context
from farmd.render.disks import Trouble
from farmd.render.frames import Frames
from farmd.render.rules.entries import Outdated
from farmd.render.rules.ranges import format_frames, name_frames
from farmd.render.rules.spec import SceneFacts
from farmd.render.rules.versions import CHANGING, MOST_PASSES, Inputs, outdated
from farmd.render.shot import Shot
from farmd.render.tries import look_at_inputs
from farmd.states import ShotState

_QUIET_S = 300
_SELF_CHANGED = (
    "{} changes during every frame, even after a pause; "
    "if the command itself writes it, run the command again with --resume to keep the frames"
)


def _is_quiet(scene: SceneFacts) -> bool:
    return time.time() > (look_at_inputs(scene).saved_at or 0) + _QUIET_S


class Editions:
    def __init__(self, context: Context, frames: Frames) -> None:
        self.preparing: str | None = None  # what is being done before the first frame
        self._context, self._frames, self._state = context, frames, context.state
        self._submitted = context.spec.scene
        self._is_ready = False
        self._is_looking = False
        self._was_stopped = False  # the last bake, though the shot may have been resumed since
        self._has_paused = False  # for a file that keeps changing, just before this pass
        self._one_version_after: int | None = None  # the number of verdicts, when no frame was outdated

    def _scene(self, edition: int) -> SceneFacts:
        return self._state.later_editions[edition - 1] if edition else self._submitted

    def move_on(self) -> bool:
        """Call when no frame is planned. True if the next waiting frame is of another edition."""
        context, state = self._context, self._state
        waiting = (state.edition_of(frame) for frame in context.shot.frames if state.is_waiting(frame))
        if self.preparing or (edition := next(waiting, context.edition)) == context.edition:
            return False
        self._is_ready = False
        context.use_edition(edition, context.shot.with_scene(self._scene(edition)))
        return True

    def is_ready(self) -> bool:
        """Before an edition's first frame, its frozen copy is checked and its simulations are baked."""
        context = self._context
        if self._is_ready or not context.spec.scene.frozen:
            return True
        if not self.preparing and self._frames.schedule:
            self.preparing, self._was_stopped = "checking its frozen scene", False
            context.mailbox.in_background(partial(self._prepare, context.shot), self._on_prepared)
        return False

    def _prepare(self, shot: Shot) -> Shot:
        scene = shot.spec.scene
        frozen.check(str(scene.frozen))
        if scene.bakes:
            shot = shot.with_scene(scene._replace(baked_for=look_at_inputs(scene).version))
            on_progress = partial(self._context.mailbox.post, self._on_baking)
            on_progress(None)
            bake(shot.spec, on_progress, self._must_stop)
        _ = shot.launch  # its first use reads files, which the loop's thread must not
        return shot

    def _must_stop(self) -> bool:
        self._was_stopped |= not self._state.may_render
        return self._was_stopped

    def _on_baking(self, fraction: float | None) -> None:
        done = f", {int(fraction * 10) * 10}% done" if fraction else ""
        first, *others = self._context.spec.scene.bakes
        self.preparing = f"baking {first}{f' and {len(others)} more' * bool(others)}{done}"

    def _on_prepared(self, outcome: "Future[Shot]") -> None:
        self.preparing = None
        try:
            self._context.use_edition(self._context.edition, outcome.result())
        except frozen.DamagedCopyError as error:
            self._context.give_up(
                error.exit_status, f"{error}; a redo of a range takes the scene as it is now"
            )
        except FarmdError as error:
            if not self._must_stop():
                self._context.give_up(error.exit_status, str(error))
        else:
            self._is_ready = True

    def release_finished(self) -> None:
        """For a shot that has ended. While it can be resumed, even a done frame may need its copy again."""
        state, scenes = self._state, [self._submitted, *self._state.later_editions]
        is_finished = state.end and state.end.state == ShotState.DONE and not state.unrendered
        frames = () if is_finished else self._context.shot.frames
        if any(each.frozen for each in scenes):
            frozen.release(self._context.spec.id, but={scenes[state.edition_of(f)].frozen for f in frames})

    def is_one_version(self) -> bool:
        """For the end. It starts a look if the last one is out of date."""
        state = self._state
        if self._one_version_after != state.judged and not self._is_looking:
            scenes = [self._submitted, *state.later_editions]
            self._is_looking, then = True, partial(self._on_inputs, state.judged)
            self._context.mailbox.in_background(lambda: list(map(look_at_inputs, scenes)), then)
        return self._one_version_after == state.judged

    def _on_inputs(self, judged: int, found: "Future[list[Inputs]]") -> None:
        context, state, self._is_looking = self._context, self._state, False
        if judged != state.judged or state.is_stopping:
            return
        done = [each for each in state.done_verdicts() if state.is_in_hand(each.frame)]
        for edition, inputs in enumerate(found.result()):
            if frames := outdated(own := [each for each in done if each.edition == edition], inputs.version):
                changed = inputs.lost or inputs.newest
                has_paused, self._has_paused = self._has_paused, False
                if has_paused and {each.version for each in own} - {None} == {CHANGING}:
                    context.give_up(EXIT_USAGE, _SELF_CHANGED.format(changed))  # or it would never end
                    return
                context.warn(f"{changed} changed during the shot, so {name_frames(frames)} went again")
                self._is_ready = False  # a bake may depend on that file too
                self._frames.plan(context.journal.add(Outdated(format_frames(frames))))
                if state.passes > MOST_PASSES:
                    self._has_paused = True
                    until = f"that has been left alone for {_QUIET_S // 60} minutes, or when you resume it"
                    context.hold(
                        Trouble(f"{changed} keeps changing", until, partial(_is_quiet, self._scene(edition)))
                    )
                return
        self._one_version_after = judged
