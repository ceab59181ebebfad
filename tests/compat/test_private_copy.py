"""How the private copies are made, shared and cleared away."""

import os
import subprocess
import sys

import pytest

from tests.support.needs import REPOSITORY

# Answers each line of Python with its value.
ADOPTER = """
import os, subprocess, sys
from farmd import private_copy
from farmd.assets import asset_folder
private_copy.adopt(sys.argv[1])
for line in sys.stdin:
    print(eval(line), flush=True)
"""
LATE_MODULE = "__import__('farmd.host.power', fromlist=['x']).__file__"
CHILD = """
import os, sys
from farmd import private_copy
def report():
    facts = __file__, private_copy.installed_package(), private_copy.is_outdated(), sys.argv[1:]
    print(*facts, sep="|", flush=True)
    sys.stdin.read()
"""


class Adopter(subprocess.Popen):
    def __init__(self, python, home, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        super().__init__([python, "-P", "-c", ADOPTER, home], **pipes, **options)

    def ask(self, code):
        print(code, file=self.stdin, flush=True)
        return self.stdout.readline().strip()


@pytest.fixture
def home(tmp_path):
    return tmp_path / "état 'one'"


def copies(home):
    return sorted(path for path in (home / "copies").iterdir() if path.is_dir())


def adopt_once(installed, home, **options):
    with Adopter(installed.python, home, **options) as process:
        return process.ask(LATE_MODULE)


def test_processes_that_start_together_share_one_private_copy(today, home):
    processes = [Adopter(today.python, home) for _ in range(4)]
    answers = {each.ask(LATE_MODULE) for each in processes}
    [copy] = copies(home)
    assert answers == {str(copy / "farmd/host/power.py")}
    assert (home / "copies").stat().st_mode & 0o777 == 0o700
    assert processes[0].ask("private_copy.is_outdated()") == "False"
    today.ruin()
    assert processes[0].ask("private_copy.is_outdated()") == "True"
    for each in processes:
        each.communicate()


def test_an_editable_install_is_copied_with_its_assets(home):
    with Adopter(sys.executable, home, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}) as process:
        found = process.ask("asset_folder('web') / 'index.html'")
    [copy] = copies(home)
    assert found == str(copy / "farmd/_web/index.html")
    assert (copy / "farmd/_migrations/env.py").is_file()


def test_a_child_runs_on_its_parents_copy_and_keeps_it_until_it_ends(today, home):
    (today.package / "child.py").write_text(CHILD)
    with Adopter(today.python, home) as parent:
        command = eval(parent.ask("private_copy.python_command('farmd.child', 'report')"))
        assert parent.ask("os.environ.get('PYTHONPATH')") == str(os.environ.get("PYTHONPATH"))
        [first] = copies(home)
        today.upgrade()
        (today.package / "version.py").touch()
        child = subprocess.Popen([*command, "a b"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        told = child.stdout.readline().strip().split("|")
    assert told == [str(first / "farmd/child.py"), str(today.package), "True", "['a b']"]

    adopt_once(today, home)
    assert len(copies(home)) == 2
    child.communicate()
    adopt_once(today, home)
    [second] = copies(home)
    assert second != first
    assert {path.name for path in (home / "copies").iterdir()} == {second.name, f"{second.name}.lock"}


def test_a_copy_that_a_power_cut_damaged_is_made_again(today, home):
    module = adopt_once(today, home)
    os.truncate(module, 0)
    assert adopt_once(today, home) == module
    assert os.path.getsize(module) > 0


def test_with_no_room_for_a_copy_a_process_runs_from_the_installed_files(today, home):
    def small_files_only():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert adopt_once(today, home, preexec_fn=small_files_only) == str(today.package / "host/power.py")
    assert copies(home) == []


def test_another_users_folder_is_never_run(today, home):
    if os.geteuid():
        pytest.skip("only root can give a folder away")
    adopt_once(today, home)
    os.chown(home / "copies", 12345, -1)
    assert adopt_once(today, home) == str(today.package / "host/power.py")


def test_a_shim_names_the_installed_files(today, home, tmp_path):
    with Adopter(today.python, home) as process:
        shims = "__import__('farmd.wrapper.shim', fromlist=['x'])"
        process.ask(f"{shims}.write_shim('/bin/true', {str(tmp_path / 'shim')!r}, [])")
    assert str(today.package.parent) in (tmp_path / "shim").read_text()
