"""What daemons and ranks hold, and that they give it back."""

import os
import re
import time
from pathlib import Path

import pytest
from support.build import is_sanitized
from support.process import eventually
from support.scenario import scenario

MIB = 1 << 20


def daemons_of(cluster):
    """Their processes, once they have made the connections that they keep."""
    cluster.run(scenario("second_run"), 4)
    time.sleep(0.1)
    return [daemon.process for daemon in cluster.daemons]


def proc(process, name):
    return Path(f"/proc/{process.pid}/{name}").read_text()


def shared_bytes(process):
    ranges = re.findall(r"^(\w+)-(\w+) .* /memfd:", proc(process, "maps"), re.M)
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def memory_bytes(process, field="Pss"):
    return int(re.search(rf"^{field}: +(\d+)", proc(process, "smaps_rollup"), re.M)[1]) << 10


def holdings(processes):
    return {process.name: (process.descriptors(), shared_bytes(process)) for process in processes}


def await_baseline(processes, baseline):
    def is_back():
        now = holdings(processes)
        return all(a <= b for name in now for a, b in zip(now[name], baseline[name], strict=True))

    eventually(is_back, lambda: f"{baseline}, but they hold {holdings(processes)}")


def test_closing_gives_everything_back(cluster):
    daemons = daemons_of(cluster)
    job = cluster.launch(scenario("open_and_close"), 3)
    job.reach("before")
    baseline = holdings(daemons + job)
    job.resume()
    job.reach("after")
    await_baseline(daemons + job, baseline)
    assert [len(os.listdir(f"/proc/{rank.pid}/task")) for rank in job] == [1, 1, 1]
    job.resume()
    job.finish()


def test_killed_job_leaves_nothing_in_the_daemons(cluster):
    daemons = daemons_of(cluster)
    baseline = holdings(daemons)
    job = cluster.launch(scenario("reduce_until_failure"), 3)
    job.reach("running")
    time.sleep(0.1)
    for rank in job:
        rank.kill()
    await_baseline(daemons, baseline)


def test_a_hundred_groups_are_small_and_come_back(cluster):
    daemons = daemons_of(cluster)
    job = cluster.launch(scenario("a_hundred_groups"), 4)
    everyone = daemons + job
    job.reach("before")
    baseline, before = holdings(everyone), sum(map(memory_bytes, everyone))
    job.resume()
    job.reach("created")
    assert sum(map(memory_bytes, everyone)) - before < 100 * MIB
    job.resume()
    job.reach("after")
    await_baseline(everyone, baseline)
    job.resume()
    job.finish()


def test_abort_needs_no_help_and_frees_everything(cluster):
    daemons = daemons_of(cluster)
    job = cluster.launch(scenario("abort_two_stuck_groups"), 3)
    job.reach("before")
    baseline = holdings(daemons + job)
    job.resume()
    job.reach("stuck")
    others = daemons + job.without(0)
    for process in others:
        process.suspend()
    job.resume()
    job[0].reach("aborted")
    for process in others:
        process.proceed()
    job.reach("after")
    await_baseline(daemons + job, baseline)
    job.resume()
    job.finish()


def test_waiting_costs_under_one_percent_of_a_core(cluster):
    job = cluster.launch(scenario("wait_idly"), 3)
    everyone = [daemon.process for daemon in cluster.daemons] + job
    job.reach("waiting")
    time.sleep(0.3)
    start, before = time.monotonic(), [process.cpu_seconds() for process in everyone]
    time.sleep(1.5)
    for process, earlier in zip(everyone, before, strict=True):
        assert process.cpu_seconds() - earlier < 0.01 * (time.monotonic() - start), process.name
    job[2].resume()
    job.finish()


def test_idle_daemon_holds_under_30_mib(node):
    if is_sanitized():
        pytest.skip("the sanitizer's own memory would count")
    node.run(scenario("both_send_64_mib_first"), 2)
    daemon = node.daemons[0].process
    eventually(lambda: memory_bytes(daemon, "Rss") < 30 * MIB, "the daemon to shrink")


def network_sockets(process):
    folder = Path(f"/proc/{process.pid}/fd")
    held = {os.readlink(fd) for fd in folder.iterdir()}
    tables = [Path(f"/proc/{process.pid}/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()[1:]]
    return [row[1] for row in rows if f"socket:[{row[9]}]" in held]


def test_only_the_daemons_of_a_cluster_touch_the_network(cluster):
    job = cluster.launch(scenario("work_before_and_after_a_pause"), 2)
    job.reach("halfway")
    assert not any(map(network_sockets, job))
    for daemon in cluster.daemons:
        hosts = {address.partition(":")[0] for address in network_sockets(daemon.process)}
        assert hosts == ({"0100007F"} if len(cluster.daemons) > 1 else set())
    job.resume()
    job.finish()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two ranks need a core each")
def test_small_operations_make_no_system_call(node):
    cores = sorted(os.sched_getaffinity(0))
    program = scenario("small_operations_stay_in_user_space")
    outputs = node.run(lambda rank: ["taskset", "-c", cores[rank], *program], 2)
    if "unsupported\n" in outputs:
        pytest.skip("needs syscall user dispatch: Linux 5.11 on x86-64")
