import csv
import io
import json

import pytest

from farmd.__main__ import COMMANDS
from farmd.gpus import steering
from farmd.host.system import current_user
from tests.support.farm import FARMD
from tests.support.terminal import Terminal
from tests.support.waiting import until

HOSTILE = '=HYPERLINK("x") [red]\x1b]0;owned\x07\x9b2J\u202e,\n'


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(new_farm, command):
    done = new_farm(start=False).command(command, "--help")
    assert (done.returncode, done.stdout.startswith(f"usage: farmd {command}")) == (0, True)


def test_a_misspelt_command_gets_a_suggestion(new_farm):
    done = new_farm(start=False).command("stauts")
    assert (done.returncode, "did you mean status?" in done.stderr) == (2, True)


def test_words_that_people_try_lead_somewhere(new_farm):
    farm = new_farm(start=False)
    assert "`farmd serve`" in farm.command("start").stderr
    assert farm.command("help", "run").stdout.startswith("usage: farmd run")


def test_status_shows_every_cards_reason_and_the_queue(farm):
    farm.lease(count=2, owner="lighting", label="shot 10")
    farm.hold()
    until(lambda: farm.leases("waiting"))
    lines = farm.command("status").stdout.splitlines()
    assert lines[0].startswith("SIMULATED machine 'workstation'")
    assert lines[2].endswith("it drives a monitor; `farmd include 0` lends it")
    assert lines[3].endswith("leased to lighting (shot 10)")
    assert "waiting for a card. GPU 1: leased to lighting" in lines[-1]
    listed = json.loads(farm.command("status", "--json").stdout)
    assert (listed.keys(), listed["gpus"]) == ({"gpus", "leases"}, farm.get("/gpus"))
    assert [lease.keys() for lease in listed["leases"]] == [lease.keys() for lease in farm.leases()]


def test_pins_by_any_name_and_who_set_them(farm):
    cards = farm.get("/gpus")
    assert (
        "GPU 1 (simulated) is excluded"
        in farm.command("exclude", cards[1]["bus_id"], "--reason", "fan").stdout
    )
    farm.command("exclude", cards[2]["uuid"][:9].lower(), "--for", "1s")
    farm.command(
        "include", "0", env={"FARMD_HOME": "elsewhere", "FARMD_TOKEN": farm.admin["Authorization"][7:]}
    )
    until(lambda: farm.states() == ["free", "excluded", "free"])
    farm.command("unpin", "1")
    actions = json.loads(farm.command("history", "--actions", "--json").stdout)
    assert (actions[-1]["action"], actions[-1]["gpu_index"], actions[-1]["detail"]) == ("exclude", 1, "fan")
    assert {action["by"] for action in actions} == {"farmd", current_user()}
    assert farm.states() == ["free"] * 3


@pytest.mark.parametrize(
    ("arguments", "env", "status", "says"),
    [
        (["exclude", "7"], {}, 2, "no card has the index, UUID or bus id '7'"),
        (["exclude", "1"], {"FARMD_HOME": "elsewhere"}, 69, "needs the admin token"),
        (["revoke", "abc"], {}, 2, "is no live lease"),
        (["reclaim", "1"], {}, 69, "GPU 1 has no monitor, so there is nothing to take back"),
        (["history", "--since", "last week"], {}, 2, "neither a time ago"),
        (["history", "--gpu", "7"], {}, 2, "no card has"),
        (["status"], {"FARMD_URL": "https://example"}, 2, "FARMD_URL must look like"),
    ],
)
def test_a_refusal_names_its_cause(used_farm, arguments, env, status, says):
    done = used_farm.command(*arguments, env=env)
    assert (done.returncode, done.stdout, says in done.stderr) == (status, "", True), done.stderr


def test_clear_lifts_a_quarantine(farm):
    steering.raise_xid(farm.home, farm.uuid(1), 79)
    until(lambda: farm.states()[1] == "unhealthy")
    assert "run `farmd clear 1`" in farm.command("status").stdout
    assert "is free" in farm.command("clear", "1").stdout


def test_reclaim_needs_no_token_and_status_shows_when_it_ends(new_farm):
    farm, no_token = new_farm(settings='[display]\nlend = ["mon-sun"]'), {"FARMD_HOME": "elsewhere"}
    assert (
        "was taken back; `farmd reclaim --undo` lends it again (taken back until "
        in farm.command("reclaim", env=no_token).stdout
    )
    assert farm.states() == ["excluded", "free", "free"]
    assert "is free" in farm.command("reclaim", "--undo", env=no_token).stdout


def test_a_label_stays_text_in_a_terminal_a_log_and_a_spreadsheet(farm):
    farm.release(farm.lease(label=HOSTILE, owner="-2+3"))
    farm.lease(count=2, label=HOSTILE, owner=HOSTILE, wait_s=30)
    shown = [farm.command("exclude", "1", "--reason", HOSTILE).stdout, farm.log]
    shown += [farm.command("run", "--wait=0", "--", "true").stderr]
    for listing in (
        ["status"],
        ["status", "--json"],
        ["history"],
        ["history", "--actions"],
        ["history", "--csv"],
    ):
        shown.append(farm.command(*listing).stdout)
    assert all("[red]" in text and text.replace("\n", "").isprintable() for text in shown)
    with Terminal([*FARMD, "status"], farm.env) as terminal:
        terminal.expect("LEASE")
        assert b"\x1b]" not in terminal.screen
    (row,) = csv.DictReader(io.StringIO(shown[-1]))
    assert (row["label"][:3], row["owner"], row["end_reason"]) == ("'=H", "'-2+3", "released")
    assert json.loads(farm.command("history", "--json").stdout)[0]["label"] == HOSTILE


def test_history_filters_and_hours(farm):
    assert (farm.command("history").stdout, farm.command("history", "--json").stdout) == (
        "no ended lease matches\n",
        "[]\n",
    )
    for owner, gpu in (("comp", "1"), ("fx & sim", "2"), ("comp", "2")):
        farm.release(farm.lease(owner=owner, gpus=[gpu], wait_s=30))

    def owners(*options):
        return [lease["owner"] for lease in json.loads(farm.command("history", "--json", *options).stdout)]

    assert owners("--gpu", "2", "--since", "1h") == ["comp", "fx & sim"]
    assert owners("--owner", "fx & sim", "--ended", "released") == ["fx & sim"]
    assert (owners("--limit", "1"), owners("--until", "2020-01-01")) == (["comp"], [])
    hours = json.loads(farm.command("history", "--hours", "--json").stdout)
    assert {total["owner"]: total["leases"] for total in hours["by_owner"]} == {"comp": 2, "fx & sim": 1}


def test_dashboard_signs_in_whoever_can_read_the_token(farm):
    url, code = farm.command("dashboard", "--no-browser").stdout.strip().split("#code=")
    assert (url, farm.http.post("/sign-in", json={"code": code}).status_code) == (f"{farm.url}/", 200)
    assert (
        farm.command("dashboard", "--no-browser", env={"FARMD_HOME": "elsewhere"}).stdout == f"{farm.url}/\n"
    )


def test_stop_ends_the_daemon(farm):
    assert (farm.command("stop").returncode, farm.daemon.wait(60)) == (0, 0)
