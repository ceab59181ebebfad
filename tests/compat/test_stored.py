"""What each release stored, and what users wrote for it, opens whole."""

import contextlib
import re
import shlex
import shutil
import sqlite3
import subprocess
import time

import pytest

from farmd.gpus import steering
from tests.compat.folders import OUTPUT, RENDERER, Folder
from tests.compat.releases import lost
from tests.support.chat import Chat
from tests.support.farm import bearer, python
from tests.support.needs import REPOSITORY
from tests.support.waiting import until

# Measured afresh, or sentences for people.
PASSING = {
    "reason",
    "load_percent",
    "power_w",
    "temperature_c",
    "memory_used_mib",
    "processes",
    "duration_s",
    "gpu_hours",
    "mean_load_percent",
    "measured_s",
    "busy_s",
}
PROFILES = {
    "lumen.toml": """
        executables = ["lumen"]
        scenes = [".lum"]
        unset = ["LUMEN_CARD_*"]
        [[gpu]]
        unless = ["--device cpu"]
        remove = ["--card NUMBERS"]
        args = ["--card", "{gpu}"]
        env = { LUMEN_ON = "{uuids}" }
        position = "before_scene"
        native = true
        [frames]
        remove = ["--range VALUE"]
        args = ["--range", "{start}:{end}:{step}"]
        [output]
        frame = ['frame (\\d+) begins']
        progress = ['pass (\\d+) of (\\d+)']
        [output.failures]
        "Lumen ran short of memory" = 'out of device memory'
    """,
    "cinema4d.toml": 'extends = "cinema4d"\nmask = "native"\n',
}


# The folder of a release's own profiles.
BUNDLED = {"1.0.0": "farmd/profiles/bundled", "1.1.0": "farmd/profiles/renderers"}


def every_setting(old, webhook):
    """The release's example with each line in force, but for `webhook_file`, which rules out `webhook`."""
    example = (old.source / "deploy/config.example.toml").read_text()
    settings = re.sub(r"(?m)^#(?=[a-z])(?!webhook_file)", "", example)
    settings = re.sub(r"(?m)^webhook = .*", f'webhook = "{webhook}"', settings)
    return settings.replace('"0.0.0.0"', '"127.0.0.1"').replace("/studio/farmd/profiles", "more")


def installed_unit(old):
    """The command of the unit that `farmd service install` writes."""
    unit = (old.source / "deploy/systemd/farmd.service").read_text()
    return [old.python, *shlex.split(re.search(r"(?m)^ExecStart=(.*)", unit)[1])[1:]]


def echoing(folder, name):
    """A renderer that prints its arguments, and the variables that choose its cards."""
    path = folder / name
    path.write_text('#!/bin/sh\necho "$@"; env | grep -E "^(CUDA|LUMEN|REDSHIFT_GPU|FARMD_GPU)" | sort\n')
    path.chmod(0o755)
    return path


def test_the_database(old, new_farm):
    farm = old.serve(new_farm("a6000-quad", start=False))
    admin, labels = farm.admin, {"owner": "Zoë", "label": "it's <b>", "job": "sh_010", "frame": "11-20"}
    farm.release(farm.lease(count=2, **labels))
    assert old.command(farm, "run", "--", *python("exit(3)"))[0] == 3
    farm.http.delete(f"/lease/{farm.lease(ttl_s=60)['id']}?force=true", headers=admin).raise_for_status()
    until(lambda: set(farm.states()) == {"free"})
    pin = {"mode": "exclude", "reason": "loud fan", "for_s": 7200}
    farm.http.put("/gpus/0/pin", json=pin, headers=admin).raise_for_status()
    steering.raise_xid(farm.home, farm.uuid(1), 79)
    until(lambda: farm.states()[1] == "unhealthy")
    keyed = {
        "json": {"gpus": ["2"], "share_gib": 8, "priority": 3, **labels},
        "headers": {"Idempotency-Key": "k" * 32},
    }
    held = farm.http.post("/lease", **keyed).json()
    # A revoked lease whose holder has not stopped yet.
    survivor = farm.adopt(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
    revoked = farm.lease(gpus=["3"], pid=survivor.pid)
    farm.http.delete(f"/lease/{revoked['id']}", headers=admin).raise_for_status()

    routes = ("/gpus", "/leases", "/history", "/history/actions", "/history/hours?q=sh_010")
    if old.version != "1.0.0":
        booking = {"gpu": "2", "start": time.time() + 86_400, "for_s": 3600, "reason": "dailies"}
        farm.http.post("/bookings", json=booking).raise_for_status()
        routes += ("/bookings",)
    then = {route: farm.http.get(route).json() for route in routes}
    for lease in then["/leases"]:  # a daemon that was away cannot call a live lease unused
        lease["receipt"]["verdict"] = "unknown"
    assert farm.states() == ["excluded", "unhealthy", "leased", "draining"]
    assert len(then["/history"]) >= 3
    assert len(then["/history/actions"]) >= 3
    farm.kill()
    old.upgrade()
    farm.start()

    assert not lost(then, {route: farm.http.get(route).json() for route in routes}, PASSING)
    assert farm.admin == admin
    again = farm.http.post("/lease", **keyed).json()
    assert (again["id"], again["token"]) == (held["id"], held["token"])
    assert farm.http.post(f"/lease/{held['id']}/renew", headers=bearer(held)).status_code == 200
    farm.release(held)
    assert farm.states()[3] == "draining"
    survivor.kill()
    until(lambda: farm.states() == ["excluded", "unhealthy", "free", "free"])


def test_a_backup_that_has_no_write_ahead_log(old, new_farm):
    farm, restored = old.serve(new_farm(start=False)), new_farm(start=False)
    farm.release(grant := farm.lease())
    with contextlib.closing(sqlite3.connect(farm.home / "farmd.db")) as database:
        database.execute("VACUUM INTO ?", [str(restored.home / "farmd.db")])
    assert [lease["id"] for lease in restored.start().get("/history")] == [grant["id"]]


@pytest.fixture
def chat():
    with Chat() as server:
        yield server


def test_settings_profiles_shims_and_the_unit(old, chat, new_farm, tmp_path):
    farm = new_farm(settings=every_setting(old, chat.url), start=False)
    farm.serve = [*installed_unit(old), "--simulate=workstation"]
    farm.start()
    for folder, (name, text) in zip(("more", "profiles"), PROFILES.items(), strict=True):
        (farm.home / folder).mkdir()
        (farm.home / folder / name).write_text(text)
    shims = []
    for name, arguments in (("lumen", "--card 0 1 a.lum"), ("Commandline", "-render a.c4d -redshift-gpu 0")):
        status, path = old.command(farm, "shim", echoing(tmp_path, name), "--gpus", "2", "--quiet")
        assert status == 0, path
        shims.append([path.strip(), *arguments.split()])

    def behaviour():
        refusal = farm.http.post("/lease", json={"ram_gib": 97}).json()
        printed = [
            subprocess.check_output(shim, env=farm.env | {"LUMEN_CARD_0": "1"}, text=True) for shim in shims
        ]
        return farm.states()[:2], refusal["code"], printed

    then = behaviour()
    assert then[:2] == (["excluded", "free"], "never")
    assert then[2][0].startswith("--card 0 a.lum\n")
    assert "-redshift-gpu 2\n" in then[2][1]
    old.upgrade()
    farm.restart()
    assert behaviour() == then


def test_every_setting_is_still_in_the_manual(old):
    """tests/docs checks that the manual's settings are those that the daemon takes."""

    def keys(root):
        return set(re.findall(r"(?m)^#([a-z_]+) = ", (root / "deploy/config.example.toml").read_text()))

    manual = (REPOSITORY / "docs/settings.md").read_text()
    assert "power_budget_w" in keys(old.source)
    assert [key for key in keys(old.source) if not re.search(rf"[`.]{key}`", manual)] == []


def test_a_studios_copies_of_the_releases_profiles(old, new_farm, tmp_path):
    """They show each key in use."""
    farm = new_farm(start=False)
    shutil.copytree(old.source / BUNDLED[old.version], farm.home / "profiles")
    names = [path.stem for path in (farm.home / "profiles").glob("*.toml")]
    lines = ("blender -b a.blend -f 3", "Render -r redshift a.mb", "husk -R Karma a.usd", "Nuke -x a.nk")
    commands = [[echoing(tmp_path, name), *words] for name, *words in map(str.split, lines)]

    def behaviour():
        grants = [
            farm.http.post("/preview", json={"renderer": name}).raise_for_status().json() for name in names
        ]
        printed = [old.output(farm, "run", "--gpus", "2", "--", *command) for command in commands]
        return [(sorted(grant["env"]), len(grant["args"])) for grant in grants], printed

    old.serve(farm)
    then = behaviour()
    assert len(names) > 15
    old.upgrade()
    farm.restart()
    assert behaviour() == then


def test_the_records_of_farmd_render(old, new_farm, tmp_path):
    farm = old.serve(new_farm(start=False))
    output = () if old.version == "1.0.0" else OUTPUT
    folders = {(): Folder(tmp_path / "prójekt 1", "fail-3"), ("--resume",): Folder(tmp_path / "b", "fail-3")}

    def render(folder, *options):
        line = ["render", "--frames", "1-4", "--retries", "0", *output, *options, "--", *RENDERER, "{frame}"]
        return old.command(farm, *line, cwd=folder.path)

    assert [render(folder)[0] for folder in folders.values()] == [1, 1]
    shots_then = [] if old.version == "1.0.0" else farm.get("/shots")
    frames_then = [farm.get(f"/shots/{shot['id']}/frames") for shot in shots_then]
    old.upgrade()
    farm.restart()
    assert not lost(shots_then, farm.get("/shots"), {"previews_since"})
    assert not lost(frames_then, [farm.get(f"/shots/{shot['id']}/frames") for shot in shots_then])
    for options, folder in folders.items():
        folder.mend()
        status, said = render(folder, *options)
        assert (status, folder.frames()) == (0, [1, 2, 3, 3, 4]), said
