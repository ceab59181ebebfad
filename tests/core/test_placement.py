import random
from itertools import combinations

import pytest

from farmd.core.hardware import GpuProcess, Link, Snapshot
from farmd.core.model import Need
from farmd.core.placement import Offer, place
from tests.support.pool import Bench, gpu


def random_links(rng, cards):
    def link():
        nvlink = rng.random() < 0.15
        return Link(nvlink, nvlink or rng.random() < 0.3, rng.choice([10, 20, 30, 40, 50]))

    return {frozenset((a.uuid, b.uuid)): link() for a, b in combinations(cards, 2)}


def connectedness(cards, links):
    pairs = [links[frozenset((a.uuid, b.uuid))] for a, b in combinations(cards, 2)]
    return (
        sum(p.nvlink for p in pairs),
        sum(p.peer_to_peer for p in pairs),
        -sum(p.pci_distance for p in pairs),
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_chosen_set_is_as_well_connected_as_brute_force_finds(seed):
    rng = random.Random(seed)
    for _ in range(60):
        cards = [
            gpu(
                index,
                name=rng.choice("AAAB"),
                power_limit_w=rng.choice([200, 350]),
                load_percent=rng.randrange(29),
            )
            for index in range(rng.randint(2, 8))
        ]
        links, power_w = random_links(rng, cards), rng.choice([700, 1200, 9999])
        need = Need(count=rng.randint(2, len(cards)), mixed_models=rng.random() < 0.5)
        offers = [Offer(card, card.power_limit_w, has_outsiders=rng.random() < 0.2) for card in cards]
        possible = [
            chosen
            for chosen in combinations(cards, need.count)
            if sum(card.power_limit_w for card in chosen) <= power_w
            if need.mixed_models or len({card.name for card in chosen}) == 1
        ]
        found = place(need, offers, links, power_w, offers)
        if not possible:
            assert found is None
            continue
        assert found.gpus in possible
        assert connectedness(found.gpus, links) == max(connectedness(chosen, links) for chosen in possible)


@pytest.mark.parametrize(("size", "count"), [(16, 8), (64, 8), (64, 32)])
def test_a_large_machine_gives_a_whole_nvlink_island(size, count):
    cards, islands = [gpu(index) for index in range(size)], size // count
    links = {
        frozenset((a.uuid, b.uuid)): Link((a.index - b.index) % islands == 0, True, 50)
        for a, b in combinations(cards, 2)
    }
    bench = Bench(Snapshot(tuple(cards), links))
    lease = bench.ask(count=count)
    assert len({index % islands for index in bench.indexes(lease)}) == 1
    assert bench.pool.held[lease.id].placement == "joined by NVLink"


def test_one_card_does_not_break_up_a_good_pair():
    cards = tuple(gpu(index) for index in range(3))
    bench = Bench(Snapshot(cards, {frozenset((cards[0].uuid, cards[1].uuid)): Link(peer_to_peer=True)}))
    assert bench.indexes(bench.ask()) == [2]


@pytest.mark.parametrize(
    "drawback",
    [
        {"temperature_c": 78},
        {"load_percent": 25},
        {"memory_used_mib": 642, "processes": (GpuProcess(9, memory_mib=642),)},
    ],
)
def test_a_worse_card_is_picked_last_but_is_picked(drawback):
    bench = Bench([gpu(0, **drawback), gpu(1, temperature_c=35)])
    assert [bench.indexes(bench.ask()) for _ in range(2)] == [[1], [0]]


def test_a_lent_display_card_comes_after_even_a_hot_card_with_a_stranger():
    stranger = {"temperature_c": 90, "processes": (GpuProcess(9),)}
    bench = Bench([gpu(0, display_active=True), gpu(1, **stranger)], include=("0",))
    assert [bench.indexes(bench.ask()) for _ in range(2)] == [[1], [0]]


def test_without_topology_it_says_so_and_carries_on():
    bench = Bench([gpu(0), gpu(1), gpu(2)])
    lease = bench.ask(count=2)
    assert bench.indexes(lease) == [0, 1]
    assert "no topology" in bench.pool.held[lease.id].placement
