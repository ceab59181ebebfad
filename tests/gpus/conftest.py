import contextlib
import os
import pickle
import socket
import subprocess
import sys

import pytest

from tests.support.waiting import until


class Sampler:
    """A real sampler process, spoken to as the daemon does."""

    def __init__(self, process, port):
        self.process, self.port = process, port

    def ask(self):
        self.process.stdin.write(b".")
        self.process.stdin.flush()

    def answer(self):
        length = int.from_bytes(self.process.stdout.read(4), "big")
        return pickle.loads(self.process.stdout.read(length))

    def read(self):
        self.ask()
        return self.answer()

    def card_once(self, index, condition):
        """The card's first reading that meets the condition."""
        return until(lambda: condition(gpu := self.read().gpus[index]) and gpu, f"a change on GPU {index}")


@pytest.fixture
def spawn():
    """Starts processes on pipes, and ends them after the test."""
    with contextlib.ExitStack() as stack:

        def start(command, env=None):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | (env or {}), **pipes))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def start_sampler(spawn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]

        def start(*options, env=None):
            command = [sys.executable, "-m", "farmd.gpus.sampler", "--home", tmp_path, "--port", str(port)]
            return Sampler(spawn([*command, *options], env), port)

        yield start
