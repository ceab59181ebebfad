"""The five situations that farmd exists to fix, each on its simulated machine."""

import pytest

from farmd.gpus import steering
from farmd.gpus.simulation import load_machine
from tests.support.farm import cards_of, finish, python
from tests.support.waiting import until

MASK = python("import os; print(os.environ['CUDA_VISIBLE_DEVICES'])")
# Its child ignores the mask, sheds its environment, and opens the card that it is told to.
STRAYS = """
import subprocess, sys
code = "import os, sys, farmd.gpus.steering as s; s.occupy(*sys.argv[1:], 900); print(os.getpid()); input()"
subprocess.run([sys.executable, "-u", "-c", code, *sys.argv[1:]], env={})
"""


def test_workstation_two_tasks_land_on_1_and_2_and_a_third_takes_the_first_card_freed(farm):
    runs = [farm.hold() for _ in range(3)]
    first_lines = [run.stderr.readline() for run in runs]
    (third,) = (run for run, line in zip(runs, first_lines, strict=True) if "waiting for a card" in line)
    running = {cards_of(run): run for run in runs if run is not third}
    assert running.keys() == {"1", "2"}
    finish(running["2"])
    assert cards_of(third) == "2"
    assert farm.states() == ["excluded", "leased", "leased"]


def test_workstation_ram_is_budgeted(new_farm):
    farm = new_farm(settings="include = [0]\ndefault_ram_gib = 24")
    first, second = farm.hold(), farm.hold("--ram", "24")
    assert {cards_of(first), cards_of(second)} == {"1", "2"}
    third = farm.hold()
    assert "waiting for RAM: it needs 24 GiB" in third.stderr.readline()
    finish(first)
    assert cards_of(third)


def test_one_card_pc_is_told_at_once_how_to_lend_its_card(new_farm):
    farm = new_farm(start=False)
    for spare in load_machine("workstation").gpus[1:]:
        steering.remove_card(farm.home, spare.uuid)
    refused = farm.start().command("run", "--", *MASK)
    assert (refused.returncode, refused.stdout) == (69, "")
    assert "GPU 0: it drives a monitor; `farmd include 0` lends it" in refused.stderr
    farm.command("include", "0")
    assert farm.command("run", "--", *MASK).stdout.strip() == farm.uuid(0)


def test_mixed_the_leased_card_is_the_card_used_and_models_and_power_are_kept_apart(new_farm):
    farm = new_farm("mixed", settings="power_budget_w = 630")
    fastest_first = {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    assert farm.command(
        "run", "--model", "titan", "--", *MASK, env=fastest_first
    ).stdout.strip() == farm.uuid(0)
    refused = farm.command("run", "--count", "2", "--", *MASK)
    assert (refused.returncode, "--mixed-models" in refused.stderr) == (69, True)
    assert farm.command("run", "--count", "2", "--mixed-models", "--", *MASK).stdout.count("GPU-") == 2

    farm = new_farm("mixed", settings="power_budget_w = 500")
    first = farm.hold("--model", "3090")
    assert cards_of(first) == "1"
    second = farm.hold()
    assert "waiting for power: it needs 280 W, and 150 W" in second.stderr.readline()
    finish(first)
    assert cards_of(second) == "0"


def test_slurm_node_each_process_gets_its_own_card_from_within_the_grant(new_farm):
    farm = new_farm("slurm-node")
    runs = [farm.hold(env={"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_JOB_ID": "77"}) for _ in range(4)]
    assert sorted(map(cards_of, runs)) == ["0", "1", "2", "3"]
    assert [finish(run) for run in runs] == [0] * 4

    narrow = {"CUDA_VISIBLE_DEVICES": f"{farm.uuid(3)},{farm.uuid(2)}"}
    assert {cards_of(farm.hold(env=narrow)) for _ in range(2)} == {"2", "3"}
    assert farm.command("run", "--wait", "0", "--", *MASK, env=narrow).returncode == 75
    assert farm.command("run", "--gpus", "0", "--", *MASK, env=narrow).returncode == 69
    assert farm.command("run", "--", *MASK, env={"CUDA_VISIBLE_DEVICES": ""}).returncode == 69


def test_opencue_naming_the_display_card_is_refused_with_the_setting_that_helps(farm):
    booked = {"CUE_GPU_CORES": "0", "CUE_GPUS": "1"}
    refused = farm.command("run", "--", *MASK, env=booked)
    assert (refused.returncode, 'opencue = "count"' in refused.stderr) == (69, True)
    (farm.home / "config.toml").write_text('[run]\nopencue = "count"')
    assert farm.command("run", "--", *MASK, env=booked).stdout.strip() == farm.uuid(1)
    assert farm.command("run", "--count", "2", "--", *MASK, env=booked).returncode == 69


def test_a6000_quad_pairs_have_peer_to_peer_and_a_wider_lease_warns_of_dev_shm(new_farm):
    farm = new_farm("a6000-quad")
    pairs = [farm.hold("--count", "2") for _ in range(2)]
    assert set(map(cards_of, pairs)) == {"1,2", "0,3"}
    assert not any("/dev/shm" in pair.communicate("")[1] for pair in pairs)
    wide = farm.command("run", "--count", "3", "--", *MASK)
    assert wide.stderr.count("/dev/shm holds only 64 MiB") == 1
    assert "--shm-size=1g" in wide.stderr


@pytest.mark.parametrize(("opens", "verdict"), [(2, "ran on ANOTHER card"), (0, "ran on the leased card")])
def test_stubborn_a_job_that_strays_is_reported(new_farm, opens, verdict):
    farm = new_farm("stubborn")
    run = farm.spawn("run", "--gpus", "0", "--", *python(STRAYS, farm.home, farm.uuid(opens)))
    pid = int(run.stdout.readline())
    expected = [f"leased GPU 0, running on GPU 2 (pid {pid})"] if opens else []
    until(lambda: farm.leases()[0]["receipt"]["verdict"] in ("stray", "confirmed"))
    assert farm.leases()[0]["warnings"] == expected
    log = run.communicate("\n")[1]
    assert verdict in log.splitlines()[-1]
    assert [
        line.removeprefix("farmd: warning: ") for line in log.splitlines() if "warning" in line
    ] == expected
    (ended,) = farm.get("/history")
    assert (ended["warnings"], ended["receipt"]["peak_memory_mib"]) == (expected, None if opens else 900)


def test_sharers_run_together_by_promise_while_an_exclusive_task_waits(farm):
    sharers = [farm.hold("--share", "7", "--gpus", "1") for _ in range(3)]
    assert list(map(cards_of, sharers)) == ["1"] * 3
    exclusive = farm.hold("--gpus", "1")
    assert "shared by 3 leases, 21.0 GiB promised" in exclusive.stderr.readline()
    assert [finish(sharer) for sharer in sharers] == [0] * 3
    assert cards_of(exclusive) == "1"
