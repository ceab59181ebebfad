import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import farmd
from tests.support.farm import python
from tests.support.waiting import until


def test_a_block_holds_a_card_and_gives_it_back_even_on_an_exception(farm):
    def work():
        with farmd.lease(label="bake", gpus=[2]) as lease:
            assert lease.env["CUDA_VISIBLE_DEVICES"] == lease.gpus[0].uuid == farm.uuid(2)
            assert [(each["label"], each["pid"]) for each in farm.leases()] == [("bake", os.getpid())]
            raise KeyError

    with pytest.raises(KeyError):
        work()
    until(lambda: farm.states() == ["excluded", "free", "free"])
    assert farm.get("/history")[0]["end_reason"] == "released"


def test_a_job_a_frame_and_progress_reach_the_daemon(used_farm):
    with farmd.lease(job="sq010", frame=1001) as lease:
        assert [(each["job"], each["frame"]) for each in used_farm.leases()] == [("sq010", "1001")]
        lease.report_progress(frame=1002, percent=40)
        until(lambda: [(each["frame"], each["percent"]) for each in used_farm.leases()] == [("1002", 40)])
        with pytest.raises(farmd.UsageError, match="from 0 to 100"):
            lease.report_progress(percent=float("nan"))


def test_the_holder_sees_that_its_card_is_wanted_for_as_long_as_it_is(used_farm):
    with farmd.lease(count=2) as lease:
        waiter = used_farm.hold()
        until(lambda: lease.yield_requested)
        waiter.terminate()
        until(lambda: not lease.yield_requested)
        assert not lease.ended.is_set()


def test_two_tasks_that_enter_one_object_each_release_their_own_card(used_farm):
    shared = farmd.lease()

    async def second(entered, first_has_left):
        async with shared as lease:
            entered.set()
            await first_has_left.wait()
            assert [each["id"] for each in used_farm.leases("active")] == [lease.id]

    async def first():
        entered, has_left = asyncio.Event(), asyncio.Event()
        async with shared:
            other = asyncio.create_task(second(entered, has_left))
            await entered.wait()
        has_left.set()
        await other

    asyncio.run(first())
    until(lambda: used_farm.leases() == [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_that_leaves_the_block_releases_nothing(farm):
    code = """
import farmd, os, sys
with farmd.lease() as lease:
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print(farmd.Client().leases()[0].state, lease.ended.is_set())
"""
    assert subprocess.check_output(python(code), text=True).split() == ["active", "False"]


def test_it_renews_by_itself_where_the_daemon_cannot_see_the_process(farm, monkeypatch):
    monkeypatch.setattr("farmd.wrapper.request.pid_scope", lambda: "a container")
    with farmd.lease(ttl_s=4) as lease:  # a renewal may be late by two thirds of this
        (held,) = until(lambda: [each for each in farm.leases() if each["receipt"]["duration_s"] > 9])
        assert (held["state"], held["pid"], lease.ended.is_set()) == ("active", None, False)


@pytest.mark.parametrize(
    ("arguments", "error", "says"),
    [
        ({"count": 2, "wait_s": 0.1}, farmd.TryAgainError, "GPU 1: leased"),
        ({"count": 3}, farmd.UnavailableError, "drives a monitor"),
        ({"count": 0}, farmd.UsageError, "count"),
        ({"wait_s": "5m"}, farmd.UsageError, "wait_s must be a number"),
        ({"ttl_s": float("inf")}, farmd.UsageError, "ttl_s must be"),
        ({"min_vram_gib": float("nan")}, farmd.UsageError, "min_vram_gib must be"),
        ({"label": "\ud800"}, farmd.UsageError, "label must be"),
        ({"gpus": 0}, farmd.UnavailableError, "GPU 0: it drives a monitor"),
        ({"url": "http://127.0.0.1:1"}, farmd.UnavailableError, "no daemon answers"),
    ],
)
def test_refusals_are_exceptions_that_say_why(used_farm, arguments, error, says):
    grant = used_farm.lease()
    with pytest.raises(error, match=says), farmd.lease(**arguments):
        pytest.fail("it was granted")
    assert used_farm.leases("waiting") == []
    used_farm.release(grant)


def test_the_holder_hears_of_a_revocation_and_keeps_the_card_until_it_leaves(farm):
    with farmd.lease() as lease, farmd.Client() as client:
        client.revoke(lease.id)
        assert lease.ended.wait(60)
        assert (lease.end_reason, client.gpus()[1].state) == ("revoked", "draining")
    until(lambda: farm.states()[1] == "free")


def test_a_wait_and_a_release_both_outlast_a_restart(farm):
    def wait_and_tell():
        with farmd.lease(count=2) as lease:
            return [gpu.index for gpu in lease.gpus]

    with ThreadPoolExecutor() as threads:
        with farmd.lease():
            waiter = threads.submit(wait_and_tell)
            until(lambda: farm.leases("waiting"))
            farm.kill()
        farm.start()
        assert waiter.result(60) == [1, 2]


def test_async_tasks_take_turns_and_a_cancelled_one_leaves_the_queue(used_farm):
    async def task(seen, go):
        async with farmd.lease() as lease:
            seen.append(lease.gpus[0].index)
            await go.wait()

    async def main():
        seen, go = [], asyncio.Event()
        tasks = []
        async with farmd.AsyncClient() as client:
            for live in range(1, 5):
                tasks.append(asyncio.create_task(task(seen, go)))
                while len(await client.leases()) < live:
                    await asyncio.sleep(0.01)
            tasks.pop().cancel()
            while len(await client.leases()) > 3:
                await asyncio.sleep(0.01)
        go.set()
        await asyncio.gather(*tasks)
        return seen

    seen = asyncio.run(main())
    assert (sorted(seen[:2]), len(seen)) == ([1, 2], 3)
    until(lambda: used_farm.leases() == [])


def test_it_stays_inside_an_outer_lease_or_another_allocators_grant(farm):
    show = python(
        "import farmd\nwith farmd.lease() as lease: print(lease.id, lease.env['FARMD_GPU_INDEXES'])"
    )
    assert farm.command("run", "--gpus=2", "--", *show).stdout.split() == [farm.get("/history")[0]["id"], "2"]
    assert len(farm.get("/history")) == 1
    assert subprocess.check_output(show, env=farm.env | {"CUDA_VISIBLE_DEVICES": "2"}).split()[1] == b"2"


def test_importing_farmd_costs_nothing_until_the_api_is_used():
    code = (
        "import sys, farmd; print('pydantic' in sys.modules, farmd.lease.__name__, 'pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"lease", b"True"]
