"""A card worker whose logs and scene are on a disk that has stopped answering. The test is its parent."""

import threading

import pytest

from farmd.render import channel, messages
from farmd.wrapper.task import Ending, Task, Want, prepare_task
from tests.render.studio import is_gone
from tests.render.test_warm import STANDIN, WarmStudio
from tests.support.disks import hung
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("code", [Ending.TIME_LIMIT, Ending.STOPPED])
def test_it_renews_ends_its_renderer_and_releases(farm, tmp_path, monkeypatch, code):
    share, studio, events = tmp_path / "share", WarmStudio(farm, tmp_path), []
    share.mkdir()
    monkeypatch.setenv("FARMD_HOME", str(farm.home))
    argv, timeout_s = [*STANDIN, str(share / "a.blend"), "hold"], 10 if code is Ending.TIME_LIMIT else None
    job = prepare_task(Task(argv, renderer="blender", timeout_s=timeout_s))._replace(env=farm.env)
    worker = farm.adopt(channel.start_helper("farmd.render.card.serving", farm.env, str(tmp_path)))
    threading.Thread(
        target=lambda: [events.append(e) for e in channel.receive(worker.stdout)], daemon=True
    ).start()

    def heard(kind):
        return until(
            lambda: next((each for each in events if isinstance(each, kind)), None), kind.__name__, 60
        )

    order = messages.Order(job, Want(), None, warm=messages.WarmCommand(argv), log=str(share / "cards.log"))
    channel.send(worker.stdin, order)
    heard(messages.Ready)
    with hung(share):
        channel.send(worker.stdin, messages.Assignment(1, range(1, 2), [], str(share / "1.log"), "frame 1"))
        [start] = studio.started(1)
        until(lambda: farm.leases("active")[0]["percent"] == 25, "a renewal with its progress")
        assert str(share) in heard(messages.Notice).text
        if code is Ending.STOPPED:
            worker.terminate()
        else:
            assert heard(messages.Ended).outcome.code is code
            channel.send(worker.stdin, messages.Finish())
        assert heard(messages.Released).outcome.released
        until(lambda: not farm.leases(), "the card to be free")
        assert is_gone(start["pid"])
        worker.stdin.close()
        worker.wait(30)
