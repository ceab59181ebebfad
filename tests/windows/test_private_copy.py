"""Windows has no shared lock on a whole file, so the private copies are held in another way."""

import subprocess
import sys

ADOPTER = """
import sys, farmd.version
farmd.version.__version__ = sys.argv[2]  # before private_copy reads it
from farmd import private_copy
private_copy.adopt(sys.argv[1])
import farmd.keys
print(ascii(farmd.keys.__file__), flush=True)
sys.stdin.read()
"""


def adopter(home, version):
    """A process that holds a copy until its input is closed, and the file of a module that it loaded late."""
    command = [sys.executable, "-c", ADOPTER, home, version]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return process, eval(process.stdout.readline())


def test_a_copy_is_shared_and_stays_until_its_last_process_ends(tmp_path):
    def copies_after_an_upgrade():
        upgraded, other = adopter(home, "next")
        upgraded.communicate()
        assert other != module, "the upgrade must get a copy of its own"
        return len([path for path in (home / "copies").iterdir() if path.is_dir()])

    home = tmp_path / "état"
    (first, module), (second, same) = adopter(home, "this"), adopter(home, "this")
    assert module == same
    assert module.startswith(str(home / "copies"))
    first.communicate()
    assert copies_after_an_upgrade() == 2
    second.communicate()
    assert copies_after_an_upgrade() == 1
    assert len(list((home / "copies").iterdir())) == 2
