"""Drives the pure core with a clock of its own."""

import itertools
from dataclasses import replace

from farmd.core import commands, pool
from farmd.core.eligibility import standing
from farmd.core.hardware import Gpu, Snapshot
from farmd.core.model import Labels, Lease, Moment, Need, Policy, StoredPool
from farmd.core.queueing import explain


def gpu(index, **fields):
    plain = {
        "uuid": f"GPU-{index:02x}aa{index:04}",
        "name": "NVIDIA GeForce RTX 3090",
        "bus_id": f"00000000:{0x1A + index:02X}:00.0",
        "display_active": False,
        "display_attached": False,
        "memory_total_mib": 24576,
        "memory_used_mib": 0,
        "load_percent": 0,
        "power_limit_w": 350,
    }
    return Gpu(index=index, **plain | fields)


class Bench:
    """A pool, its machine and its clock. Readings that the pool asks for are taken at once by default."""

    def __init__(self, machine, **policy):
        self.snapshot = machine if isinstance(machine, Snapshot) else Snapshot(tuple(machine))
        self.now = Moment(1000.0, 1_800_000_000.0)
        self.policy = Policy(**policy)
        self.auto_read = True
        self.stored, self.records, self.ended, self.refused, self.notices = {}, {}, {}, {}, []
        self.rows, self.bookings, self.alerts = {}, {}, []
        self._ids = (f"{number:012x}" for number in itertools.count(1))
        self.restart()

    def _keep(self, changes):
        for lease in changes.saved.values():
            volatile = {
                name: getattr(Lease("", ""), name)
                for name in ("listeners", "drain", "deadline", "fits", "promised_at", "running", "idle_since")
            }
            self.stored[lease.id] = lease._replace(**volatile)
            if lease.ended_at is not None:
                self.ended[lease.id] = self.stored.pop(lease.id)
        for lease_id in changes.deleted:
            self.stored.pop(lease_id, None)
        self.records |= changes.records
        self.rows |= changes.rows
        self.alerts += changes.alerts
        self.bookings |= changes.bookings
        self.refused |= changes.refused
        self.notices += changes.notices

    def restart(self, boot_id="boot"):
        stored = list(self.stored.values())
        kept = StoredPool(
            tuple(self.records.values()), tuple(stored), bookings=tuple(filter(None, self.bookings.values()))
        )
        self.pool, changes = pool.recover(self.policy, boot_id, kept, self.now)
        self._keep(changes)
        self.do(commands.Tick())
        self.read()

    def do(self, command):
        self.now = replace(self.now, mono_s=self.now.mono_s + 1e-6)
        self.pool, changes = pool.apply(self.pool, command, self.now)
        self._keep(changes)
        if changes.wants_reading and self.auto_read:
            self.read()

    def read(self, **machine):
        self.do(commands.Observe(replace(self.snapshot, **machine), self.now.mono_s))

    def change(self, index, **fields):
        gpus = tuple(replace(each, **fields) if each.index == index else each for each in self.snapshot.gpus)
        self.snapshot = replace(self.snapshot, gpus=gpus)
        self.read()

    def jump(self, mono_s=0, wall_s=0, **fields):
        self.now = replace(
            self.now, mono_s=self.now.mono_s + mono_s, wall_s=self.now.wall_s + wall_s, **fields
        )

    def wait(self, seconds):
        for _ in range(seconds):
            self.jump(1, 1)
            self.read()
            self.do(commands.Tick())

    def ask(self, *, priority=0, holder=None, ttl_s=300, keyed=True, **need):
        fields = {
            **{name: need.pop(name) for name in ("user", "yields", "time_limit_s") if name in need},
            "labels": Labels(shot=need.pop("shot", None)),
            "priority": priority,
            "holder": holder,
            "ttl_s": ttl_s,
            "fingerprint": "body" if keyed else None,
        }
        lease = Lease(next(self._ids), "hash", Need(**need), **fields)
        self.do(commands.Ask(lease))
        return lease

    def release(self, lease):
        self.do(commands.Release(lease.id, swept=True))

    def uuid(self, index):
        return self.snapshot.gpus[index].uuid

    def indexes(self, lease):
        return [each.index for each in self.pool.lease(lease.id).gpus]

    def why(self, lease):
        return next(wait.reason for waiter, wait in explain(self.pool, self.now) if waiter.id == lease.id)

    def reason(self, index):
        return standing(self.pool, self.pool.cards[self.uuid(index)], self.now).reason

    @property
    def states(self):
        return [standing(self.pool, card, self.now).state.value for card in self.pool.cards.values()]


def states_of(snapshot):
    return Bench(snapshot).states
