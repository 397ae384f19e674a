"""dcctl streams, ops, history, trace, metrics and top, and who may see what in them."""

import http.client
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from support.cluster import Cluster, Job
from support.dcctl import Dcctl, dcctl_on
from support.process import PATIENCE, eventually
from support.sandbox import Sandbox
from support.scenario import failure, scenario

Json = dict[str, Any]
StartCluster = Callable[..., Cluster]
STEPS = 12  # of steps_with_a_straggler


def trained(cluster: Cluster, ranks: int = 3, **options: Any) -> Job:
    job: Job = cluster.launch(scenario("steps_with_a_straggler"), ranks, **options)
    job.reach("trained")
    return job


def end(cluster: Cluster, job: Job) -> None:
    """Returns once every daemon has let go of the job's groups."""
    job.resume()
    job.finish()
    await_no_groups(cluster)


def await_no_groups(cluster: Cluster) -> None:
    for node in range(len(cluster.daemons)):
        dcctl = dcctl_on(cluster, node)
        eventually(lambda dcctl=dcctl: not dcctl.json("groups")["groups"], "the groups to end")


def samples(text: str) -> dict[str, float]:
    return {name: float(value) for name, value in re.findall(r"^([^#].*) (\S+)$", text, re.M)}


def test_a_stream_is_named_after_the_largest_of_many_groups(node: Cluster) -> None:
    job = node.launch(scenario("a_stream_among_many_groups"), 2)
    for point in "joined", "left":
        job.reach(point)
        rows = dcctl_on(node).json("streams")["streams"]
        assert {row["pid"]: row["rank"] for row in rows} == {job[0].pid: 0, job[1].pid: 1}
        job.resume()
    job.finish()


def test_streams_and_ops_show_what_is_queued(cluster: Cluster) -> None:
    dcctl = dcctl_on(cluster)
    assert (dcctl.run("streams").stdout, dcctl.run("ops").stdout) == (
        "No streams.\n",
        "No operations.\n",
    )
    job = cluster.launch(scenario("streams_behind_a_late_rank"), 2, job="train")
    job[1].reach("late")
    first = 'all_reduce "layer 0" (operation 1) of group "world"'
    expected = [
        ("stream", 1, 0, 3, 1, first),
        ("stream", 2, 3, 1, 0, "stream 1"),
        ("thread", None, 0, 0, None, "stream 2"),
    ]

    def streams() -> list[tuple[object, ...]]:
        keys = ("kind", "stream", "priority", "queued", "completed", "waiting")
        rows = dcctl.json("streams")["streams"]
        return [tuple(row[key] for key in keys) for row in rows if row["pid"] == job[0].pid]

    eventually(lambda: streams() == expected, lambda: f"{expected}, not {streams()}")
    keys = ("rank", "stream", "sequence", "label", "bytes", "state")

    def ops() -> list[tuple[object, ...]]:
        return [tuple(row[key] for key in keys) for row in dcctl.json("ops")["ops"]]

    assert ops() == [
        (0, 1, 1, "layer 0", 4096, "posted"),
        (0, 1, 2, "layer 1", 4096, "queued"),
        (0, 1, 3, "layer 2", 4096, "queued"),
        (0, 2, 4, None, 0, "queued"),
    ]
    row = r'^train +world +0 +1 +all_reduce "layer 0" \(operation 1\) +int32 +4 KiB +posted +\d'
    assert re.search(row, dcctl.run("ops").stdout, re.M)
    job[1].resume()
    job.finish()
    assert ops() == []


def test_history_outlives_a_killed_job(cluster: Cluster) -> None:
    began = time.time()
    job = cluster.launch(scenario("last_rank_pauses_before_operation_7"), 4, job="train")
    job.reach("seventh")
    dcctl = dcctl_on(cluster)
    eventually(lambda: [w["missing"] for w in dcctl.json("why")["waits"]] == [[3]], "operation 7")
    job[3].kill()
    failure(job[0], "DC_ERR_PEER", "rank 3")
    job.without(3).finish()
    await_no_groups(cluster)
    for node, daemon in enumerate(cluster.daemons):
        (group,) = dcctl_on(cluster, node).json("history")["groups"]
        assert (group["job"], group["state"], group["ranks"]) == ("train", "failed", 4)
        assert f"rank 3 (pid {job[3].pid} " in group["failure"]
        assert [member["pid"] for member in group["members"]] == [rank.pid for rank in job]
        *done, last = group["last_operations"]
        assert [(o["sequence"], o["state"], o["bytes"]) for o in done] == [
            (n, "done", 132) for n in range(7)
        ]
        assert (last["label"], last["state"], last["missing"]) == ("loss", "failed", [3])
        assert began < done[0]["time"] < last["time"] < time.time()
        daemon.process.expect(rf"rank 3 \(pid {job[3].pid} ")
    text = dcctl.run("history", "--last", 2, "--job", "train").stdout
    assert re.findall(r"^\d\d:\S+ +all_reduce.* \(operation (\d)\)", text, re.M) == ["6", "7"]
    assert "failed without rank 3\n" in text
    assert 'no record of a job "other"' in dcctl.run("history", "--job", "other", status=1).stderr


def test_history_is_bounded_and_keeps_the_failure(start_cluster: StartCluster) -> None:
    node = start_cluster(1, config={"history": {"archive_bytes": "64KiB"}})
    node.run(scenario("one_failure_among_many_groups"), 1)
    await_no_groups(node)
    names = {group["name"] for group in dcctl_on(node).json("history")["groups"]}
    assert {"unlucky", "healthy 39"} <= names and "healthy 0" not in names
    (group,) = dcctl_on(node).json("history", "--group", "unlucky")["groups"]
    assert "bad luck" in group["failure"] and len(group["last_operations"]) == 1


def test_the_straggler_shows_in_history_and_top(cluster: Cluster) -> None:
    job = trained(cluster)
    dcctl = dcctl_on(cluster)
    (group,) = dcctl.json("history")["groups"]
    latest = max(group["members"], key=lambda member: member["mean_late_seconds"])
    assert (group["compared"], latest["rank"], latest["pid"]) == (STEPS, 2, job[2].pid)
    frame = dcctl.json("top", "--count", 1)
    assert [(row["group"], row["rank"]) for row in frame["stragglers"]] == [("world", 2)]
    assert frame["jobs"][0]["bytes"] == cluster.place(3).count(0) * STEPS * (2**18 + 2 * 2**13)
    row = rf"Stragglers\n.*\njob0 +world +2 +{job[2].pid} +{cluster.daemons[-1].name} "
    assert re.search(row, dcctl.run("top", "--count", 1).stdout)


def nanoseconds(event: Json) -> tuple[int, int]:
    return round(event["ts"] * 1000), round(event["ts"] * 1000) + round(event["dur"] * 1000)


def test_trace_has_a_track_for_each_rank_and_stream(cluster: Cluster) -> None:
    job = trained(cluster)
    end(cluster, job)
    dcctl, file = dcctl_on(cluster), cluster.folder / "trace.json"
    assert dcctl.run("trace", "--output", file).stdout == ""
    events = json.loads(file.read_text())["traceEvents"]
    names = {(e["name"], e["tid"]): e["args"].get("name") for e in events if e["ph"] == "M"}
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        tracks[names["process_name", event["pid"]], names["thread_name", event["tid"]]].append(
            event
        )

    for track in tracks.values():
        spans = [nanoseconds(event) for event in track if event["cat"] == "operation"]
        assert all(before[1] <= after[0] for before, after in itertools.pairwise(spans))
        phases = [nanoseconds(event) for event in track if event["cat"] == "phase"]
        assert sum(b - a for a, b in phases) == sum(b - a for a, b in spans)
        assert all(any(a <= start and stop <= b for a, b in spans) for start, stop in phases)

    waited = []
    for rank, node in enumerate(cluster.place(3)):
        process = f"rank {rank} of job0 (pid {job[rank].pid} on node{node})"
        sums = tracks[process, "[stream 1]"]
        steps = [e["args"]["sequence"] for e in sums if e["name"] == "all_reduce gradients"]
        assert steps == list(range(STEPS))
        assert sum(event["name"] == "moving" for event in sums) == STEPS
        waited.append(sum(event["dur"] for event in sums if event["name"] == "waiting"))
        blocking = tracks[process, "[null stream]"] + tracks[process, "[null stream, row 2]"]
        assert sum(event["name"] in ("send", "recv") for event in blocking) == 2 * STEPS
    assert waited[2] < min(waited[:2])
    with dcctl.on_terminal("trace") as terminal:
        terminal.expect("not for a terminal")
    assert "No space left" in dcctl.run("trace", "-o", "/dev/full", status=1).stderr


def test_counters_do_not_fall_when_a_group_ends(cluster: Cluster) -> None:
    dcctl = dcctl_on(cluster)
    local = cluster.place(3).count(0)
    job = trained(cluster)
    during = samples(dcctl.run("metrics").stdout)
    assert during['dcd_operations_total{kind="all_reduce"}'] == local * STEPS
    assert during['dcd_operation_bytes_total{kind="send_recv"}'] == local * STEPS * 2 * 2**13
    assert during["dcd_operation_duration_seconds_count"] == local * STEPS * 3
    assert (during["dcd_clients"], during['dcd_groups{state="ok"}']) == (local, 1)
    end(cluster, job)
    cluster.run(scenario("label_shows_in_the_error"), 2)
    await_no_groups(cluster)
    after = samples(dcctl.run("metrics").stdout)
    counters = [name for name in during if re.search("_(total|bucket|sum|count)({|$)", name)]
    assert len(counters) > 50 and all(after[name] >= during[name] for name in counters)
    assert (after["dcd_groups_formed_total"], after['dcd_groups{state="ok"}']) == (3, 0)
    ended = sum(n for name, n in after.items() if re.match("dcd_operations_(failed_)?total", name))
    assert after["dcd_operations_failed_total"] > 0
    assert after["dcd_operation_duration_seconds_count"] == ended
    assert after['dcd_groups_failed_total{status="DC_ERR_MISMATCH"}'] == 1


@pytest.mark.skipif(not shutil.which("promtool"), reason="it takes Debian's prometheus")
def test_promtool_accepts_the_metrics(start_cluster: StartCluster) -> None:
    cluster = start_cluster(2)
    cluster.run(scenario("second_run"), 2)
    text = dcctl_on(cluster).run("metrics").stdout
    assert samples(text)['dcd_sent_bytes_total{peer="node1"}'] > 0
    check = ["promtool", "check", "metrics"]
    verdict = subprocess.run(check, input=text, text=True, capture_output=True, check=False)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")


def tcp_sockets(pid: int) -> set[str]:
    held = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = (Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
    lines = [line for table in tables if table.exists() for line in table.read_text().splitlines()]
    return held & {f"socket:[{line.split()[9]}]" for line in lines}


def test_http_endpoint(sandbox: Sandbox, node: Cluster) -> None:
    assert not tcp_sockets(node.daemons[0].process.pid)
    # Bound but not listening: it keeps the port for the daemon, which may bind it too.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = holder.getsockname()
        serving = Cluster(sandbox, config={"metrics": {"port": address[1]}}).start()
    assert tcp_sockets(serving.daemons[0].process.pid)
    serving.run(scenario("second_run"), 2)

    def ask(method: str, path: str) -> tuple[http.client.HTTPResponse, str]:
        connection = http.client.HTTPConnection(*address, timeout=PATIENCE)
        connection.request(method, path)
        with connection.getresponse() as response:
            return response, response.read().decode()

    idlers = [socket.create_connection(address, PATIENCE) for _ in range(40)]
    response, text = ask("GET", "/metrics")
    assert response.status == 200
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert samples(text)['dcd_operations_total{kind="all_reduce"}'] == 2
    assert samples(text).keys() == samples(dcctl_on(serving).run("metrics").stdout).keys()
    assert [
        ask(*a)[0].status for a in (("HEAD", "/metrics"), ("GET", "/"), ("PUT", "/metrics"))
    ] == [200, 404, 405]
    assert idlers[0].recv(1) == b""
    idlers[-1].sendall(b"x" * 8192)
    assert idlers[-1].recv(12) == b"HTTP/1.1 431"

    second = Cluster(sandbox, config={"metrics": {"port": address[1]}}).daemons[0]
    second.spawn()
    assert second.process.wait() == 1 and "cannot serve metrics at" in second.process.stderr
    serving.daemons[0].stop()
    for idler in idlers:
        idler.close()


def test_a_tenant_sees_only_its_own_jobs(start_cluster: StartCluster) -> None:
    """Two jobs share a name and a user, and differ only in their tokens."""
    cluster = start_cluster(2)
    jobs = {}
    for token in ("red", "blue"):
        command = scenario("last_rank_pauses_before_operation_7", token)
        jobs[token] = cluster.launch(command, 2, job="same", env={"DC_JOB_TOKEN": token})
        jobs[token].reach("seventh")
    hidden = cluster.folder / "hidden.sock"
    Path(f"{cluster.daemons[0].socket}.admin").rename(hidden)
    administrator, user = Dcctl(cluster.sandbox, hidden), dcctl_on(cluster)
    eventually(lambda: len(administrator.json("why")["waits"]) == 2, "both jobs to wait")

    def check(*commands: str) -> None:
        for dcctl, token, expected in [
            (user, "red", {"red"}),
            (user, None, set()),
            (administrator, None, {"red", "blue"}),
        ]:
            env = {"DC_JOB_TOKEN": token}
            for command in commands:
                text = dcctl.run(command, env=env).stdout
                assert set(re.findall(r"\b(red|blue)\b", text)) == expected, text
            counted = samples(dcctl.run("metrics", env=env).stdout)
            assert counted["dcd_groups_formed_total"] == len(expected)

    check("why", "streams", "ops", "history", "trace")
    assert "that you may see" in user.run("why", "--job", "same", status=1).stderr
    for job in jobs.values():
        job[1].resume()
        job.finish()
    eventually(lambda: not administrator.json("groups")["groups"], "the groups to end")
    check("history", "trace")
