"""Runs dcctl in a sandbox, where no socket or temporary folder of the machine's is in its way."""

import contextlib
import json
import os
import pty
import termios
from pathlib import Path

from support.build import DCCTL
from support.process import eventually


class Dcctl:
    def __init__(self, sandbox, socket=None):
        self.sandbox = sandbox
        self.temporary = sandbox.path / "tmp"
        self.temporary.mkdir(exist_ok=True)
        self.env = {"TMPDIR": self.temporary, "DC_SOCKET": socket or sandbox.path / "absent.sock"}

    def start(self, *arguments, env=None, program=DCCTL):
        return self.sandbox.spawn([program, *arguments], {**self.env, **(env or {})})

    def run(self, *arguments, status=0, **options):
        """Expects that exit status, and returns the process."""
        process = self.start(*arguments, **options)
        assert process.wait() == status, process.describe()
        return process

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def _processes(self):
        """Whatever inherited this test's environment, as {pid: name}."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"TMPDIR={self.temporary}\0".encode() in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found

    def leftovers(self):
        return [*self._processes().values(), *self.temporary.iterdir()]

    def pids_named(self, name):
        return [pid for pid, found in self._processes().items() if found == name]

    @contextlib.contextmanager
    def on_terminal(self, *arguments, env=None, program=DCCTL):
        """Yields a Terminal that is the controlling one of dcctl."""
        ours, theirs = pty.openpty()
        try:
            redirect = ["setsid", "--wait", "--ctty", "sh", "-c", 'exec "$@" >&0 2>&0', "sh"]
            variables = {**self.env, "TERM": "xterm", "NO_COLOR": None, **(env or {})}
            process = self.sandbox.spawn(
                [*redirect, program, *arguments], variables, "dcctl", theirs
            )
            yield Terminal(ours, process)
        finally:
            os.close(ours)
            os.close(theirs)


def dcctl_on(cluster, node=0):
    return Dcctl(cluster.sandbox, cluster.daemons[node].socket)


class Terminal:
    def __init__(self, fd, process):
        os.set_blocking(fd, False)
        self.process = process
        self._fd = fd
        self._seen = b""

    @property
    def output(self):
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self._fd, 65536):
                self._seen += chunk
        return self._seen.decode(errors="replace")

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._fd)[3] & termios.ECHO)

    def expect(self, text):
        eventually(lambda: text in self.output, lambda: f"{text!r} in {self.output!r}")

    def type(self, keys):
        os.write(self._fd, keys.encode())
