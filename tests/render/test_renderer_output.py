"""How a warm renderer's output is divided between its frames."""

import io

import pytest

from farmd.profiles.catalog import select_profile
from farmd.profiles.model import PLAIN_CUDA
from farmd.render import channel
from farmd.render.card.outbox import Outbox
from farmd.render.card.renderer import Renderer
from farmd.render.card.watched_try import WatchedTry
from farmd.render.messages import Assignment


@pytest.mark.parametrize(
    ("output", "logged", "is_ready"),
    [
        (b"FARM 1\nFARMD_READY\n", b"FARM 1\n", True),
        (b"FARMD_READY?\nFARMD_READY\r\n", b"FARMD_READY?\n", True),
        (b"99%\rFARMD_READY\r", b"99%\r", True),
        (b"99%\r\nFARMD_READY\r\n", b"99%\r\n", True),
        (b"next I print FARMD_READY\n", b"next I print FARMD_READY\n", False),
        (b"FARMD_READY?\nkilled at FAR", b"FARMD_READY?\nkilled at FAR", False),
    ],
)
def test_the_log_has_all_but_the_word_wherever_the_output_is_split(tmp_path, output, logged, is_ready):
    for cut in range(1, len(output)):
        log, renderer = tmp_path / f"{cut}.log", Renderer(1, True, lambda: None)
        item = Assignment(1, range(1, 2), [], str(log), "frame 1")
        renderer.current = WatchedTry(item, PLAIN_CUDA, [], Outbox(io.BytesIO(), None))
        renderer.hear(output[:cut])
        renderer.hear(output[cut:])
        renderer.take_try().log.close()
        assert (log.read_bytes(), renderer.is_ready) == (logged, is_ready)


def test_each_saved_file_is_passed_on_once_and_so_is_a_failure(tmp_path):
    pipe, profile = io.BytesIO(), select_profile(["blender"], None, [])
    item = Assignment(1, range(1, 9), [], str(tmp_path / "log"), "frames 1-8")
    watched = WatchedTry(item, profile, [], Outbox(pipe, None))
    for output in b"Saved: 'a'\nSaved: 'b'\n", b"Saved: 'a'\n", b"Saved: 'c'\n", b"CUDA error\n", b"more\n":
        watched.hear(output)
        watched.pass_on_progress()
    watched.log.close()
    pipe.seek(0)
    told = [([file.path for file in event.files], event.has_failed) for event in channel.receive(pipe)]
    assert told == [(["a", "b"], False), (["c"], False), ([], True)]
