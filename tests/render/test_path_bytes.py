"""A path is bytes to the system, whether or not they are UTF-8, and whatever the locale."""

import os
import subprocess
import sys

import pytest

from tests.render.painter import picture
from tests.support.farm import python
from tests.support.needs import program, require

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Windows' paths are text")]
LATIN_1 = "fr_FR.ISO-8859-1"
SAVE = (
    "import os, sys\n"
    "path = os.getcwdb() + b'/%d.png' % int(sys.argv[1])\n"
    f"open(path, 'wb').write({picture(1)})\n"
    "os.write(1, b'Saved: ' + path + b'\\n')"
)


@pytest.mark.parametrize(
    ("locale", "name"), [(LATIN_1, b"for\xeat"), (LATIN_1, "forêt".encode()), ("C.UTF-8", b"caf\xe9")]
)
def test_pictures_previews_logs_and_the_movie(farm, tmp_path, locale, name):
    program("ffmpeg")
    made = subprocess.run([program("localedef"), "-i", "fr_FR", "-f", "ISO-8859-1", tmp_path / LATIN_1])
    require(made.returncode == 0, "needs the locales package")
    folder = tmp_path / os.fsdecode(name)
    folder.mkdir()
    env = {"LOCPATH": str(tmp_path), "LC_ALL": locale, "PYTHONUTF8": "0", "TMPDIR": str(folder)}
    options = ["--renderer=blender", "--frames=1-2", "--retries=0", "--logs=logs", "--movie=m.mp4"]
    result = farm.command("render", *options, "--", *python(SAVE, "{frame}"), cwd=folder, env=env, text=False)
    assert result.returncode == 0, result.stderr
    assert sorted(os.listdir(folder)) == ["1.png", "2.png", "logs", "m.mp4"]
    assert name + b"/2.png" in (folder / "logs/frame-0002.log").read_bytes()
    assert [row["checked"] for row in farm.get("/history")] == [True, True]
    [shot] = farm.get("/shots")
    assert farm.http.get(f"/shots/{shot['id']}/previews/2", headers=farm.admin).content[:2] == b"\xff\xd8"
