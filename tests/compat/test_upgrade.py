"""A task, a shot and a daemon of 1.0.0 go on running when today's files replace theirs."""

from tests.support.farm import HOLD, cards_of, finish
from tests.support.waiting import until

# Lists one container until it has been killed.
DOCKER = """#!/bin/sh
case $1 in
    run) touch "$0.running"; echo "$FARMD_GPU_INDEXES"; cat;;
    ps) [ ! -e "$0.running" ] || echo c0ffee;;
    kill) rm "$0.running";;
esac
"""


def test_running_and_waiting_tasks(old, new_farm, tmp_path):
    farm = old.serve(new_farm(start=False))
    docker = tmp_path / "docker"
    docker.write_text(DOCKER)
    docker.chmod(0o755)
    plain = old.spawn(farm, "run", "--gpus", "1", "--", *HOLD)
    container = old.spawn(farm, "run", "--gpus", "2", "--", docker, "run", "image")
    assert (cards_of(plain), cards_of(container)) == ("1", "2")
    waiter = old.spawn(farm, "run", "--renderer", "blender", "--", *HOLD)
    until(lambda: farm.leases("waiting"))
    ids = [lease["id"] for lease in farm.leases()]

    old.upgrade()
    farm.restart()
    until(lambda: [lease["id"] for lease in farm.leases()] == ids)
    until(lambda: farm.leases("waiting")[0]["user"], "the waiter to call back")
    newcomer = farm.hold()
    until(lambda: len(farm.leases("waiting")) == 2)
    assert finish(container) == 0
    assert cards_of(waiter) == "2"
    assert not (tmp_path / "docker.running").exists()
    assert finish(plain) == 0
    assert cards_of(newcomer) == "1"
    assert (finish(waiter), finish(newcomer)) == (0, 0)
    until(lambda: [lease["exit_status"] for lease in farm.get("/history")] == [0] * 4)


def test_a_new_daemon_without_the_database_sees_an_old_tasks_claim(old, new_farm):
    farm = old.serve(new_farm(start=False))
    task = old.spawn(farm, "run", "--gpus", "1", "--", *HOLD)
    assert cards_of(task) == "1"
    farm.kill()
    for path in farm.home.glob("farmd.db*"):
        path.unlink()
    farm.start()
    assert farm.http.post("/lease", json={"gpus": ["1"]}).status_code == 409
    until(lambda: farm.states()[1] == "leased")
    assert finish(task) == 0
