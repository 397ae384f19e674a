"""Which rails each GPU gets, and where a rail's thread runs, on described machines."""

import os
import re
from pathlib import Path

import pytest
from support.build import program
from support.topology import GPU, VGA, describe_machine

A, B, C, D, E, F, G, H = ADAPTERS = [f"mlx5_{n}" for n in (0, 1, 2, 3, 4, 10, 11, 12)]


def two_sockets(*switches):
    """Each switch has a host bridge of its own, and each socket half of them."""
    bridges = [[switch] for switch in switches]
    return [[bridges[: len(bridges) // 2]], [bridges[len(bridges) // 2 :]]]


def each(path, *rails):
    return [f"{rail} {path}" for rail in rails]


# The packages, the host bridges of no package, the number of rails, and what each GPU gets.
MACHINES = {
    "8_with_8": (two_sockets(*([GPU, a] for a in ADAPTERS)), [], 8, each("switch", *range(8))),
    "8_with_8_crossed": (
        two_sockets(*([GPU, a] for a in reversed(ADAPTERS))),
        [],
        8,
        each("switch", *reversed(range(8))),
    ),
    "8_with_8_in_pairs": (
        two_sockets([GPU, GPU, A, B], [GPU, GPU, C, D], [GPU, GPU, E, F], [GPU, GPU, G, H]),
        [],
        8,
        each("switch", *range(8)),
    ),
    "8_with_4": (
        two_sockets(*([GPU, a, GPU] for a in (A, B, C, D))),
        [],
        4,
        each("switch", 0, 0, 1, 1, 2, 2, 3, 3),
    ),
    "8_with_2": (
        two_sockets([GPU, GPU, A], [GPU, GPU], [GPU, GPU], [GPU, GPU, B]),
        [],
        2,
        each("switch", 0, 0) + each("numa", 0, 0, 1, 1) + each("switch", 1, 1),
    ),
    "4_with_1": (
        [[[[GPU, A], [GPU]], [[GPU]]], [[[GPU]]]],
        [],
        1,
        ["0 bridge", "0 numa", "0 package", "0 across"],
    ),
    "2_with_4": ([[[[VGA, GPU, GPU, A, B, C, D]]]], [], 4, ["0 1 bridge", "2 3 bridge"]),
    "nested_switches": ([[[[[[GPU, B], [GPU, A], C]]]]], [], 3, each("switch", 1, 0)),
    "flat_virtual": ([[[]], [[]]], [[GPU] * 4 + [A, B]], 2, each("bridge", 0, 0, 1, 1)),
    "scattered_virtual": ([[[]], [[]]], [[GPU], [GPU], [A], [B]], 2, each("unknown", 0, 1)),
    "no_known_adapter": ([[[[GPU, GPU, H]]]], [], 2, ["0 1 unknown"] * 2),
}


def survey(sandbox, env, ports, prefix=()):
    *gpus, stranger, cpus = (
        sandbox.spawn([*prefix, program("topology"), *ports], env).finish().splitlines()
    )
    assert stranger.split() == [*map(str, range(len(ports))), "unknown"]
    return gpus, {int(cpu) for cpu in cpus.split()}


@pytest.mark.parametrize("name", MACHINES)
def test_each_gpu_gets_its_nearest_rails(sandbox, name):
    packages, unplaced, rails, expected = MACHINES[name]
    env = describe_machine(sandbox.path / "machine.xml", packages, unplaced)
    assert survey(sandbox, env, [f"{a}:1" for a in ADAPTERS[:rails]])[0] == expected


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_thread_is_bound_near_its_port_within_the_allowed_cpus(sandbox):
    env = describe_machine(sandbox.path / "machine.xml", two_sockets([A], [B]))
    assert survey(sandbox, env, [f"{A}:1"])[1] == {0}
    assert survey(sandbox, env, [f"{B}:1"])[1] == {1}
    assert survey(sandbox, env, [f"{B}:1"], ["taskset", "-c", "0"])[1] == {0}
    assert survey(sandbox, env, ["lo"])[1] == os.sched_getaffinity(0)


def test_daemon_loads_no_plugin_and_outlives_a_bad_description(sandbox, start_cluster):
    maps = Path(f"/proc/{start_cluster(2).daemons[0].process.pid}/maps").read_text()
    assert "libhwloc" in maps
    assert not re.search("hwloc_|OpenCL|libcuda", maps)
    (sandbox.path / "bad.xml").write_text("<topology>")
    env = {"HWLOC_XMLFILE": sandbox.path / "bad.xml"}
    assert "hwloc cannot read HWLOC_XMLFILE" in start_cluster(2, env=env).daemons[0].process.stderr
    assert "hwloc" not in start_cluster(1, env=env).daemons[0].process.stderr
