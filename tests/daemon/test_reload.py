import json
import os
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.farm import cards_of, finish
from tests.support.needs import REPOSITORY
from tests.support.waiting import until


def edit(farm, text):
    (farm.home / "config.toml").write_text(text)


def test_a_reload_is_all_or_nothing_and_status_says_when_one_is_due(new_farm):
    farm = new_farm(settings='exclude = "1,2"')
    assert farm.states() == ["excluded"] * 3
    waiter = farm.hold()
    until(lambda: farm.leases("waiting"))

    edit(farm, "# only a comment and a task's default\nexclude = [1, 2]\n[run]\ngrace_s = 3")
    assert (farm.get("/health")["settings_changed"], farm.get("/health")["warnings"]) == (False, [])

    edit(farm, "exclude = []\npower_budget = 900")
    assert "has a mistake" in farm.get("/health")["warnings"][0]
    refused = farm.command("reload")
    assert (refused.returncode, "did you mean power_budget_w?" in refused.stderr) == (2, True)
    assert farm.states() == ["excluded"] * 3

    edit(farm, 'exclude = ["GPU 1", 7]\nallowed_hosts = "http://render01:7478/"\nhost = "::1"')
    assert (
        "differs from what the daemon runs with (host, allowed_hosts, exclude)"
        in farm.command("status").stdout
    )
    assert farm.http.post("/reload").status_code == 401
    assert farm.http.get("/health", headers={"Host": "render01"}).status_code == 403
    done = farm.command("reload")
    assert done.stdout == "the settings are reloaded; changed: allowed_hosts, exclude\n"
    assert "names the card '7', which is not here" in done.stderr
    assert "listens on 127.0.0.1; restart it" in done.stderr
    assert (cards_of(waiter), finish(waiter)) == ("2", 0)
    assert farm.http.get("/health", headers={"Host": "render01"}).json()["settings_changed"] is False
    assert [action["action"] for action in farm.get("/history/actions")] == ["reload"]


@pytest.mark.skipif(sys.platform == "win32", reason="tests/windows reloads through the service")
def test_sighup_reloads_and_a_bad_file_leaves_the_daemon_running(farm):
    edit(farm, "exclude = 1,2")
    farm.daemon.send_signal(signal.SIGHUP)
    until(lambda: "`exclude = 1,2`" in farm.log)
    edit(farm, "exclude = [2]")
    farm.daemon.send_signal(signal.SIGHUP)
    until(lambda: farm.states() == ["excluded", "free", "excluded"])


@pytest.mark.slow
def test_what_does_nothing_shows_in_status_in_the_doctor_and_in_the_pages_events(new_farm):
    farm = new_farm(settings='exclude = ["GPU-gone"]\nprofiles_dir = "nowhere"')
    (farm.home / "config.toml.txt").write_text("exclude = [1]")
    status, doctor = farm.command("status").stdout, json.loads(farm.command("doctor", "--json").stdout)
    with farm.http.stream("GET", "/events") as stream:
        event = next(line for line in stream.iter_lines() if "config.toml.txt" in line)
    for words in (
        "'GPU-gone', which is not here",
        "nowhere, which is not a folder",
        "config.toml.txt is not read",
    ):
        assert words in status
        assert any(words in finding["problem"] for finding in doctor["findings"])
        assert any(words in each for each in json.loads(event.removeprefix("data: "))["health"]["warnings"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a named pipe, and systemd's unit is for Linux")
def test_the_units_reload_line_reloads_and_does_not_end_a_daemon_that_is_starting(new_farm):
    unit = (REPOSITORY / "deploy/systemd/farmd.service").read_text()
    reload_line = shlex.split(re.search("(?m)^ExecReload=(.*)", unit)[1])
    farm = new_farm(start=False)
    os.mkfifo(settings := farm.home / "config.toml")
    with ThreadPoolExecutor() as threads:
        starting = threads.submit(farm.start)
        with open(settings, "w"):  # the daemon is now in the middle of reading its settings
            subprocess.run(reload_line, env={"MAINPID": str(farm.daemon.pid)}, check=True)
            settings.unlink()
        starting.result()
    edit(farm, "exclude = [2]")
    subprocess.run(reload_line, env={"MAINPID": str(farm.daemon.pid)}, check=True)
    until(lambda: farm.states() == ["excluded", "free", "excluded"])
