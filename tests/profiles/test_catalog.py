"""Choosing a profile, and a studio's own files."""

import codecs
import re
import subprocess
import sys

import pytest

from farmd.profiles.arguments import with_frames
from farmd.profiles.catalog import LAUNCHER_NAMES, launchers_path, profile_names
from farmd.profiles.model import PLAIN_CUDA
from farmd.profiles.output import OutputReader
from farmd.profiles.parser import read_launchers, read_profile
from farmd.profiles.plan import for_api
from farmd.protocol import UsageError
from farmd.renderers import EXECUTABLES, SCENES
from tests.support.needs import REPOSITORY
from tests.support.planning import LEASE, TWO, planned, profile_of

BUNDLED = REPOSITORY / "farmd/renderers"
EXAMPLE, OVERRIDE = re.findall(
    r"```toml\n(.*?)```", (REPOSITORY / "docs/renderers.md").read_text(encoding="utf-8"), re.DOTALL
)


@pytest.mark.parametrize(
    ("program", "name"),
    [
        (r"C:\Program Files\Maxon Cinema 4D 2025\COMMANDLINE.EXE", "cinema4d"),
        (r"C:\Maxon\Cinema 4D.exe", "cinema4d"),
        (r"\\nas\outils é\redshiftCmdLine.bat", "redshift"),
        ("C:/Blender Foundation/Blender 4.2/blender.exe", "blender"),
        ("/opt/blender-4.2", "blender"),
        ("/usr/local/Nuke15.1v3/Nuke15.1", "nuke"),
        ("hython3.11", "houdini"),
        ("vray.bin", "vray"),
        ("/opt/blender/python", "cuda"),
        ("kickstart", "cuda"),
        ("7", "cuda"),
        ("", "cuda"),
    ],
)
def test_the_executable_chooses(program, name):
    assert profile_of([program]).name == name


@pytest.mark.parametrize("name", profile_names([]))
def test_the_index_finds_every_bundled_executable(name):
    for program in profile_of([], name).executables:
        assert program in profile_of([program, "exec", "a.mb"]).executables


def test_the_indexes_say_what_the_files_say():
    profiles = [profile_of([], path.parent.name) for path in BUNDLED.glob("*/profile.toml")]
    assert {each.name: each.executables for each in profiles} == EXECUTABLES
    assert {each.name: each.scenes for each in profiles if each.frames.when} == SCENES
    launchers = read_launchers(launchers_path())
    assert {name for each in launchers for name in each.executables} == set(LAUNCHER_NAMES.split())


def test_the_plain_profile_is_its_file():
    assert read_profile("cuda", f"{BUNDLED}/cuda/profile.toml", {}) == PLAIN_CUDA


def test_an_unknown_program_loads_no_parser_and_nothing_heavy(tmp_path):
    script = f"""
import sys
before = set(sys.modules)
from farmd.profiles import catalog, output, plan
catalog.select_profile(["true"], None, [{str(tmp_path)!r}])
print(*set(sys.modules) - before)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "farmd.profiles.plan" in loaded
    assert not loaded & {"tomllib", "dataclasses", "pathlib", "subprocess", "shutil", "logging", "inspect"}


@pytest.mark.parametrize(
    "name", ["redshfit", "../renderers/blender", f"{BUNDLED}/blender", "blender.toml", ""]
)
def test_a_name_is_never_a_path(name, tmp_path):
    with pytest.raises(UsageError, match="choose from 3dsmax, arnold, blender"):
        profile_of("true", name, [tmp_path / "missing"])


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.encode(),
        codecs.BOM_UTF8 + EXAMPLE.replace("\n", "\r\n").encode(),
        EXAMPLE.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + EXAMPLE.encode("utf-16-be"),
    ],
    ids=["clean", "notepad", "powershell", "big-endian"],
)
def test_the_manuals_example_works_however_it_is_saved(tmp_path, saved):
    (tmp_path / "Lumen.TOML").write_bytes(saved)
    command = "LUMEN.exe --card=2 'é 1.lum'"
    profile = profile_of(command, folders=[tmp_path])
    plan = planned(command, folders=[tmp_path], env={"LUMEN_CARD_1": "off"})
    reader = OutputReader(profile)
    reader.feed(1, b"frame 3 begins\npass 1 of 4\nout of device memory\n")
    assert "lumen" in profile_names([str(tmp_path)])
    assert plan.argv == ["LUMEN.exe", "--card", "0", "é 1.lum"]
    assert "LUMEN_CARD_1" not in plan.env
    assert with_frames(profile, ["lumen"], 1, 5, 2) == ["lumen", "--range", "1:5:2"]
    assert (reader.frame, reader.percent, reader.failure) == (3, 25, "Lumen ran short of memory")


@pytest.mark.parametrize(
    ("pattern", "chosen", "others"),
    [
        ("lumen*", ["lumen", "/opt/LumenCLI.exe", "nice lumen_batch"], ["lume", "illumen"]),
        ("lumen.*", ["lumen.exe", "lumen.x86_64"], ["lume"]),
        ("*-render.exe", ["sky-render", "sea-render2.1"], ["render", "sky-renderer"]),
    ],
)
def test_a_star_in_an_executables_name_is_any_text(tmp_path, pattern, chosen, others):
    (tmp_path / "mine.toml").write_text(f'executables = ["{pattern}"]')
    names = [profile_of(command, folders=[tmp_path]).name for command in chosen + others]
    assert names == ["mine"] * len(chosen) + ["cuda"] * len(others)


@pytest.mark.parametrize("name", ["lumen, lumen-cli", "lumen[0-9]", "^lumen", "lumen|lux", "lumen -b"])
def test_a_name_that_can_fit_no_program_is_refused(tmp_path, name):
    (tmp_path / "mine.toml").write_text(f'executables = ["{name}"]')
    with pytest.raises(UsageError, match="fits no program; give each name in quotes of its own"):
        profile_of([], "mine", [tmp_path])


def test_a_name_without_its_quotes_is_reported_and_a_scenes_ending_may_have_a_star(tmp_path):
    (tmp_path / "mine.toml").write_text("executables = [lumen]")
    with pytest.raises(UsageError, match=r"line 1: .* `executables = \[lumen\]`"):
        profile_of("lumen", folders=[tmp_path])
    (tmp_path / "mine.toml").write_text('executables = ["lumen"]\nscenes = ["*.LUM"]')
    assert profile_of("lumen", folders=[tmp_path]).scenes == (".lum",)


def test_a_script_is_read_with_its_profile_and_a_changed_failure_keeps_its_kind(tmp_path):
    (tmp_path / "serve.py").write_bytes(codecs.BOM_UTF8 + b"print(1)\r\n")
    (tmp_path / "blender.toml").write_text(
        'extends = "blender"\n[warm]\nscript = "serve.py"\n'
        '[output.failures]\n"Cycles ran short of GPU memory" = "no room"'
    )
    profile = profile_of("blender", folders=[tmp_path])
    reader = OutputReader(profile)
    reader.feed(1, b"no room\n")
    assert (profile.warm.script, reader.failure_kind) == ("print(1)\n", "out_of_memory")


def test_an_override_can_change_one_key(tmp_path):
    (tmp_path / "cinema4d.toml").write_text(OVERRIDE)
    assert planned("Commandline", folders=[tmp_path]).argv == ["Commandline", "-redshift-gpu", "2"]
    assert planned("Commandline", folders=[tmp_path], mask="uuid").argv[-1] == "0"
    env, args = for_api(profile_of([], "Cinema4D", [tmp_path]), dict([TWO]), LEASE, 3)
    assert "CUDA_VISIBLE_DEVICES" not in env
    assert args == ["-redshift-gpu", "2"]


def test_an_override_cannot_switch_a_profile_off_by_accident(tmp_path):
    (tmp_path / "cinema4d.toml").write_text('mask = "index"')
    with pytest.raises(UsageError, match='add extends = "cinema4d"'):
        profile_of("Commandline", folders=[tmp_path])


def test_a_studios_profile_goes_first_and_earlier_folders_win(tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder, mask in zip(folders, ("index", "uuid"), strict=True):
        folder.mkdir()
        (folder / "cuda.toml").write_text(f'mask = "{mask}"')
    (folders[1] / "zoo.toml").write_text('executables = ["blender"]\n[gpu.env]\nCARDS = "{gpu_digits}"')
    assert planned("true", folders=folders).env["CUDA_VISIBLE_DEVICES"] == "2"
    assert planned("blender -a", folders=folders).env["CARDS"] == "1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('executabels = ["x"]', "`executabels` is not a known key; did you mean executables?"),
        ('mask = "indx"', "`mask` cannot be 'indx'; did you mean index?"),
        ('mask = "native"', "`mask` can be"),
        ('extends = "blendr"', "`extends` must name a bundled profile; did you mean blender?"),
        ('scenes = ".lum"', "`scenes` must be a list"),
        ('container = "yes"', "`container` must be true or false"),
        ("frames = 3", "`frames` must be a table"),
        ('[frames]\nmask = "index"', "`frames.mask` is not a known key; move it above"),
        (
            '[[gpu]]\nargs = ["{gpuss}"]',
            "`gpu.args` has the unknown placeholder {gpuss}; did you mean gpus?",
        ),
        ('[[gpu]]\nargs = ["-g", 0]', "`gpu.args` needs text in quotes"),
        ("[[gpu]]\nenv = { A = 1 }", "`gpu.env.A` needs text in quotes"),
        ('[[gpu]]\nremove = ["-g N"]', "`gpu.remove` has '-g N'; write"),
        ("[[gpu]]\nnative = true", "`gpu.native` needs `args` or `env`"),
        ('[[gpu]]\nposition = "after_separator"', "`gpu.position` needs a separator"),
        ("[output]\nprogress = ['(']", "`output.progress` has '(', which is not a regular expression"),
        ("[output]\nframe = ['frame']", "`output.frame` has 'frame', which needs one (group)"),
        ("[output]\nfiles = ['saved']", "`output.files` has 'saved', which needs one (group), around the"),
        ("[output.failures]\nA = { pattern = 'a', kind = 'oom' }", "cannot be of kind 'oom'"),
        ("[output.failures]\nA = { patern = 'a' }", "`output.failures.A` must be 'a pattern', or"),
        ("[warm]\nscript = 'gone.py'", "gone.py, which cannot be read"),
        ("[launcher]\noperands = '1'", "`launcher.operands` must be a small whole number"),
        ("[launcher]\nrefuse = ['-l']", "`launcher.refusal` is missing"),
        ("isolated = true", "`isolated` is not a known key"),
        pytest.param(f"unset = {['A'] * 501}", "has 501 entries, and the limit is 500", id="many"),
        pytest.param(f"separator = '{'a' * 30_001}'", "the limit is 30,000 characters", id="long"),
        pytest.param(f"[output]\ndone = ['{'(' * 9000}']", "not a regular expression", id="deep"),
        ("mask = index", "line 2"),
        ("when = ['é']", "line 2: this is not UTF-8"),
    ],
)
def test_a_mistake_names_file_and_key_and_stops_only_that_program(tmp_path, text, message):
    path = tmp_path / "lumen.toml"
    path.write_bytes(f'executables = ["lumen"]\n{text}'.encode("cp1252"))
    with pytest.raises(UsageError) as refusal:
        profile_of("lumen", folders=[tmp_path])
    assert str(path) in str(refusal.value)
    assert message in str(refusal.value)
    assert profile_of("blender", folders=[tmp_path]).name == "blender"


@pytest.mark.parametrize(
    "text", ['executabls = ["lumen"]', 'executables = "lumen"', "executables = [\u201clumen*\u201d]"]
)
def test_a_mistake_in_the_list_of_programs_stops_that_program_alone(tmp_path, text):
    (tmp_path / "studio.toml").write_text(f"# not for blender\n{text}\nignore_case = true", encoding="utf-8")
    with pytest.raises(UsageError, match=r"studio\.toml"):
        profile_of("lumen", folders=[tmp_path])
    assert [profile_of(each, folders=[tmp_path]).name for each in ("blender", "true")] == ["blender", "cuda"]
