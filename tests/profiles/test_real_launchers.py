"""Real launchers and real container engines, through `farmd run` and `farmd render`."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.blender import ON_CPU, small_scene
from tests.support.needs import program, require
from tests.support.waiting import until

SHOW_MASK = "import os; print('mask:', os.environ.get('CUDA_VISIBLE_DEVICES'))"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return small_scene(program("blender"), tmp_path_factory.mktemp("scene"))


def needs_root():
    require(hasattr(os, "geteuid") and os.geteuid() == 0, "needs root")


@pytest.mark.parametrize("launcher", ["nice -n 5", "env -i HOME=/tmp", "xvfb-run -a -e /dev/null", "sudo -n"])
def test_blender_renders_behind_a_launcher(farm, scene, tmp_path, launcher):
    name, *options = launcher.split()
    if name == "sudo":
        needs_root()
    blender = [program(name), *options, program("blender"), "-b", scene, "-o", tmp_path / "f#"]

    # No simulated card can render, so only a Blender that escaped its profile would make an image.
    ran = farm.command("run", "--gpus", 2, "--", *blender, "--python-expr", SHOW_MASK, "-f", 1)
    assert f"mask: {farm.uuid(2)}\n" in ran.stdout
    assert "Cycles found no device of the chosen type" in ran.stderr
    assert list(tmp_path.glob("*.png")) == []

    shot = farm.command("render", "--frames", "2-3", "--gpus", 1, "--", *blender, "-a", *ON_CPU, cwd=tmp_path)
    assert shot.returncode == 0, shot.stderr
    assert sorted(image.name for image in tmp_path.glob("*.png")) == ["f2.png", "f3.png"]
    assert {lease["renderer"] for lease in farm.get("/history")} == {"blender"}


@pytest.fixture
def image(tmp_path):
    """A container's files: BusyBox, and a stand-in for Octane that prints its arguments and variables."""
    needs_root()
    root = tmp_path / "image"
    for folder in ("bin", "dev", "etc", "proc", "sys", "tmp"):
        (root / folder).mkdir(parents=True)
    shutil.copy(program("busybox"), root / "bin")
    for name in ("sh", "env", "sleep"):
        (root / "bin" / name).symlink_to("busybox")
    (root / "bin/octane").write_text('#!/bin/sh\necho "arguments=$*"\nexec env\n')
    (root / "bin/octane").chmod(0o755)
    return root


def variables_in(result):
    assert result.returncode == 0, result.stderr
    return dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)


@pytest.fixture
def podman(farm, image, tmp_path):
    """A real Podman with a store and mounts of its own. Each card's CDI entry sets a variable, CARD_N."""
    cards = [
        {"name": gpu["uuid"], "containerEdits": {"env": [f"CARD_{gpu['index']}=1"]}}
        for gpu in farm.get("/gpus")
    ]
    cards.append({"name": "all", "containerEdits": {"env": ["CARD_ALL=1"]}})
    (tmp_path / "run/cdi").mkdir(parents=True)
    (tmp_path / "run/cdi/gpu.json").write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": cards})
    )
    options = f"--root {tmp_path}/store --runroot /run/store --storage-driver vfs --events-backend none"
    # crun cannot work beside the older kind of cgroup, even when it is told to use none.
    (tmp_path / "podman").write_text(
        f"#!/bin/sh\nexec unshare --mount sh -ec 'mount --bind {tmp_path}/run /run; "
        'mount -t cgroup2 none /sys/fs/cgroup 2>/dev/null || true; exec "$@"\' sh '
        f'{program("podman")} {options} --cgroup-manager cgroupfs --runtime {program("crun")} "$@"\n'
    )
    (tmp_path / "podman").chmod(0o755)
    archive = shutil.make_archive(str(image), "tar", image)
    subprocess.run([tmp_path / "podman", "import", "--quiet", archive, "localhost/tiny"], check=True)
    yield tmp_path / "podman"
    subprocess.run([tmp_path / "podman", "rm", "--all", "--force", "--time", "0"], check=True)


def test_setsid_does_not_return_before_its_command(used_farm):
    assert used_farm.command("run", "--", program("setsid"), "sh", "-c", "exit 7").returncode == 7


@pytest.mark.parametrize(("command", "cure"), [(["A=1", "true"], "put `env`"), (["ls -l"], "separate words")])
def test_a_command_that_only_a_shell_understands_gets_its_cure(used_farm, command, cure):
    result = used_farm.command("run", "--", *command)
    assert (result.returncode, cure in result.stderr) == (127, True)


PLAIN = ["--network=none", "--cgroups=disabled", "--ulimit=nofile=1024", "--ulimit=nproc=1024"]


def test_a_real_container_behind_sudo_gets_the_leased_card_alone_and_ends_with_its_lease(farm, podman):
    start = [program("sudo"), "-n", podman, "run", *PLAIN, "--pull=never", "--device", "nvidia.com/gpu=all"]
    start.append("localhost/tiny")
    seen = variables_in(farm.command("run", "--gpus", 2, "--", *start, "octane", "-g", 2, "a.ocs"))
    assert [name for name in seen if name.startswith("CARD_")] == ["CARD_2"]
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["arguments"]) == (farm.uuid(2), "-g 0 a.ocs")

    def running():
        return subprocess.check_output([podman, "ps", "--quiet"]).split()

    task = farm.spawn("run", "--gpus", 2, "--", *start, "sleep", 600)
    until(running, "the container to start", 90)
    task.kill()
    until(lambda: farm.states()[2] == "free", "the card to be free", 90)
    assert running() == []


def test_a_podman_that_knows_the_cards_only_by_number_gets_the_cure(farm, podman, tmp_path):
    described = tmp_path / "run/cdi/gpu.json"
    described.write_text(described.read_text().replace(farm.uuid(2), "gpu2"))
    start = [podman, "run", *PLAIN, "--pull=never", "localhost/tiny"]
    done = farm.command("run", "--gpus", 2, "--", *start, "kick", "a.ass")
    assert (done.returncode > 0, "--device-name-strategy=uuid" in done.stderr) == (True, True)


def test_the_mask_gets_into_a_real_apptainer_that_clears_the_environment(used_farm, image):
    apptainer = program("apptainer")
    start = [apptainer, "--silent", "exec", "--no-privs", "--containall", "--env", "CUDA_VISIBLE_DEVICES=0"]
    seen = variables_in(used_farm.command("run", "--count", 2, "--", *start, image, "octane", "a.ocs"))
    assert seen["CUDA_VISIBLE_DEVICES"] == f"{used_farm.uuid(1)},{used_farm.uuid(2)}"
    assert seen["arguments"] == "-g 0 -g 1 a.ocs"
