"""Replaying `nvidia-smi -q -x` files."""

import codecs
import os
from dataclasses import replace

import pytest

from farmd.core.hardware import Gpu, GpuProcess, ProcessKind
from farmd.gpus.dump import MAX_DUMP_MIB, program_name
from farmd.gpus.simulation import Simulation
from farmd.protocol import UsageError
from tests.support.needs import reference_folder
from tests.support.pool import states_of

STATES = {
    "h100-headless-idle": ["free"],
    "h100-headless-busy": ["busy"],
    "win-wddm-rtx3080-display": ["excluded"],
    "win-wddm-tesla-t4-desktop-apps": ["free"],
    "win-wddm-gtx1050-idle": ["free"],
    "linux-rtx4000ada-display": ["excluded"],
    "linux-rtx3080-attached-inactive": ["excluded"],
    "linux-gt730-unsupported": ["free"],
    "linux-2x-rtx-a5000": ["busy", "busy"],
    "linux-4x-tesla-k80-minor-order": ["busy", "busy", "free", "free"],
    "linux-6x-gtx1070-xorg": ["excluded"] + ["busy"] * 5,
    "linux-8x-h100": ["free"] * 8,
    "linux-t4": ["free"],
    "linux-a100-mig-4slices": ["excluded"],
    "linux-a10g-xorg-headless": ["free"],
    "mock-2x-gb200-one-lost": ["free", "unhealthy"],
}
SAVED_AS = {
    "powershell-5": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "pasted": lambda text: f"PS C:\\Users\\Zoë> nvidia-smi -q -x\n{text}\nPS C:\\Users\\Zoë> ".encode(),
}


def card(bus="3B", uuid=None, inside=""):
    return f"""<gpu id="0000:{bus}:00.0">
        <product_name>Made-up RTX</product_name><uuid>{uuid or f"GPU-{bus}"}</uuid>{inside}
    </gpu>"""


def dump(*cards):
    return '<?xml version="1.0" ?>\n<nvidia_smi_log>\n' + "\n".join(cards) + "\n</nvidia_smi_log>\n"


@pytest.fixture
def replay(tmp_path):
    def read(content):
        path = tmp_path / "bug report.xml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Simulation(str(path), str(tmp_path)).read()

    return read


def real(name):
    return (reference_folder("machines") / f"{name}.xml").read_text(encoding="utf-8")


def test_every_real_dump_is_in_the_table():
    assert {path.stem for path in reference_folder("machines").glob("*.xml")} == set(STATES)


@pytest.mark.parametrize("name", STATES)
def test_a_real_dump_gives_its_states_however_it_was_saved(replay, name):
    snapshot = replay(real(name))
    assert states_of(snapshot) == STATES[name]
    assert snapshot.simulated == "bug report.xml"
    for form, save in SAVED_AS.items():
        assert replay(save(real(name))).gpus == snapshot.gpus, form


def test_every_field_of_a_real_card(replay):
    snapshot = replay(real("h100-headless-busy"))
    assert snapshot.driver_version == "580.178.04"
    assert snapshot.gpus == (
        Gpu(
            "GPU-5a1c9e42-7b30-4d6f-9c21-0e8f3b6a7d14",
            0,
            "NVIDIA H100 80GB HBM3",
            "00000000:00:06.0",
            minor=0,
            display_active=False,
            display_attached=True,
            server_board=True,
            compute_mode="default",
            memory_total_mib=81559,
            memory_reserved_mib=480,
            memory_used_mib=8719,
            load_percent=2,
            temperature_c=35,
            power_w=111.46,
            power_limit_w=700,
            processes=(GpuProcess(692, memory_mib=8710, name="python3"),),
        ),
    )


@pytest.mark.parametrize(
    ("name", "field", "values"),
    [
        ("linux-4x-tesla-k80-minor-order", "minor", [1, 2, 3, 0]),
        ("linux-4x-tesla-k80-minor-order", "power_limit_w", [149] * 4),
        ("linux-gt730-unsupported", "drives_display", [None]),
        ("linux-gt730-unsupported", "processes", [None]),
        ("linux-gt730-unsupported", "load_percent", [None]),
        ("linux-a100-mig-4slices", "mig", [True]),
        ("linux-t4", "power_w", [33.51]),
        ("win-wddm-gtx1050-idle", "wddm", [True]),
        ("win-wddm-gtx1050-idle", "minor", [None]),
        ("mock-2x-gb200-one-lost", "lost", [False, True]),
        ("mock-2x-gb200-one-lost", "memory_used_mib", [0, None]),
        ("mock-2x-gb200-one-lost", "bus_id", ["00000000:0A:00.0", "00000000:0B:00.0"]),
    ],
)
def test_the_oddities_of_real_dumps(replay, name, field, values):
    assert [getattr(gpu, field) for gpu in replay(real(name)).gpus] == values


def test_desktop_programs_under_wddm_have_no_memory_figure(replay):
    (gpu,) = replay(real("win-wddm-tesla-t4-desktop-apps")).gpus
    assert {(process.kind, process.memory_mib) for process in gpu.processes} == {(ProcessKind.BOTH, None)}
    assert "explorer.exe" in {process.name for process in gpu.processes}


def test_cards_are_numbered_in_bus_order(replay):
    gpus = replay(dump(card("af"), card("3B"), card("86"))).gpus
    assert [(gpu.index, gpu.uuid) for gpu in gpus] == [(0, "GPU-3B"), (1, "GPU-86"), (2, "GPU-af")]


def test_a_lost_card_without_a_uuid_is_listed(replay):
    _, lost = replay(dump(card(), card("5E", uuid="GPU is lost"))).gpus
    assert (lost.uuid, lost.lost, lost.processes) == ("UNIDENTIFIED-1", True, None)


@pytest.mark.parametrize(
    ("inside", "changes"),
    [
        ("<gpu_reset_status><reset_required>Yes</reset_required></gpu_reset_status>", {"lost": True}),
        ("<gpu_recovery_action>Reset</gpu_recovery_action>", {"lost": True}),
        ("<gpu_recovery_action>Reboot</gpu_recovery_action>", {"lost": True}),
        ("<compute_mode>Exclusive_Process</compute_mode>", {"compute_mode": "exclusive"}),
        ("<compute_mode>Prohibited</compute_mode>", {"compute_mode": "prohibited"}),
        ("<product_brand>NVIDIA RTX</product_brand>", {"server_board": False}),
        ("<product_brand>Tesla</product_brand>", {"server_board": True}),
        ("<product_brand>NVIDIA</product_brand><pci><pci_sub_class>0</pci_sub_class></pci>", {}),
        ("<processes>\n</processes>", {"processes": ()}),
    ],
)
def test_settings_of_a_card(replay, inside, changes):
    (plain,) = replay(dump(card())).gpus
    assert replay(dump(card(inside=inside))).gpus == (replace(plain, **changes),)


def test_a_pid_in_a_dump_is_not_looked_up_here_and_its_name_is_only_a_name(replay):
    name = "<process_name>/bin/echo GPU is lost</process_name>"
    inside = f"<processes><process_info><pid>{os.getpid()}</pid>{name}</process_info></processes>"
    (gpu,) = replay(dump(card(inside=inside))).gpus
    assert gpu.processes == (GpuProcess(os.getpid(), name="echo"),)


def test_a_dump_has_the_ram_of_this_machine(replay):
    import psutil

    snapshot = replay(dump(card()))
    assert snapshot.ram_total_mib == psutil.virtual_memory().total >> 20
    assert 0 < snapshot.ram_available_mib <= snapshot.ram_total_mib


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/lib/xorg/Xorg", "Xorg"),
        ("/opt/app/render --token=a/secret", "render"),
        ("python train.py /keys/secret", "python"),
        ("Plex Transcoder", "Plex Transcoder"),
        ("/usr/lib/plexmediaserver/Plex Transcoder -codec:0 h264 -i secret", "Plex Transcoder"),
        ("/opt/Plex Media Server/Plex Transcoder /media/secret.mkv", "Plex Transcoder"),
        ("/opt/Maxon Cinema 4D 2025/Commandline secret", "Commandline"),
        ("/usr/lib/xorg/Xorg vt2", "Xorg"),
        ("python Secret", "python"),
        ("wine secret game.exe", "wine"),
        (r"C:\Program Files\Maxon\Cinema 4D.exe /key:secret", "Cinema 4D.exe"),
        (r'"C:\Program Files\Maxon\Cinema 4D.exe" secret.exe', "Cinema 4D.exe"),
        (r"...5n1h2txyewy\SearchApp.exe", "SearchApp.exe"),
        ("", None),
    ],
)
def test_only_the_file_name_of_a_process_is_kept(command, name):
    assert program_name(command) == name


REFUSED = {
    "empty": ("", "not nvidia-smi's XML"),
    "the plain table": ("| NVIDIA-SMI 580.97 |", "nvidia-smi -q -x > machine.xml"),
    "no card": (dump(), "describes 0 GPUs"),
    "too many": (dump(*(card(f"{bus:02X}") for bus in range(65))), "1 to 64"),
    "cut short": (dump(card())[:-40], "cut short"),
    "bad tag": ("$ nvidia-smi -q -x\n" + dump(card(inside="<a></b>")), "line 5: mismatched tag"),
    "entity": ('<!DOCTYPE x [<!ENTITY e "x">]>' + dump(card(inside="&e;")), "undefined entity"),
    "same uuid": (dump(card("3B", "GPU-xxxx"), card("5E", "GPU-XXXX")), "GPUs 0 and 1 are both"),
    "no uuid": (dump(card(uuid="[removed]")), "GPU 0 has '[removed]' for a UUID"),
    "no bus id": (dump(card("zz")), "no bus id"),
    "other unit": (dump(card(inside="<fb_memory_usage><used>9 GiB</used></fb_memory_usage>")), "'9 GiB'"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_dump_is_refused_with_its_cause(replay, case):
    content, cause = REFUSED[case]
    with pytest.raises(UsageError, match=r"bug report\.xml") as refusal:
        replay(content)
    assert cause in str(refusal.value)


def test_a_huge_dump_is_refused(replay):
    with pytest.raises(UsageError, match=f"larger than {MAX_DUMP_MIB} MiB"):
        replay(dump(card()) + " " * (MAX_DUMP_MIB << 20))


def test_a_dump_in_a_windows_code_page_reads_like_a_clean_one(replay):
    assert replay(dump(card(inside="é")).encode("cp1252")).gpus == replay(dump(card())).gpus
