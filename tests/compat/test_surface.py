"""Commands, flags, routes, reply fields, metrics and Python names of each release remain."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.farm import Farm

# The manual names the routes by which a shot reports, but they are for farmd's own processes.
BETWEEN_ITS_OWN_PROCESSES = r"(PUT /shots/\{\}|POST /runners/\{\}) (body|200)\.|farmd\.replies\.RunnerReply"


def surface(python, farm):
    command = [python, "-P", Path(__file__).with_name("surface.py"), farm.url]
    facts = json.loads(subprocess.check_output(command, env=farm.env))
    return {fact for fact in facts if not re.match(BETWEEN_ITS_OWN_PROCESSES, fact)}


@pytest.fixture(scope="module")
def now(sources, tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("home")) as farm:
        return surface(sys.executable, farm.start())


def test_nothing_that_the_release_offered_has_gone(old, now, new_farm):
    before = surface(old.python, old.serve(new_farm(start=False)))
    if old.version != "1.0.0":
        assert {"farmd shots redo --frames", "farmd submit --movie", "farmd.frames is callable"} <= before
    assert {
        "farmd render --retries",
        "farmd service install --dry-run",
        "farmd.lease takes min_vram_gib",
        "farmd.Client.pin takes mode in place 2",
        "farmd.gpus.steering.occupy has load_percent=0",
        "farmd.replies.LeaseReply.receipt",
        "POST /lease body.share_gib may be number",
        "GET /history query end_reason may be 'revoked'",
        "GET /gpus 200.processes.memory_mib may be integer",
    } <= before

    assert not sorted(fact for fact in before - now if " requires " not in fact)

    def is_about_the_release(fact):
        subject = fact.partition(" requires " if " requires " in fact else " may be ")[0]
        return any(each.startswith((f"{subject} is ", f"{subject} may be ")) for each in before)

    added = sorted(filter(is_about_the_release, now - before))
    assert not [fact for fact in added if " requires " in fact]
    # An old client checks each reply, and so fails on a kind of value that it does not know.
    assert not [fact for fact in added if " 20" in fact and " may be " in fact]
