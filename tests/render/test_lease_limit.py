"""A shot under `limits.lease_s` ends, however long its frames or its load take."""

import pytest

from tests.render.test_warm import WarmStudio

pytestmark = pytest.mark.slow


def limited(new_farm, folder, lease_s):
    return WarmStudio(new_farm(settings=f"[limits]\nlease_s = {lease_s}"), folder)


@pytest.mark.parametrize(("option", "words"), [("--cold", ["--frame", "{frame}"]), ("--warm", [])])
def test_a_frame_that_outlasts_a_whole_lease_uses_up_its_retries(new_farm, tmp_path, option, words):
    studio = limited(new_farm, tmp_path, 4)
    status, said = studio.render(f"{option} --frames 1 --retries 1", "hold", *words)
    assert (status, "limits.lease_s" in said) == (1, True), said
    rows = studio.farm.get("/history")
    assert [(row["outcome"], "limits.lease_s" in row["failure"]) for row in rows] == [("failed", True)] * 2


def test_a_frame_that_began_late_in_the_lease_uses_no_retry(new_farm, tmp_path):
    studio = limited(new_farm, tmp_path, 10)
    status, said = studio.render("--warm --frames 1-2 --retries 0", "hang@2")
    assert status == 0, said
    assert [event["frame"] for event in studio.events("frame")] == [1, 2, 2]


def test_a_load_that_outlasts_a_whole_lease_ends_the_shot(new_farm, tmp_path):
    status, said = limited(new_farm, tmp_path, 1).render("--warm --frames 1", "load=600")
    assert (status, "limits.lease_s" in said) == (69, True), said
