"""Programs of one version meet the daemon of another, since an upgrade restarts neither."""

import subprocess
import sys

from tests.support.farm import HOLD, cards_of, finish, python
from tests.support.waiting import until

# A user's program, written from the manual of 1.0.0.
PROGRAM = """
import asyncio, farmd

async def with_asyncio():
    async with farmd.lease(label="async") as lease, farmd.AsyncClient() as client:
        assert lease.id in [each.id for each in await client.leases()]
        assert (await client.health()).simulated and len(await client.gpus()) == 3

with farmd.Client() as client:
    with farmd.lease(gpus=[2], renderer="redshift", wait_s=60, ram_gib=1, owner="ana", label="a") as lease:
        assert [gpu.index for gpu in lease.gpus] == [2] and lease.args == ["-gpu", "0"]
        assert lease.env["CUDA_VISIBLE_DEVICES"] == lease.gpus[0].uuid
        for options, error in (({"gpus": [2]}, farmd.TryAgainError), ({"count": 9}, farmd.UnavailableError)):
            try:
                with farmd.lease(wait_s=0, **options):
                    raise AssertionError(options)
            except error:
                pass
        asyncio.run(with_asyncio())
        client.revoke(lease.id)
        assert lease.ended.wait(60) and lease.end_reason == "revoked"
    assert client.pin(1, "exclude", reason="fan", for_s=60).pin.reason == "fan"
    client.unpin(1)
    assert [each.action for each in client.actions()] == ["unpin", "exclude", "revoke"]
    assert "async" in [each.label for each in client.history(limit=None)]
    assert client.hours().by_card and client.sign_in_url().startswith(client.url)
"""


def test_a_python_program_of_the_first_release_runs_on_todays_code(farm):
    subprocess.run([sys.executable, "-c", PROGRAM], env=farm.env, check=True, timeout=120)


def test_running_and_waiting_tasks_go_on_with_todays_daemon(old, new_farm):
    farm = old.serve(new_farm(start=False))
    plain, revoked = (old.spawn(farm, "run", "--gpus", gpu, "--", *HOLD) for gpu in "12")
    assert (cards_of(plain), cards_of(revoked)) == ("1", "2")
    waiter = old.spawn(farm, "run", "--gpus", "2", "--renderer", "blender", "--", *HOLD)
    waiter.stderr.readline()  # it has heard that it must wait
    ids = [lease["id"] for lease in farm.leases()]

    old.upgrade()
    farm.restart()
    assert [lease["id"] for lease in farm.leases()] == ids
    [on_two] = farm.get("/gpus")[2]["lease_ids"]
    farm.http.delete(f"/lease/{on_two}", headers=farm.admin).raise_for_status()
    assert revoked.wait(60) == 75
    assert cards_of(waiter) == "2"
    assert (finish(plain), finish(waiter)) == (0, 0)
    ended = {lease["id"]: lease["exit_status"] for lease in farm.get("/history")}
    assert [ended[each] for each in ids if each != on_two] == [0, 0]


def test_a_new_daemon_without_the_database_sees_an_old_tasks_claim(old, new_farm):
    farm = old.serve(new_farm(start=False))
    task = old.spawn(farm, "run", "--gpus", "1", "--", *HOLD)
    assert cards_of(task) == "1"
    farm.kill()
    for path in farm.home.glob("farmd.db*"):
        path.unlink()
    old.upgrade()
    farm.start()
    assert farm.http.post("/lease", json={"gpus": ["1"]}).status_code == 409
    until(lambda: farm.states()[1] == "leased")
    assert finish(task) == 0


def test_a_version_alone_is_no_reason_to_refuse(install, today, new_farm):
    farm = install("1.1.0").serve(new_farm(start=False))
    assert today.command(farm, "run", "--timeout", "1h", "--", *python("exit(7)"))[0] == 7
    subprocess.run([today.python, "-P", "-c", PROGRAM], env=farm.env, check=True, timeout=120)
    for line in ("status", "history", "reload", "stop"):
        today.output(farm, line)
    assert farm.daemon.wait(60) == 0


def test_a_daemon_that_is_too_old_for_a_request_is_named_as_that(install, today, new_farm):
    farm = install("1.0.0").serve(new_farm(start=False))
    task = today.spawn(farm, "run", "--", *HOLD)
    assert cards_of(task)
    until(lambda: "too old for that; restart it" in task.stderr.readline(), "the refused renewal")
    farm.http.delete(f"/lease/{farm.leases()[0]['id']}", headers=farm.admin).raise_for_status()
    assert task.wait(60) == 75
    until(lambda: farm.get("/history"))
    for line in ("reload", "history --user nobody", "run --timeout 1h -- true"):
        status, said = today.command(farm, *line.split())
        assert (status != 0, "too old for that; restart it" in said) == (True, True), said
    today.output(farm, "stop")
    assert farm.daemon.wait(60) == 0
