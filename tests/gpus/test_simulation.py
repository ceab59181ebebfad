"""The bundled machines, and steering them."""

import os
import pickle
import subprocess
import sys
import uuid

import pytest

from farmd.core.hardware import FaultKind, GpuProcess, ProcessKind, Xid
from farmd.gpus import steering
from farmd.gpus.sampler import take_reading
from farmd.gpus.simulation import Simulation, bundled_names
from farmd.host.system import current_user
from farmd.protocol import UsageError
from tests.support.pool import states_of

STATES = {
    "a6000-quad": ["free"] * 4,
    "mixed": ["free"] * 2,
    "slurm-node": ["free"] * 4,
    "stubborn": ["free"] * 4,
    "workstation": ["excluded", "free", "free"],
}


@pytest.fixture
def machine(tmp_path):
    """Opens a machine, and gives its `read` and its UUIDs."""

    def open_machine(name="mixed"):
        read = Simulation(name, str(tmp_path)).read
        return read, [gpu.uuid for gpu in read().gpus]

    return open_machine


@pytest.mark.parametrize("name", STATES)
def test_a_bundled_machine_is_labelled_and_in_its_states(machine, name):
    snapshot = machine(name)[0]()
    assert (snapshot.simulated, states_of(snapshot)) == (name, STATES[name])
    assert [gpu.bus_id for gpu in snapshot.gpus] == sorted(gpu.bus_id for gpu in snapshot.gpus)
    assert all(gpu.power_limit_w and (gpu.minor is None) == gpu.wddm for gpu in snapshot.gpus)
    assert pickle.loads(pickle.dumps(snapshot)) == snapshot


def test_bundled_uuids_are_well_formed_and_distinct(machine):
    uuids = [each for name in bundled_names() for each in machine(name)[1]]
    assert len(set(uuids)) == sum(map(len, STATES.values()))
    assert uuids == [f"GPU-{uuid.UUID(each[4:])}" for each in uuids]


def test_the_quad_has_two_pairs_two_sockets_and_a_small_shm(machine):
    read, uuids = machine("a6000-quad")
    snapshot = read()
    pairs = [sorted(map(uuids.index, pair)) for pair, link in snapshot.links.items() if link.peer_to_peer]
    assert (sorted(pairs), len(snapshot.links), snapshot.shm_total_mib) == ([[0, 3], [1, 2]], 6, 64)
    assert [gpu.cpus[0] for gpu in snapshot.gpus] == [0, 0, 8, 8]


def test_the_stubborn_minors_are_out_of_order(machine):
    assert [gpu.minor for gpu in machine("stubborn")[0]().gpus] == [2, 3, 0, 1]


@pytest.mark.parametrize("name", ["workstaton", "missing.xml", ".", "nul\0"])
def test_an_unknown_machine_is_refused_with_the_list(machine, name):
    with pytest.raises(UsageError, match=", ".join(STATES)):
        machine(name)


def test_a_simulation_does_not_import_the_driver_binding(tmp_path):
    code = "import sys; from farmd.gpus.sampler import open_source; open_source('mixed', '.')()"
    subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit('pynvml' in sys.modules)"], cwd=tmp_path, check=True
    )


def test_an_occupant_shows_until_it_ends(machine, spawn, tmp_path):
    read, uuids = machine()
    idle = read()
    child = spawn([sys.executable, "-c", "input()"])
    steering.occupy(tmp_path, uuids[1], 9000, 80, pid=child.pid)
    untouched, gpu = read().gpus
    (process,) = gpu.processes
    assert (process.pid, process.memory_mib, process.user) == (child.pid, 9000, current_user())
    assert process.ancestors[0] == os.getpid()
    assert (gpu.memory_used_mib, gpu.load_percent, untouched) == (9000, 80, idle.gpus[0])
    assert gpu.temperature_c > idle.gpus[1].temperature_c
    assert idle.gpus[1].power_w < gpu.power_w < gpu.power_limit_w
    child.kill()
    child.wait()
    assert read() == idle
    assert not os.listdir(steering.steering_folder(tmp_path))


def test_occupying_again_replaces_the_figures_and_vacating_clears_every_card(machine, tmp_path):
    read, uuids = machine()
    for card, memory_mib in ((0, 100), (0, 700), (1, 300)):
        steering.occupy(tmp_path, uuids[card], memory_mib, kind="graphics")
    assert [(gpu.memory_used_mib, gpu.processes[0].kind) for gpu in read().gpus] == [
        (700, ProcessKind.GRAPHICS),
        (300, ProcessKind.GRAPHICS),
    ]
    steering.vacate(tmp_path)
    assert [gpu.processes for gpu in read().gpus] == [(), ()]


def test_wddm_counts_an_occupants_memory_only_in_the_total(machine, tmp_path):
    read, uuids = machine("workstation")
    before = read().gpus[0]
    steering.occupy(tmp_path, uuids[0], 5000)
    gpu = read().gpus[0]
    assert gpu.memory_used_mib == before.memory_used_mib + 5000
    assert (gpu.processes[:-1], gpu.processes[-1].memory_mib) == (before.processes, None)


def test_overrides_add_up_win_over_occupants_and_can_be_undone(machine, tmp_path):
    read, uuids = machine()
    steering.occupy(tmp_path, uuids[0], 2000, 10)
    occupied = read().gpus[0]
    steering.set_card(tmp_path, uuids[0], load_percent=100, processes=None)
    steering.set_card(tmp_path, uuids[0], lost=True)
    gpu = read().gpus[0]
    assert (gpu.load_percent, gpu.processes, gpu.lost, gpu.memory_used_mib) == (100, None, True, 2000)
    steering.reset_card(tmp_path, uuids[0])
    assert (read().gpus[0].load_percent, read().gpus[0].lost) == (occupied.load_percent, False)


def test_made_up_processes_can_be_set(machine, tmp_path):
    read, uuids = machine()
    processes = (GpuProcess(7, ProcessKind.BOTH, 642, "python", "render", ancestors=(5,)),)
    steering.set_card(tmp_path, uuids[0], processes=processes, cpus=(1, 2))
    gpu = pickle.loads(pickle.dumps(read())).gpus[0]
    assert (gpu.processes, gpu.cpus) == (processes, (1, 2))


def test_a_removed_card_takes_its_links_along_and_no_card_is_a_fault(machine, tmp_path):
    read, uuids = machine()
    steering.remove_card(tmp_path, uuids[0])
    assert ([gpu.index for gpu in read().gpus], read().links) == ([1], {})
    steering.remove_card(tmp_path, uuids[1])
    assert read().kind is FaultKind.MISSING


def test_an_xid_is_reported_once(machine, tmp_path):
    read, uuids = machine()
    steering.raise_xid(tmp_path, uuids[1], 31)
    steering.raise_xid(tmp_path, uuids[1], 79)
    assert set(read().xids) == {Xid(uuids[1], 31), Xid(uuids[1], 79)}
    assert read().xids == ()


@pytest.mark.parametrize("mode", ["missing", "not_loaded", "mismatch"])
def test_a_driver_fault_lasts_until_the_mode_changes(machine, tmp_path, mode):
    read, _ = machine()
    healthy = read()
    steering.set_driver(tmp_path, mode)
    assert pickle.loads(pickle.dumps(read())).kind is FaultKind(mode)
    steering.set_driver(tmp_path, "ok")
    assert read() == healthy


def test_ram_can_be_steered(machine, tmp_path):
    read, _ = machine("workstation")
    steering.set_machine(tmp_path, ram_available_mib=2048)
    assert (read().ram_total_mib, read().ram_available_mib) == (65536, 2048)


def test_a_damaged_steering_file_is_a_fault_not_an_exception(machine, tmp_path):
    read, _ = machine()
    steering.set_driver(tmp_path, "ok")
    (tmp_path / "simulation" / "driver.json").write_text("{")
    assert take_reading(read).kind is FaultKind.FAILED


@pytest.mark.parametrize(
    "mistake",
    [
        lambda home: steering.set_driver(home, "sulk"),
        lambda home: steering.set_card(home, "GPU-1", sulk=True),
        lambda home: steering.set_card(home, "../sulk", lost=True),
        lambda home: steering.set_machine(home, sulk=1),
        lambda home: steering.occupy(home, "GPU-1", 1, kind="sulk"),
    ],
)
def test_a_steering_mistake_is_raised_in_the_caller(tmp_path, mistake):
    with pytest.raises(ValueError, match="sulk"):
        mistake(tmp_path)
