"""A reading as bytes, between the sampler and the process that started it. Never decode a stranger's."""

import pickle

from farmd.core.hardware import DriverFault, Snapshot


def encode(reading: Snapshot | DriverFault) -> bytes:
    return pickle.dumps(reading)


def decode(data: bytes) -> Snapshot | DriverFault:
    reading: Snapshot | DriverFault = pickle.loads(data)
    return reading
