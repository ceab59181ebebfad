"""Warm renderers on Windows, with the stand-in."""

from tests.render.studio import ending
from tests.render.test_warm import WarmStudio
from tests.support.farm import python
from tests.support.waiting import until
from tests.windows.parts import is_running


def test_two_warm_renderers_share_a_card_give_way_and_survive_a_failure(farm, tmp_path):
    studio = WarmStudio(farm, tmp_path)
    shot = studio.begin("--warm --per-card 2 --frames 1-6", "hold", "quit@5")
    first, second = studio.started(2)
    assert first["lease"] == second["lease"]
    run = farm.spawn("run", "--gpus", "1", "--", *python("print('started', flush=True); input()"))
    until(lambda: "giving way" in studio.decisions(), "the request to give way")
    studio.touch("go")
    assert run.stdout.readline() == "started\n"
    assert len(studio.events("exit")) == 2
    assert not any(map(is_running, studio.pids()))
    run.communicate("\n")
    status, said = ending(shot)
    assert status == 0, said
    assert sorted(event["frame"] for event in studio.events("frame")) == [1, 2, 3, 4, 5, 5, 6]
    assert "output of 6" in studio.log(6)
