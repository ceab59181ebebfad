import shutil

import pytest

from tests.shots.scene_chaos import FILES, KILLS, SceneChaos


@pytest.mark.timeout(900)
def test_every_shot_is_one_version_of_its_files_and_no_earlier_picture_is_lost(night):
    chaos = SceneChaos(night, seed=1)
    assert chaos.run(rounds=1) == [], (night.folder.parent / "said.txt").read_text()[-3000:]
    assert set(chaos.blows) == {"edit", "replace", "delete", *KILLS}

    # The judge itself: one frame of another version, and the pictures that were put aside are gone.
    ours, other = dict.fromkeys(FILES, 0), dict.fromkeys(FILES, 0) | {"library.blend": 1}
    chaos.reference(ours), chaos.reference(other)
    shutil.rmtree(night.folder / "out")
    shutil.copytree(chaos.versions / "0-0-0-0", night.folder / "out")
    shutil.copy(chaos.versions / "0-1-0-0/3.png", night.folder / "out")
    chaos.judge("it", 0, [ours, other])
    assert [each.split()[1] for each in chaos.complaints] == ["is", "destroyed"]
