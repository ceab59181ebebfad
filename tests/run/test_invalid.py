"""What the daemon refuses as invalid is shown, and never changes what the client asks for."""

import os
import select

import pytest

from farmd.connect.address import daemon_address
from farmd.connect.lease import LeaseClient
from farmd.protocol import UsageError
from tests.support.waiting import until


class Holder:
    interrupted, abandoned, paused = None, False, False

    def claim(self, port, uuids, shared):
        return True

    def wait(self, connection, timeout_s):
        return bool(select.select([connection] if connection else [], [], [], max(timeout_s, 0))[0])


def client_of(farm, **request):
    return LeaseClient(daemon_address(farm.url), {"pid": os.getpid(), **request}, Holder())


def test_an_invalid_request_is_an_error_that_names_the_field(farm):
    with pytest.raises(UsageError, match="time_limit_s") as refusal:
        client_of(farm, time_limit_s=-1).acquire(0, print)
    assert "too old" not in str(refusal.value)
    assert farm.leases() == []


def test_a_lease_outlasts_an_invalid_renewal_and_ends_despite_an_invalid_report(farm):
    client = client_of(farm)
    client.acquire(0, print)

    def renewed(**renewal):
        client.keep(0.05, 0, renewal)
        return client.view

    [warning] = until(lambda: renewed(load_s=-1).get("warnings"))
    assert "load_s" in warning
    until(lambda: renewed(progress={"percent": 40}).get("percent") == 40)
    ended = client.release({"swept": True, "failure": 3})
    assert (ended["state"], "failure" in ended["warnings"][0]) == ("ended", True)
