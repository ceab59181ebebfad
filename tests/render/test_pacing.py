"""The policy for several renderers on a card, played against a model of a card."""

import math
import random
from dataclasses import dataclass, replace

import pytest

from farmd.render.card import lineup
from farmd.render.card.growth import Growth
from farmd.render.card.pacing import Mark, Pacing, Room, Start

ROOMY = Room(
    vram_mib=6000,
    free_vram_mib=74_000,
    ram_mib=4000,
    free_ram_mib=100_000,
    cores=2,
    free_cores=14,
    frames_left=100,
)
STEP_S = 0.02


@dataclass
class Scene:
    """Seconds. The defaults are those measured on an H100."""

    prepare_s: float
    card_s: float
    load_s: float = 2
    first_extra_s: float = 2
    shared_speed: float = 0.85  # of the card, while two renderers use it at once
    jitter: float = 0

    def alone_s(self, frames):
        return self.load_s + self.first_extra_s + frames * (self.prepare_s + self.card_s)


@dataclass(eq=False)
class Renderer:
    load_s: float
    is_warm: bool = True
    is_leaving: bool = False
    was_fed: bool = False
    passed_over: int = 0
    start: Start | None = None
    prepare_s: float = 0
    card_s: float = 0

    @property
    def is_idle(self):
        return self.load_s <= 0 and not self.start


class Card:
    def __init__(self, scene, per_card=None, room=ROOMY, has_load=True):
        self.scene, self.room, self.has_load, self.pacing = scene, room, has_load, Pacing(per_card)
        self.now = self.busy_s = self.shared_s = 0
        self.renderers, self.counts, self.dice = [], [], random.Random(1)

    def mark(self):
        return Mark(self.now, self.busy_s * self.has_load, self.now * self.has_load)

    def start(self, renderer, running):
        scene = self.scene
        self.pacing.started(self.mark(), running)
        vary = [1 + self.dice.uniform(-scene.jitter, scene.jitter) for _ in range(2)]
        renderer.prepare_s = scene.prepare_s * vary[0] + scene.first_extra_s * (not renderer.was_fed)
        renderer.card_s = scene.card_s * vary[1]
        renderer.start, renderer.was_fed = Start(self.now, not renderer.was_fed), True

    def work(self, running):
        on_card = [renderer for renderer in running if renderer.prepare_s <= 0]
        self.now += STEP_S
        self.busy_s += STEP_S * bool(on_card)
        self.shared_s += STEP_S * (len(on_card) > 1)
        for renderer in self.renderers:
            renderer.load_s -= STEP_S
        for renderer in running:
            if renderer.prepare_s > 0:
                renderer.prepare_s -= STEP_S
            else:
                renderer.card_s -= STEP_S * (self.scene.shared_speed / len(on_card) if on_card[1:] else 1)

    def render(self, frames):
        """The machine is a model, and every choice is the card worker's own."""
        pacing, left = self.pacing, frames
        while (running := [r for r in self.renderers if r.start]) or left:
            waits, ending = lineup.next_up(pacing, self.renderers, self.now), []
            if left and waits and waits[0][0] <= 0:
                self.start(waits[0][1], len(running))
                left, ending = left - 1, lineup.drop_needless(pacing, self.renderers)
            for renderer in ending or lineup.surplus(self.renderers, pacing.count):
                self.renderers.remove(renderer)
            while lineup.has_room(pacing, self.renderers):
                self.renderers.append(Renderer(self.scene.load_s))
            assert self.renderers
            self.work(running)
            for renderer in (renderer for renderer in running if renderer.card_s <= 0):
                room = replace(self.room, frames_left=left)
                start, renderer.start = renderer.start, None
                is_one_starting = lineup.is_one_starting(self.renderers)
                pacing.rendered(self.mark(), self.now - start.at_s, room, start.is_first, is_one_starting)
                self.counts.append(self.pacing.count)
        return self

    def gain(self):
        return self.scene.alone_s(len(self.counts)) / self.now


@pytest.mark.parametrize("jitter", [0, 0.15])
@pytest.mark.parametrize(("card_s", "count", "gain"), [(8.3, 2, 1.33), (2.2, 4, 2)])
def test_idle_time_is_filled_after_the_first_frame(card_s, count, gain, jitter):
    card = Card(Scene(prepare_s=4, card_s=card_s, jitter=jitter)).render(24)
    assert card.counts[0] == count
    assert card.gain() > gain


def test_a_first_frame_that_idles_the_card_for_a_quarter_of_its_time_is_enough():
    """The heavy shot, on a machine with fast cores."""
    card = Card(Scene(prepare_s=2.65, card_s=8.25, load_s=1, first_extra_s=0.1)).render(24)
    assert (card.counts[0], card.gain() > 1.25) == (2, True)


@pytest.mark.parametrize("card_s", [8.3, 2.2])
def test_a_long_shot_keeps_the_card_busy_with_one_renderer_on_it_at_a_time(card_s):
    card = Card(Scene(prepare_s=4, card_s=card_s)).render(200)
    assert card.busy_s / card.now > 0.93
    assert card.shared_s / card.now < 0.05


@pytest.mark.parametrize("has_load", [True, False])
def test_a_fixed_number_that_starts_together_is_spaced_from_then_on(has_load):
    card = Card(Scene(prepare_s=4, card_s=2.2), per_card=3, has_load=has_load).render(60)
    assert set(card.counts) == {3}
    assert card.gain() > 2.1  # in step with each other, they would gain 1.6


@pytest.mark.parametrize("card_s", [2, 10, 60])
def test_a_scene_that_leaves_no_idle_time_loses_nothing(card_s):
    card = Card(Scene(prepare_s=card_s / 50, card_s=card_s)).render(max(120 // card_s, 4))
    assert card.gain() > 0.97


@pytest.mark.parametrize(
    ("prepare_s", "card_s", "first_extra_s", "gain"), [(1, 2.2, 5, 1.12), (0.7, 6, 8, 0.97)]
)
def test_a_slow_first_frame_does_not_make_the_new_renderers_fight(prepare_s, card_s, first_extra_s, gain):
    """The first scene is the light shot with Persistent Data."""
    scene = Scene(prepare_s, card_s, first_extra_s=first_extra_s)
    assert Card(scene).render(24).gain() > gain


def test_a_tenth_of_idle_time_is_filled():
    assert Card(Scene(prepare_s=0.7, card_s=6, first_extra_s=0.5)).render(40).gain() > 1.05


def test_a_renderer_is_not_judged_before_it_has_loaded():
    card = Card(Scene(prepare_s=2, card_s=2.5, load_s=45)).render(100)
    assert min(card.counts[1:]) > 1
    assert card.gain() > 1.35


def test_a_quick_frame_does_not_squeeze_in_just_before_a_new_renderers_first():
    """The first frame's start-up makes a busy scene look idle, so a renderer is added."""
    card = Card(Scene(prepare_s=0.4, card_s=6, load_s=1, first_extra_s=1.5)).render(24)
    assert (card.counts[0], card.gain() > 1, card.shared_s / card.now < 0.1) == (2, True, True)


def test_a_renderer_that_is_both_idle_and_judged_useless_leaves_only_once():
    pacing, kept, idle = Pacing(None), Renderer(0, start=Start(0)), Renderer(0, passed_over=9)
    assert (lineup.drop_needless(pacing, [kept, idle]), pacing.count) == ([idle], 1)


@pytest.mark.parametrize("seed", range(30))
def test_any_scene_gets_through_and_is_hardly_slower_than_alone(seed):
    dice = random.Random(seed)
    card_s = dice.uniform(1, 8)
    prepare_s = card_s * 2 ** dice.uniform(-6, 1)
    scene = Scene(prepare_s, card_s, dice.uniform(0.5, 4), dice.uniform(0, 4), dice.uniform(0.8, 1))
    assert Card(scene).render(math.ceil(150 / card_s)).gain() > 0.98


def test_a_renderer_that_did_not_help_is_removed_and_tried_ever_more_seldom():
    class Crawling(Card):
        """Two scenes do not fit, so the card reads them from RAM."""

        def start(self, renderer, running):
            super().start(renderer, running)
            renderer.card_s *= 1 if len(self.renderers) == 1 else 2

    counts = Crawling(Scene(prepare_s=4, card_s=7)).render(200).counts
    assert counts[0] == 2
    assert counts[8] == 1
    assert counts.count(2) <= 24


@pytest.mark.parametrize(
    ("shortage", "count", "word"),
    [
        ({"vram_mib": 40_000, "free_vram_mib": 41_000}, 1, "the card's memory"),
        ({"vram_mib": 30_000, "free_vram_mib": 50_000}, 2, "the card's memory"),
        ({"free_ram_mib": 10_000}, 3, "RAM"),
        ({"cores": 7, "free_cores": 1}, 1, "the cores"),
        ({"cores": 7, "free_cores": 9}, 3, "the cores"),
        ({"frames_left": 1}, 1, "the frames left"),
    ],
)
def test_the_scarcest_resource_decides_and_is_named(shortage, count, word):
    pacing = Pacing(None)
    pacing.started(Mark(0, 0, 0), 0)
    decision = pacing.rendered(Mark(10, 2, 10), 10, replace(ROOMY, **shortage))
    assert pacing.count == count
    assert f"{word} allowed" in decision.why


def test_nothing_is_added_with_no_load_figure_or_for_a_render_on_the_cpu():
    assert set(Card(Scene(4, 2.2), has_load=False).render(10).counts) == {1}
    assert set(Card(Scene(4, 0.02)).render(10).counts) == {1}


def test_a_number_that_ran_out_of_memory_never_comes_back():
    card = Card(Scene(prepare_s=4, card_s=2.2)).render(12)
    card.pacing.limit(2)
    assert set(card.render(100).counts[12:]) == {2}


def test_work_on_frames_that_have_not_ended_does_not_widen_the_spacing():
    pacing = Pacing(None)
    pacing.started(Mark(0, 0, 0), 0)
    pacing.rendered(Mark(10, 4, 10), 10, ROOMY, is_first=True)
    pacing.rendered(Mark(20, 12, 20), 10, ROOMY)  # the third frame has been on the card too
    assert (pacing.count, pacing.gap_s) == (3, 4)


def test_spacing_never_leaves_the_card_with_nothing_running():
    pacing = Pacing(None)
    pacing.started(Mark(0, 0, 0), 0)
    pacing.rendered(Mark(100, 60, 100), 100, ROOMY)
    pacing.started(Mark(100, 60, 100), 0)
    assert pacing.wait_s(Start(100), []) == 0
    assert pacing.wait_s(Start(100), [Start(100)]) == 60
    assert pacing.wait_s(Start(500), [Start(100), Start(200)]) == math.inf


@pytest.mark.parametrize(
    ("sizes_mib", "free_mib", "restarted_after"),
    [
        ([4000, 5000, 6000, 7000, 8000], 60_000, 4),
        ([4000, 7000, 7000, 6900, 7000, 6950], 60_000, None),  # it filled a cache
        ([100, 110, 120, 130, 160, 170], 60_000, None),
        ([4000, 9000, 14_000], 6000, 2),
    ],
)
def test_only_memory_that_keeps_growing_restarts_a_renderer(sizes_mib, free_mib, restarted_after):
    growth = Growth()
    frames = (at for at, size in enumerate(sizes_mib, 1) if growth.keeps_growing(size, free_mib))
    assert next(frames, None) == restarted_after


def test_memory_that_a_frame_needs_anyway_is_no_leak():
    growth = Growth()
    sizes_mib = [1200, 1600, 1900, 2200, 3000, 4000, 5000]
    assert [size for size in sizes_mib if growth.keeps_growing(size, 60_000, needed_mib=3200)] == [5000]
