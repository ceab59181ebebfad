"""A path is bytes to the system, so real Blender's pictures are found under any locale."""

import os
import subprocess

import pytest

from tests.support.blender import ON_CPU, small_scene
from tests.support.needs import program, require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    require(os.path.isdir("/usr/share/i18n/locales"), "needs the locales package")
    subprocess.run([program("localedef"), "-i", "fr_FR", "-f", "ISO-8859-1", folder / "latin1"], check=True)
    return {"latin-1": {"LOCPATH": str(folder), "LC_ALL": "latin1"}, "utf-8": {"LC_ALL": "C.UTF-8"}}


# With a script the scene is not asked, so only the log names the files.
@pytest.mark.parametrize("flags", [[], ["--python-expr", "pass"]], ids=["probe", "log"])
@pytest.mark.parametrize("locale", ["latin-1", "utf-8"])
def test_pictures_are_found_in_a_folder_of_any_name(farm, tmp_path, locales, locale, flags):
    blender, pictures = program("blender"), os.fsdecode("forêt ".encode() + b"\xe9t\xe9")
    scene = small_scene(blender, tmp_path).rename(tmp_path / "a.blend")
    command = [blender, "-b", scene, *flags, "-o", f"//{pictures}/f_#", *ON_CPU]
    options = {"cwd": tmp_path, "env": locales[locale] | {"PYTHONUTF8": "0"}, "errors": "replace"}
    first = farm.command("render", "--frames", "1", "--", *command, **options)
    assert (first.returncode, "unchecked" in first.stderr) == (0, False), first.stderr
    assert os.listdir(tmp_path / pictures) == ["f_1.png"]
