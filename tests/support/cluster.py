"""Real daemons on loopback, and jobs of ranks placed on them."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

from support import rdma
from support.build import DCD
from support.process import PATIENCE, eventually

# Moves the listening socket from standard input to where socket activation puts it.
ACTIVATE = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]


def write_key(path):
    path.touch(mode=0o600)
    path.write_bytes(os.urandom(32))
    return str(path)


class Daemon:
    """One node. `prefix`, `program`, `config` and `env` may be changed before a start()."""

    def __init__(self, sandbox, folder, name, env):
        self.name = name
        self.socket = folder / f"{name}.sock"
        self.prefix = []
        self.program = DCD
        self.config = {}
        self.env = dict(env or {})
        self.listener = None
        self.process = None
        self._sandbox = sandbox
        self._enter = []
        self._notices = None
        self._terminated = False
        self._must_stop_cleanly = False

    def listen(self):
        """Holds a port for the control link across restarts, and returns the node's entry."""
        # A port that the kernel has picked would be given up when the socket stops listening.
        with socket.socket() as picker:
            self.listener = socket.socket()
            for each in picker, self.listener:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            picker.bind(("127.0.0.1", 0))
            self.listener.bind(picker.getsockname())
        self.listener.listen()
        return {"name": self.name, "address": "127.0.0.1", "port": self.listener.getsockname()[1]}

    def move_to(self, host, config):
        """Makes it run on a host of a Network, where `config` must give it an address."""
        self.listener.close()
        self.listener, self._enter, self.config = None, host.enter, config

    def start(self):
        self.spawn()
        self.await_ready()

    def spawn(self):
        command = [*self._enter, *self.prefix, self.program]
        command += ["--socket", self.socket, "--node", self.name]
        if self.config:
            file = self.socket.with_suffix(".yaml")
            file.write_text(json.dumps(self.config, indent=2))
            command += ["--config", file]
        if self.listener:
            self.listener.listen()
        notify = self.socket.with_suffix(".notify")
        notify.unlink(missing_ok=True)
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._notices.bind(str(notify))
        self.process = self._sandbox.spawn(
            [*ACTIVATE, *command] if self.listener else command,
            {"NOTIFY_SOCKET": notify, **self.env},
            self.name,
            self.listener or subprocess.DEVNULL,
        )

    def await_ready(self):
        def is_ready():
            assert self.process.status is None, self.process.describe()
            with contextlib.suppress(BlockingIOError):
                return b"READY=1" in self._notices.recv(4096).split()
            return False

        with self._notices:
            eventually(is_ready, lambda: f"READY=1\n{self.process.describe()}")
        self._must_stop_cleanly, self._terminated = True, False

    def kill(self):
        self._must_stop_cleanly = False
        self.process.kill()
        if self.listener:  # a dead daemon's port refuses calls
            with contextlib.suppress(OSError):
                self.listener.shutdown(socket.SHUT_RD)

    def terminate(self, number=signal.SIGINT):
        """By default at once: SIGTERM would wait for running jobs."""
        if self._must_stop_cleanly and not self._terminated:
            self._terminated = True
            self.process.proceed()
            self.process.signal(number)

    def stop(self):
        """Expects that terminate() makes it exit with 0 and remove its socket."""
        if self._must_stop_cleanly:
            self.terminate()
            self._must_stop_cleanly = False
            self.process.finish()
            assert not self.socket.exists(), f"{self.name} left its socket"


def board_bytes(daemon: Daemon) -> int:
    """The pages that its boards hold."""
    total = 0
    for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += fd.stat().st_blocks * 512 if "dc-board" in os.readlink(fd) else 0
    return total


class Job(list):
    """The processes of a job, by rank."""

    def finish(self, timeout=PATIENCE):
        """Expects every rank to succeed, and returns their standard outputs."""

        def is_decided():
            statuses = [rank.status for rank in self]
            return None not in statuses or any(statuses)

        eventually(is_decided, lambda: f"the job to end\n{self.describe()}", timeout)
        if any(rank.status for rank in self):
            raise AssertionError(f"a rank failed\n{self.describe()}")
        return [rank.stdout for rank in self]

    def reach(self, step, timeout=PATIENCE):
        for rank in self:
            rank.reach(step, timeout)

    def resume(self):
        for rank in self:
            rank.resume()

    def without(self, *ranks):
        return Job(process for rank, process in enumerate(self) if rank not in ranks)

    def describe(self):
        return "\n".join(rank.describe() for rank in self)


class Cluster:
    """Daemons node0, node1 and so on. A single one gets no cluster and opens no port.

    `config` holds further settings by section, and `env` further variables, for every daemon.
    """

    def __init__(self, sandbox, nodes=1, config=None, env=None, peer_timeout="30s"):
        self.sandbox = sandbox
        self.folder = sandbox.path / f"cluster{len(sandbox.clusters)}"
        self.folder.mkdir()
        self.daemons = [Daemon(sandbox, self.folder, f"node{n}", env) for n in range(nodes)]
        self._jobs = itertools.count()
        sandbox.clusters.append(self)
        settings = self._network(peer_timeout) if nodes > 1 else {}
        for key, value in (config or {}).items():
            settings[key] = {**settings[key], **value} if key in settings else value
        for daemon in self.daemons:
            daemon.config = json.loads(json.dumps(settings))

    def _network(self, peer_timeout):
        return {
            "cluster": {
                "key_file": write_key(self.folder / "key"),
                "peer_timeout": peer_timeout,
                "nodes": [daemon.listen() for daemon in self.daemons],
            },
            "network": {
                "devices": rdma.PORTS or ["lo"],
                "transports": ["ib" if rdma.PORTS else "tcp"],
            },
        }

    def start(self):
        for daemon in self.daemons:
            daemon.spawn()
        for daemon in self.daemons:
            daemon.await_ready()
        return self

    def place(self, ranks):
        """A node for each rank: in blocks for a number of ranks, or as listed."""
        if isinstance(ranks, int):
            return [rank * len(self.daemons) // ranks for rank in range(ranks)]
        return list(ranks)

    def spawn(self, command, node=0, env=None, name=None):
        """One process that knows its node's socket and no more."""
        known = {"DC_SOCKET": self.daemons[node].socket, "DC_TIMEOUT": PATIENCE * 0.75}
        return self.sandbox.spawn(command, {**known, **(env or {})}, name)

    def launch(self, command, ranks, *, job=None, timeout=None, env=None, only=None):
        """Starts a job. `ranks` is as for place(), and `only` picks the ranks that do start.

        `command` and `env` may be functions of the rank. `timeout` is DC_TIMEOUT.
        """
        placement = self.place(ranks)
        job = job or f"job{next(self._jobs)}"
        started = Job()
        for rank in range(len(placement)) if only is None else only:
            variables = {"DC_JOB": job, "RANK": rank, "WORLD_SIZE": len(placement)}
            if timeout is not None:
                variables["DC_TIMEOUT"] = timeout
            variables.update((env(rank) if callable(env) else env) or {})
            line = command(rank) if callable(command) else command
            started.append(self.spawn(line, placement[rank], variables, f"rank{rank}"))
        return started

    def run(self, command, ranks, **options):
        """launch(), then finish()."""
        return self.launch(command, ranks, **options).finish()

    def close(self):
        for daemon in self.daemons:
            if daemon.listener:
                daemon.listener.close()
