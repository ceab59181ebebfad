"""What the gauge makes of its readings of a card of 24,000 MiB, and of 16 cores."""

from types import SimpleNamespace

import pytest

from farmd.render.card import gauge as module
from farmd.render.card.gauge import Gauge


@pytest.mark.parametrize(
    ("readings", "each_mib", "free_mib"),
    [
        pytest.param([(1, 15_000, 2000)], 2000, 9000, id="beside another program"),
        pytest.param([(1, 13_000, None), (1, 15_000, 2000)], 2000, 9000, id="which is read first alone"),
        pytest.param([(1, 15_000, None)], 15_000, 9000, id="the daemon cannot tell"),
        pytest.param([(1, 15_000, 2000), (2, 15_100, 2100)], 2000, 7000, id="a second has just come"),
        pytest.param([(1, 6000, None), (2, 6100, None)], 6000, 12_000, id="and the daemon cannot tell"),
        pytest.param([(1, 15_000, 2000), (2, 19_000, 6000)], 3000, 5000, id="both have grown"),
    ],
)
def test_a_renderers_memory_on_the_card(readings, each_mib, free_mib):
    gauge = Gauge()
    for count, used_mib, own_mib in readings:
        lease = {
            "memory_total_mib": 24_000,
            "memory_used_mib": used_mib,
            "receipt": {"peak_memory_mib": own_mib},
        }
        gauge.read_card(lease, [SimpleNamespace(current=None)] * count)
    room = gauge.room(count, frames_left=100, cards=1)
    assert (room.vram_mib, room.free_vram_mib) == (each_mib, free_mib)


def test_a_burst_of_denoising_does_not_hide_the_idle_cores_of_its_round(monkeypatch):
    machine = SimpleNamespace(now_s=0, cpu_s=0, idle_cores=16)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: machine.now_s))
    monkeypatch.setattr(module, "_idle_cores", lambda: machine.idle_cores)
    monkeypatch.setattr(module, "usable_cores", lambda: 16)
    command = SimpleNamespace(activity=lambda: (machine.cpu_s, 0), pids=list)
    gauge = Gauge()
    for seconds, cores in [(6, 8), (2, 16)] * 2:
        machine.now_s += seconds
        machine.cpu_s, machine.idle_cores = machine.cpu_s + seconds * cores, 16 - cores
        gauge.read_renderers([SimpleNamespace(number=1, command=command)])
        gauge.read_cores()
    room = gauge.room(2, frames_left=100, cards=1)
    assert (room.cores, room.free_cores) == (5, 6)
