"""The child's variables, the reply of POST /lease, and Redshift's private preferences."""

import os
from pathlib import Path

import pytest

from farmd.profiles.plan import check_command, for_api
from farmd.protocol import UnavailableError, UsageError
from tests.support.planning import LEASE, ONE, TWO, planned, profile_of

CONTRACT = {
    "CUDA_VISIBLE_DEVICES": f"{ONE.uuid},{TWO.uuid}",
    "NVIDIA_VISIBLE_DEVICES": f"{ONE.uuid},{TWO.uuid}",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "FARMD_LEASE_ID": LEASE,
    "FARMD_GPU_UUIDS": f"{ONE.uuid},{TWO.uuid}",
    "FARMD_GPU_INDEXES": "1,2",
}


def test_the_child_gets_the_callers_variables_and_ours():
    env = {"SHOT": "é 1", "CUDA_DEVICE_ORDER": "FASTEST_FIRST", "Cuda_Visible_Devices": "0"}
    assert planned("true", cards=[ONE, TWO], env=env).env == {"SHOT": "é 1"} | CONTRACT
    assert env["CUDA_DEVICE_ORDER"] == "FASTEST_FIRST"


@pytest.mark.parametrize(
    ("mask", "fenced", "visible", "devices"),
    [
        ("uuid", True, TWO.uuid, "0"),
        ("index", False, "2", "0"),
        ("index", True, "0", "0"),
        ("native", False, None, "2"),
        ("native", True, None, "0"),
    ],
)
def test_mask_and_numbers_agree(mask, fenced, visible, devices):
    inherited = {"CUDA_VISIBLE_DEVICES": "1,2", "REDSHIFT_GPUDEVICES": "1"}
    env = planned("Commandline", env=inherited, mask=mask, fenced=fenced).env
    assert (env.get("CUDA_VISIBLE_DEVICES"), env["REDSHIFT_GPUDEVICES"]) == (visible, devices)
    assert env["FARMD_GPU_INDEXES"] == "2"


@pytest.mark.parametrize(
    ("command", "variable"),
    [
        ("husk a.usd", "KARMA_XPU_DISABLE_DEVICE_0"),
        ("studio-script", "REDSHIFT_GPUDEVICES"),
        ("blender -a", "REDSHIFT_GPUDEVICES"),
        ("hython a.py", "KARMA_XPU_DISABLE_DEVICE_0"),
        ("hython a.py", "HOUDINI_OCL_DEVICENUMBER"),
        ("vray", "VRAY_OPENCL_PLATFORMS_x64"),
        ("vray", "VRAY_OPENCL_PLATFORMS_X64"),
        ("Render -r vray a.mb", "VRAY_GPU_PLATFORMS"),
        ("redshiftCmdLine a.rs", "REDSHIFT_SELECTED_CUDA_DEVICES"),
        ("Nuke15.1 -x a.nk", "EDDY_DEVICE_LIST"),
    ],
)
def test_a_managers_choice_of_cards_is_removed(command, variable):
    env = planned(command, env={variable: "1", "KARMA_XPU_DISABLE_EMBREE_DEVICE": "1"}).env
    assert variable not in env
    assert env["KARMA_XPU_DISABLE_EMBREE_DEVICE"] == "1"


@pytest.mark.parametrize("command", ["mayabatch.exe -prompt", "mayapy a.py", "hython a.py", "Render a.mb"])
def test_redshift_is_provided_for_where_a_script_or_the_scene_chooses_the_engine(command):
    env = planned(command, env={"REDSHIFT_GPUDEVICES": "2"}).env
    assert env["REDSHIFT_GPUDEVICES"] == "0"
    assert TWO.uuid in env["REDSHIFT_PREFSPATH"]


def test_native_karma_is_told_which_cards_to_leave_alone():
    env = planned("husk a.usd", cards=[ONE], env={"KARMA_XPU_DISABLE_DEVICE_1": "1"}, mask="native").env
    assert [name[-1] for name in env if name.startswith("KARMA")] == ["0", "2"]


def test_a_command_can_be_refused_before_it_waits_for_a_card():
    check_command(profile_of("octane"), ["octane"], mask="native", fenced=False)
    with pytest.raises(UsageError, match="no native way"):
        check_command(profile_of("true"), ["true"], mask="native", fenced=False)


@pytest.mark.parametrize(
    ("name", "extra", "args"),
    [
        ("cuda", {}, ""),
        ("cinema4d", {"REDSHIFT_GPUDEVICES": "0,1"}, "-redshift-gpu 0 -redshift-gpu 1"),
        ("maya", {"REDSHIFT_GPUDEVICES": "0,1"}, "-gpu {0,1}"),
        ("houdini", {"REDSHIFT_GPUDEVICES": "0,1"}, ""),
        ("blender", {}, "-- --cycles-device OPTIX"),
        ("nuke", {"EDDY_DEVICE_LIST": "0,1"}, "--gpu 0"),
    ],
)
def test_the_api_gives_nothing_of_the_daemons_own(name, extra, args):
    assert for_api(profile_of([], name), dict([ONE, TWO]), LEASE, 3) == (CONTRACT | extra, args.split())


def preferences(tmp_path, env, **options):
    plan = planned("Commandline", env=env, state_folder=str(tmp_path / "état"), **options)
    plan.prepare()
    return Path(plan.env["REDSHIFT_PREFSPATH"])


@pytest.mark.parametrize(
    ("variable", "value", "original"),
    [
        ("HOME", "zoé", "zoé/redshift/preferences.xml"),
        ("PROGRAMDATA", "data", "data/Redshift/preferences.xml"),
        ("SYSTEMDRIVE", "c", "c/ProgramData/Redshift/preferences.xml"),
        ("REDSHIFT_LOCALDATAPATH", "local", "local/preferences.xml"),
        ("REDSHIFT_PREFSPATH", "my own/p.xml", "my own/p.xml"),
    ],
)
def test_preferences_start_as_the_users_own(tmp_path, variable, value, original):
    (tmp_path / original).parent.mkdir(parents=True)
    (tmp_path / original).write_text("the artist's")
    copy = preferences(tmp_path, {variable: str(tmp_path / value)})
    assert copy.read_text() == "the artist's"
    assert copy.is_relative_to(tmp_path / "état")


def test_a_copy_lasts_until_the_original_changes(tmp_path):
    original = tmp_path / "p.xml"
    original.write_text("first")
    env = {"REDSHIFT_PREFSPATH": str(original)}
    copy = preferences(tmp_path, env)
    copy.write_text("as Redshift left it")
    assert preferences(tmp_path, env).read_text() == "as Redshift left it"
    assert original.read_text() == "first"
    original.write_text("second")
    os.utime(copy, (1, 1))
    assert preferences(tmp_path, env).read_text() == "second"


def test_each_view_of_the_cards_has_its_own_file_even_with_no_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    views = [{"cards": [ONE]}, {"cards": [TWO]}, {"cards": [ONE, TWO]}, {"cards": [ONE], "mask": "native"}]
    copies = {preferences(tmp_path, {}, **view) for view in views}
    assert len(copies) == len(views)
    assert all(copy.parent.is_dir() for copy in copies)


def test_planning_writes_nothing_and_an_unusable_folder_is_named(tmp_path):
    plan = planned("Commandline", env={"HOME": str(tmp_path)}, state_folder=str(tmp_path / "state"))
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "state").write_text("a file")
    with pytest.raises(UnavailableError, match=r"Redshift preferences in .*state"):
        plan.prepare()
