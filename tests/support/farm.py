"""A real daemon in a throwaway home, and real commands against it."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.waiting import until

FARMD = [sys.executable, "-m", "farmd"]
# Prints its cards, then holds them until its standard input closes.
HOLD = [
    sys.executable,
    "-c",
    "import os, sys; print(os.environ['FARMD_GPU_INDEXES'], flush=True); sys.stdin.read()",
]
_INHERITED = ("FARMD_", "CUDA_", "CUE_", "SLURM_", "OPENJD_", "DEADLINE_")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def _end(process):
    process.kill()
    process.wait()
    for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
        stream.close()


class Farm:
    """`simulate=None` uses the driver, or a stand-in for it that `env` points to."""

    def __init__(self, home, simulate="workstation", settings=None, env=None, serve_options=()):
        self.home, self.port = Path(home), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home.mkdir(parents=True, exist_ok=True)
        if settings is not None:
            (self.home / "config.toml").write_text(settings, encoding="utf-8")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_INHERITED)}
        self.env |= {"FARMD_HOME": str(self.home), "FARMD_URL": self.url, **(env or {})}
        self.serve = [*FARMD, "serve", *(["--simulate", str(simulate)] if simulate else []), *serve_options]
        # It speaks plain HTTP, so it need not load certificates.
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)
        self.daemon = None
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _answers(self):
        assert self.daemon.poll() is None, self.log
        try:
            return self.http.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def start(self, **popen):
        with open(self.home / "daemon-output.txt", "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.daemon = subprocess.Popen(self.serve, env=self.env, **streams | popen)
        until(self._answers, "the daemon to answer", 90)
        return self

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    def restart(self):
        self.kill()
        return self.start()

    def end_commands(self):
        while self._children:
            _end(self._children.pop(0))

    def close(self):
        self.end_commands()
        if self.daemon:
            _end(self.daemon)
        self.http.close()

    @property
    def log(self):
        return (self.home / "daemon-output.txt").read_text(errors="replace")

    @property
    def admin(self):
        """The headers of an admin's request."""
        return {"Authorization": f"Bearer {(self.home / 'admin-token').read_text().strip()}"}

    def get(self, path, **query):
        return self.http.get(path, params=query or None).raise_for_status().json()

    def states(self):
        return [gpu["state"] for gpu in self.get("/gpus")]

    def uuid(self, index):
        return self.get("/gpus")[index]["uuid"]

    def leases(self, state=None):
        return [lease for lease in self.get("/leases") if state in (None, lease["state"])]

    def lease(self, **body):
        response = self.http.post("/lease", json=body)
        assert response.status_code == 201, response.text
        return response.json()

    def release(self, grant):
        self.http.delete(f"/lease/{grant['id']}", headers=bearer(grant)).raise_for_status()

    def command(self, *arguments, env=None, **options):
        """Run a farmd command to its end."""
        plain = {"capture_output": True, "text": True, "timeout": 120, "env": self.env | (env or {})}
        stdin = {} if "input" in options else {"stdin": subprocess.DEVNULL}
        return subprocess.run([*FARMD, *map(str, arguments)], **plain | stdin | options)

    def spawn(self, *arguments, env=None, **options):
        """Start a farmd command, which is killed with the farm."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        plain = {"text": True, "env": self.env | (env or {}), **pipes}
        return self.adopt(subprocess.Popen([*FARMD, *map(str, arguments)], **plain | options))

    def adopt(self, process):
        """The process is killed with the farm."""
        self._children.append(process)
        return process

    def hold(self, *options, **popen):
        """A `farmd run` that prints its cards and keeps them until `finish`."""
        return self.spawn("run", *options, "--", *HOLD, **popen)


def bearer(grant):
    return {"Authorization": f"Bearer {grant['token']}"}


def cards_of(holder):
    """Waits until a holder has started, and gives its indexes as it printed them."""
    return holder.stdout.readline().strip()


def finish(holder):
    holder.stdin.close()
    return holder.wait(60)
