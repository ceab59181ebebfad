import json
import socket
from datetime import datetime

import pytest

from farmd.cli.hosts import parse_hosts
from farmd.cli.times import parse_past, parse_when
from farmd.protocol import UsageError
from tests.support.farm import free_port


def test_status_of_several_machines_names_those_that_do_not_answer(farm, tmp_path):
    farm.lease()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        others = [f"127.0.0.1:{free_port()}", f"127.0.0.1:{silent.getsockname()[1]}"]
        (tmp_path / "farm.txt").write_text("\n".join([*others, farm.url]))
        done = farm.command("status", "--hosts", tmp_path / "farm.txt")
    _, down, hung, up = done.stdout.splitlines()
    assert done.returncode == 69
    assert (down.split()[0], down.endswith("NO ANSWER: no daemon can be reached there")) == (others[0], True)
    assert (hung.split()[0], hung.endswith("NO ANSWER: it did not answer in time")) == (others[1], True)
    assert up.split() == [f"127.0.0.1:{farm.port}", "3", "1", "1", "1", "0", "SIMULATED"]
    done = farm.command("status", "--hosts", farm.url, "--json")
    [machine] = json.loads(done.stdout)
    assert (done.returncode, machine["error"], len(machine["gpus"]), len(machine["leases"])) == (
        0,
        None,
        3,
        1,
    )


@pytest.mark.fast
def test_a_list_of_machines_as_people_save_it(tmp_path):
    expected = ["http://render01:7478", "http://render02:7500"]
    file = tmp_path / "farm.txt"
    file.write_text(
        '# the farm\r\nRender01 # Büro\r\n\r\n"http://render02:7500/",render01\r\n', encoding="utf-16"
    )
    assert parse_hosts(str(file)) == parse_hosts("render01, render02:7500") == expected
    file.write_text("render01\nrender02:port")
    for given, says in (
        (str(file), "line 2: 'render02:port'"),
        ("gone.txt", "no file gone.txt"),
        (",", "1 to 500"),
    ):
        with pytest.raises(UsageError, match=says):
            parse_hosts(given)


WEDNESDAY = datetime(2027, 1, 27, 10, 30)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("text", "day", "hour", "minute"),
    [
        ("tomorrow 14:00", 28, 14, 0),
        ("Tomorrow at 2 PM", 28, 14, 0),
        ("tomorrow 12am", 28, 0, 0),
        ("14:05", 27, 14, 5),
        ("today 12.30pm", 27, 12, 30),
        ("Fri, 9am", 29, 9, 0),
        ("wednesday 11:00", 27, 11, 0),
        ("2027-01-31 14:00", 31, 14, 0),
        ("2027-01-31T14:00:00", 31, 14, 0),
        ("in 1h30m", 27, 12, 0),
        ("in 2 hours", 27, 12, 30),
    ],
)
def test_when_a_booking_starts(text, day, hour, minute):
    assert parse_when(text, WEDNESDAY) == datetime(2027, 1, day, hour, minute).timestamp()


@pytest.mark.fast
@pytest.mark.parametrize(
    ("text", "day", "hour"),
    [
        ("1h30m", 27, 9),
        ("5400", 27, 9),
        ("2027-01-20", 20, 0),
        ("20270120", 20, 0),
        ("2027-01-20 20", 20, 20),
        ("2027-01-20T20:00:00", 20, 20),
        ("yesterday 18:00", 26, 18),
        ("fri 9am", 22, 9),
        ("wed 9:00", 27, 9),
    ],
)
def test_when_the_history_starts(text, day, hour):
    assert parse_past(text, WEDNESDAY) == datetime(2027, 1, day, hour).timestamp()


@pytest.mark.fast
def test_a_weekday_that_has_passed_is_next_weeks_and_a_zone_is_obeyed():
    assert parse_when("wed 9:00", WEDNESDAY) == datetime(2027, 2, 3, 9).timestamp()
    assert parse_when("2027-02-01T00:00Z", WEDNESDAY) == 1_801_440_000


@pytest.mark.fast
@pytest.mark.parametrize(
    "text", ["tomorrow", "tomorrow 2", "01/02/2027 14:00", "25:00", "13pm", "soon", "9:00"]
)
def test_a_time_that_is_unclear_or_past_is_refused(text):
    with pytest.raises(UsageError, match="has passed" if text == "9:00" else "is not a time"):
        parse_when(text, WEDNESDAY)


@pytest.mark.fast
@pytest.mark.parametrize("text", ["2027-01-31 14:00-17:00", "2027-01-31 09:00-12", "tomorrow 9:00 to 12:00"])
def test_two_times_are_not_taken_for_a_time_and_its_zone(text):
    with pytest.raises(UsageError, match="has two times"):
        parse_when(text, WEDNESDAY)
    assert parse_when("2027-02-01 00:00:00-01:00", WEDNESDAY) == 1_801_443_600


def test_a_booking_of_a_few_seconds_or_many_days_is_pointed_out(farm):
    short, long = farm.command("book", "1", "--for", "3"), farm.command("book", "2", "--for", "14 days")
    assert (short.returncode, "lasts only 3.0 s" in short.stderr) == (0, True)
    assert (long.returncode, "lasts 7 days at most" in long.stderr) == (2, True)
