"""Seeded histories of tries, requests, kills and torn journals. The fold must match a model, and every view
must match the fold. The journal, the queue and the daemon's board are the real ones, with no process."""

import contextlib
import json
import random
import re
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from farmd.cli import shot_views
from farmd.cli.shot_details import Details
from farmd.core.model import Moment, RefusalError
from farmd.daemon.shots.board import Board
from farmd.daemon.shots.bodies import ShotBody
from farmd.daemon.shots.known import ending_in_words
from farmd.daemon.store import open_database
from farmd.daemon.store.shots import ShotStore
from farmd.protocol import UsageError
from farmd.render.finish import Finish
from farmd.render.journal import Journal
from farmd.render.publish import frame_body, shot_body
from farmd.render.records import entry_line
from farmd.render.rules import entries as e
from farmd.render.rules.entries import Action, Step
from farmd.render.rules.ranges import parse_frames
from farmd.render.rules.spec import Spec
from farmd.render.rules.state import State
from farmd.render.rules.summary import Summary, summarize
from farmd.render.shot import Shot
from farmd.shots import specs
from farmd.shots.entry import Entry
from farmd.shots.folder import journal_path
from farmd.shots.journals import read_journal
from farmd.shots.queued import QueuedShot
from farmd.shots.store import Standing, Store
from farmd.states import FrameState, ShotState

FRAMES, RUNNER = range(1, 6), "runner"
DONE = ("done", "unchecked", "suspect")


class Model:
    """What the manual promises, with one word for each frame and nothing counted ahead."""

    def __init__(self, entries=()):
        self.frames, self.overtaken, self.missed = dict.fromkeys(FRAMES, "waiting"), set(), {}
        self.paused = self.cancelled = self.gave_up = self.told = self.has_answered = self.held = False
        self.end, self.priority, self.in_hand, self.earlier_end = None, 0, set(FRAMES), None
        for entry in entries:
            self.apply(entry)

    def having(self, *words):
        return [frame for frame, word in self.frames.items() if word in words]

    def put(self, frame, word):
        self.frames[frame] = "waiting" if frame in self.overtaken else word
        self.overtaken.discard(frame)
        self.told &= self.frames[frame] != "waiting" or bool(self.end)

    def apply(self, entry):
        match entry:
            case e.Started():
                self.frames |= dict.fromkeys(range(*entry.frames), "rendering")
            case e.Verdict():
                passed = "suspect" if entry.warnings else "done" if entry.checked else "unchecked"
                self.put(entry.frame, passed if entry.state == "done" else entry.state)
                self.missed[entry.frame] = entry.receipt
            case e.Opened() | e.Ended():
                self.end, self.held = getattr(entry, "state", self.end), False
                for frame in self.having("rendering"):
                    self.put(frame, "waiting")
            case e.Request():
                self.obey(entry)
            case e.Held():
                self.held = bool(entry.reason)
            case e.GaveUp():
                self.gave_up = True
            case e.Finishing(Step.COMMAND):
                self.told, self.has_answered = True, False
            case e.Finished():
                self.has_answered = True

    def obey(self, request):
        action = request.action
        if action == "priority":
            self.priority = request.priority
        elif self.cancelled and not self.end:
            return
        elif action == "redo":
            end, in_hand, named = self.end, self.in_hand, request.frames and parse_frames(request.frames)
            self.reopen()
            if named:  # after the end, a redo of a range renders no other frame
                self.in_hand, self.earlier_end = {*named, *(() if end else in_hand)}, end or self.earlier_end
            for frame in named or self.having("failed"):
                if self.frames[frame] == "rendering":
                    self.overtaken.add(frame)
                else:
                    self.put(frame, "waiting")
        elif action == "resume":
            self.paused = self.held = False
            if self.end and not request.daemon_number and (self.end != "done" or self.to_render):
                self.reopen()
        elif not (self.end or self.told):
            self.paused, self.cancelled = self.paused or action == "pause", action == "cancel"

    def reopen(self):
        self.paused = self.paused and not self.end
        self.end, self.cancelled, self.gave_up, self.told = None, False, False, False
        self.in_hand = set(FRAMES)

    @property
    def to_render(self):
        return [frame for frame in self.having("waiting") if frame in self.in_hand]

    @property
    def is_stopping(self):
        return bool(self.end or self.cancelled or self.gave_up)

    @property
    def ending(self):
        is_whole = len(self.having(*DONE)) == len(FRAMES)
        if self.cancelled:
            return "cancelled"
        if self.having("waiting") and self.earlier_end and not self.gave_up:
            return self.earlier_end
        return "done" if is_whole and not self.gave_up else "failed"

    @property
    def facts(self):
        resting = "paused" if (self.paused or self.held) and not self.is_stopping else "queued"
        is_busy = (self.told and not self.has_answered) or self.having("rendering")
        return {
            "state": self.end or ("rendering" if is_busy else resting),
            "priority": self.priority,
            "frames_total": len(FRAMES),
            "frames_done": len(self.having(*DONE)),
            **{f"frames_{w}": len(self.having(w)) for w in ("failed", "unchecked", "suspect", "rendering")},
        }


class History:
    """It plays the user, the runner and the shot's process. What happens next depends on the model alone."""

    def __init__(self, seed, store, board, announced):
        self.random, self.store, self.board, self.announced = random.Random(seed), store, board, announced
        self.id, self.seen, self.asked, self.lost = f"shot-{seed}", Counter(), [], []
        self.spec = Spec(self.id, "a", ("r", "{frame}"), store.folder, {}, "", "1-5", store.folder)
        self.shot, self.path = Shot(self.spec, True), Path(journal_path(store.folder, self.id))
        store.add(Entry(self.id, "a", "", time.time(), Summary(len(FRAMES))), specs.pack(self.spec))
        self.open()
        self.show()

    def open(self):
        """A new process. It is sent every request that the row still holds."""
        self.entries = read_journal(self.store.folder, self.shot, self.store.get(self.id))
        self.journal = Journal(self.shot.heading, self.shot.new_state(), self.entries)
        self.model, self.state, self.is_new = Model(self.entries), self.journal.state, True
        self.saved = len(self.entries)
        self.path.write_bytes(self.shot.heading + b"".join(map(entry_line, self.entries)))
        self.add(e.Opened())
        self.deliver()

    def add(self, entry):
        done = set(self.model.having(*DONE))
        self.journal.add(entry)
        self.model.apply(entry)
        self.entries.append(entry)
        if getattr(entry, "action", None) != Action.REDO:
            assert done <= {each.frame for each in self.state.done_verdicts()}
        assert {frame: self.state.frame(frame).shown for frame in FRAMES} == self.model.frames
        assert self.summary._asdict().items() >= self.model.facts.items()
        assert list(filter(self.state.is_waiting, FRAMES)) == self.model.to_render
        assert self.summary.pause_asked == (self.model.paused and not self.model.is_stopping)

    @property
    def summary(self):
        return summarize(self.state, time.time())

    def deliver(self):
        for request in self.store.get(self.id).requests * 2:
            if not self.state.has_taken(request):
                self.add(request)

    def ask(self):
        action = self.random.choices(list(Action), (3, 5, 1, 3, 1))[0]
        frames = ",".join(map(str, self.random.sample(FRAMES, self.random.randrange(3)))) or None
        request = e.Request(action, time.time(), frames=frames, priority=self.random.randrange(9))
        with contextlib.suppress(UsageError, RefusalError):
            if action in ("pause", "resume", "cancel") and self.random.random() < 0.4:
                number = self.board.ask(self.board.find(self.id), action.value).request_number
                request = request._replace(daemon_number=number)
            self.asked.append(self.store.ask(self.id, request).requests[-1])

    def start(self):
        model, waiting = self.model, self.model.to_render
        if waiting and not (model.is_stopping or model.paused or model.held or model.told):
            first = self.random.choice(waiting)
            count = 1 + (first + 1 in waiting and self.random.random() < 0.5)
            self.add(e.Started((first, first + count, 1), 1, (1,), "a.log", time.time()))

    def judge(self):
        if running := self.model.having("rendering"):
            pick = self.random.choice
            state = pick([FrameState.DONE] * 5 + [FrameState.FAILED, FrameState.WAITING])
            verdict = e.Verdict(pick(running), state, 1, "it broke", receipt=pick([None, None, "stray"]))
            self.add(verdict._replace(checked=pick([True, False]), warnings=pick([(), (), ("is black",)])))

    def trouble(self):
        if not self.model.is_stopping:
            holds = [e.Held("the disk is full"), e.Held(), e.Held()]
            self.add(self.random.choice([*holds, e.Warned("façade"), e.GaveUp(2, "the scene is gone")]))

    def finish(self):
        model = self.model
        if model.end or model.having("rendering"):
            return
        if model.told:
            self.add(e.Finished(Step.COMMAND))
            self.add(self.state.ending(time.time()))
            assert model.end == model.ending
            self.seen[model.end] += 1
        elif model.is_stopping or not model.to_render:
            self.add(e.Finishing(Step.COMMAND))
            finish = Finish(SimpleNamespace(spec=self.spec, state=self.state, journal=self.journal))
            told = finish._variables(self.state.ending(time.time()))
            assert told["FARMD_SHOT_STATE"] == model.ending
            for name in ("frames_total", "frames_done", "frames_failed"):
                assert told[f"FARMD_{name.upper()}"] == str(model.facts[name])

    def write(self, lines):
        with self.path.open("ab") as file:
            file.write(lines)
        self.saved = len(self.entries)

    def kill(self):
        """A power cut, which may tear what was being written. The row may be ahead of the journal."""
        if self.random.random() < 0.5:
            self.store.save([Standing(self.id, self.summary, is_durable=False)])
        kept, fresh = self.entries[: self.saved], self.entries[self.saved :]
        lines = list(map(entry_line, fresh))
        if len(lines) > 1 and self.random.random() < 0.4:
            at = self.random.randrange(len(lines) - 1)
            lines[at], fresh[at] = bytes(len(lines[at]) - 1) + b"\n", self.lost.append(fresh[at])
            self.seen["hole"] += 1
        data = b"".join(lines)
        cut = self.random.choice([len(data), self.random.randint(0, len(data))])
        self.seen["torn"] += cut < len(data)
        self.write(data[:cut])
        kept += [each for each in fresh[: data[: cut + 1].count(b"\n")] if each is not None]
        self.store.save([QueuedShot(self.store.get(self.id), self.spec).standing])  # the next runner
        self.open()
        assert [*map(entry_line, self.entries[: self.saved])] == [*map(entry_line, kept)]

    def show(self):
        self.write(b"".join(map(entry_line, self.entries[self.saved :])))
        summary, frames = self.summary, map(self.state.frame, self.journal.flush())
        body = shot_body(self.spec, summary, self.is_new) | {"frames": [*map(frame_body, frames)]}
        self.announced.clear()
        self.board.report(self.id, None, ShotBody.model_validate_json(json.dumps(body | {"runner": RUNNER})))
        self.store.save([Standing(self.id, summary)])
        self.is_new = False
        self.check_views(summary)

    def check_views(self, summary):
        model, row, known = self.model, self.store.get(self.id), self.board.find(self.id)
        details, reply = Details(self.store.folder, row, self.spec), self.board.reply(known)
        read_back = State(len(FRAMES), entries=read_journal(self.store.folder, self.shot, row))
        assert row.summary == summary
        assert summarize(read_back, 0).without_rates() == summary.without_rates()
        strays = sum(bool(model.missed[frame]) for frame in model.having(*DONE))
        assert [int(text.split()[0]) for text in summary.warnings if text != "façade"] == [strays][:strays]
        page = reply.model_dump() | {"reason": reply.note}
        for view in (shot_views.as_json(row), details.as_json(), page):
            assert view.items() >= model.facts.items()
            assert (view["reason"], tuple(view["warnings"])) == (summary.reason, summary.warnings)
        assert reply.strip == "".join(word[0] for word in model.frames.values())
        assert reply.pausing == (summary.pause_asked and summary.state == "rendering")
        listed, shown = details.as_json()["frames"], "\n".join(details.lines())
        assert [each["frame"] for each in listed if each["state"] == "done"] == model.having(*DONE)
        assert [each["frame"] for each in listed if each["state"] == "failed"] == model.having("failed")
        assert re.search(f"^state +{summary.state}", shown, re.M)
        assert all(text in shown for text in summary.warnings)
        for words in (shown, *map(ending_in_words, self.announced)):
            assert f"{summary.frames_done} of {len(FRAMES)}" in words
            assert (f", {summary.frames_failed} failed" in words) == bool(summary.frames_failed)
        for each in self.announced:
            assert each.state == model.end
            assert all(text in ending_in_words(each) for text in summary.warnings)
            self.seen["announced"] += 1

    def play(self, steps):
        moves = {self.start: 8, self.judge: 9, self.finish: 6, self.trouble: 1}
        moves |= {self.ask: 2, self.deliver: 2, self.kill: 1, self.show: 1}
        for move in self.random.choices(list(moves), list(moves.values()), k=steps):
            move()
        self.deliver()
        self.show()
        row, taken = self.store.get(self.id), [each for each in self.entries if getattr(each, "number", 0)]
        assert not row.requests
        assert row.summary.request_taken == len(self.asked)
        assert row.summary.daemon_request_taken >= max((each.daemon_number for each in taken), default=0)
        assert taken == [each for each in self.asked if each in taken or each not in self.lost]
        return self.seen


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder, announced = tmp_path_factory.mktemp("histories"), []
    database = open_database(folder / "farmd.db")
    board = Board(ShotStore(database), lambda: Moment(0, time.time()), announced.append, print)
    yield Store(str(folder)), board, announced
    database.engine.dispose()


@pytest.mark.parametrize("seed", range(24))
def test_every_view_agrees_with_the_model(parts, seed):
    History(seed, *parts).play(150)


def test_the_histories_reach_every_ending_and_both_kinds_of_damage(parts):
    wanted, seeds = {"done", "failed", "cancelled", "hole", "torn", "announced"}, iter(range(100, 120))
    while wanted:
        wanted -= set(+History(next(seeds), *parts).play(150))


def test_a_shot_that_has_lost_a_frames_line_does_not_end_as_done_and_can_be_resumed():
    state = State(2, entries=[e.Verdict(1, FrameState.DONE), e.Finishing(Step.COMMAND), e.Opened()])
    assert state.ending(0).state == "failed"
    state.apply(e.Ended(ShotState.DONE, 0, 0))  # its last process still knew of that frame
    state.apply(e.Request(Action.RESUME, 0))
    assert state.may_render
