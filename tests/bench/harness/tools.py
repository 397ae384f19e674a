"""Where things are, and how commands are run."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("DCD_BUILD", ROOT / "build"))
TOOLS = Path(os.environ.get("DCD_TOOLS", ROOT / "build-tools"))
DCCTL = BUILD / "client/dcctl/dcctl"
CPUS = len(os.sched_getaffinity(0))
KIB, MIB = 1 << 10, 1 << 20

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000

# Open MPI 5's launcher refuses `lo`, so the private network has this interface too.
DEAD_END = "launch0"

Command = Sequence[str | Path | int]


class Failure(Exception):
    """A command failed, took too long, or gave a wrong result."""


def start(command: Command, env: Mapping[str, str] | None = None) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=ROOT,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
    except OSError as error:
        raise Failure(f"{command[0]}: {error.strerror}") from None


def stop(process: subprocess.Popen[str]) -> None:
    """Launchers get the chance to end their ranks first."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                continue


def run(command: Command, env: Mapping[str, str] | None = None, timeout: float = 120) -> str:
    """Returns the command's standard output."""
    line = " ".join(map(str, command))
    with start(command, env) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise Failure(f"no end within {timeout:g} s: {line}") from None
        finally:
            stop(process)
    if process.returncode != 0:
        raise Failure(f"status {process.returncode} from {line}\n{(errors or output)[-1500:]}")
    return output


def run_json(command: Command, env: Mapping[str, str] | None = None) -> Any:
    """Skips whatever a library prints before and after the object."""
    output = run(command, env)
    try:
        return json.JSONDecoder().raw_decode(output, output.index("{"))[0]
    except ValueError:
        raise Failure(f"no JSON from {command[0]}: {output[-500:]}") from None


def ucx_perftest(
    test: Command,
    device: str = "lo",
    address: str = "127.0.0.1",
    enter_server: Command = (),
    enter_client: Command = (),
) -> list[float]:
    """Its figures over TCP: the iterations, then the median, mean and overall µs, and so on."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": device}
    with start([*enter_server, "ucx_perftest", "-p", port], env) as server:
        try:
            sockets = Path(f"/proc/{server.pid}/net/tcp")
            while server.poll() is None:
                if f":{port:04X} 00000000:0000 0A" in sockets.read_text():
                    client: Command = ["ucx_perftest", address, "-p", port, *test, "-f", "-v"]
                    output = run([*enter_client, *client], env)
                    return [float(figure) for figure in output.splitlines()[-1].split(",")]
                time.sleep(0.02)
            raise Failure(f"ucx_perftest ended with status {server.returncode}")
        finally:
            stop(server)


def isolate_network() -> None:
    """Moves this process to a network of its own, which leads nowhere.

    No port of a peer can then be reached from outside, and the counters of `lo` are ours alone.
    """
    uid, gid = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
        raise Failure(os.strerror(ctypes.get_errno()))
    if uid:
        maps = {"setgroups": "deny", "uid_map": f"0 {uid} 1", "gid_map": f"0 {gid} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    for words in (
        "link set lo up",
        f"link add {DEAD_END} up type veth",
        "link set veth0 up",
        f"address add 198.51.100.1/24 dev {DEAD_END}",
    ):
        run(["ip", *words.split()])


def launcher(ranks: int, nodes: int = 1, build: Path = BUILD) -> list[str | Path | int]:
    """Private daemons, so that the daemon measured is the one that was built."""
    bind = ["--bind"] if nodes == 1 else []
    return [
        build / DCCTL.relative_to(BUILD),
        "run",
        "--ranks",
        ranks,
        "--nodes",
        nodes,
        *bind,
        "--",
    ]


def size_text(size: float) -> str:
    for unit, factor in (("MiB", MIB), ("KiB", KIB)):
        if abs(size) >= factor:
            return f"{size / factor:.3g} {unit}"
    return f"{size:.0f} B"
