"""Call sites in dcctl's reports and in time-outs. scenario/sites.c checks those in mismatches."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.build import BUILD, program
from support.cluster import Cluster
from support.dcctl import Dcctl, dcctl_on
from support.diagnosis import NO_TIMEOUT, await_why, need_lone_threads
from support.process import eventually
from support.scenario import failure, scenario


def last_operations(dcctl, count):
    def groups():
        return [g for g in dcctl.json("history", "--last", count)["groups"] if g["name"] == "world"]

    eventually(lambda: groups()[0]["state"] == "ended", "the group to end")
    return groups()[0]["last_operations"]


def sites_of(item):
    return [(each["site"], each["shapes"], each["ranks"]) for each in item["sites"]]


def test_history_and_trace_have_each_ranks_site(cluster: Cluster) -> None:
    cluster.run(scenario("calls_from_many_sites"), 4)
    dcctl, everyone = dcctl_on(cluster), [0, 1, 2, 3]
    *named, exported, first, second = map(sites_of, last_operations(dcctl, 9))
    assert named == [
        [("loop.c:0", None, everyone)],
        [("loop.c:1", "[0]", [0, 1]), ("loop.c:1", "[1]", [2, 3])],
        [("loop.c:0", None, everyone)],
        [("prepared.c:1", None, everyone)],
        [("queued.c:0", None, everyone)],
        [("queued.c:1", None, everyone)],
    ]
    assert re.fullmatch(r"exported_caller\+0x\w+", exported[0][0]) and len(exported) == 1
    assert first != second

    text = dcctl.run("history").stdout
    assert "  ranks 0-1 at loop.c:1 with [0], ranks 2-3 at loop.c:1 with [1]  done\n" in text
    events = json.loads(dcctl.run("trace").stdout)["traceEvents"]
    slices = [event["args"] for event in events if event.get("cat") == "operation"]
    assert {(s["rank"], s["shapes"]) for s in slices if s["site"] == "loop.c:1"} == {
        (rank, f"[{rank // 2}]") for rank in everyone
    }


def test_addr2line_turns_an_offset_into_the_line(node: Cluster) -> None:
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    if not next(option["value"] for option in options if option["name"] == "debug"):
        pytest.skip("this build has no debugging information")
    (output,) = node.run(scenario("calls_from_many_sites"), 1)
    sites = [each["sites"][0]["site"] for each in last_operations(dcctl_on(node), 2)]
    offsets = [re.fullmatch(r"scenarios\+(0x\w+)", site)[1] for site in sites]
    command = ["addr2line", "--exe", program("scenarios"), *offsets]
    found = subprocess.check_output(command, text=True, timeout=60)
    assert re.findall(r"sites\.c:(\d+)", found) == re.findall(r"line (\d+)", output)


def test_an_archive_that_is_short_of_room_keeps_the_latest_sites(start_cluster) -> None:
    node = start_cluster(config={"history": {"archive_bytes": "256KiB"}})
    node.run(scenario("calls_with_ever_new_shapes"), 2)
    operations = last_operations(dcctl_on(node), 256)
    known = [each for each in operations if each["sites"]]
    assert 10 < len(known) < len(operations) and known == operations[-len(known) :]
    assert all(each["sites"][0]["shapes"] == f"[{each['sequence']}]" for each in known)


def test_waiting_ranks_are_placed_for_their_owner_only(cluster: Cluster) -> None:
    token = {"DC_JOB_TOKEN": "owner"}
    job = cluster.launch(scenario("ranks_wait_at_their_sites", 0.2), 4, env=token)
    hidden = cluster.folder / "hidden.sock"
    Path(f"{cluster.daemons[0].socket}.admin").rename(hidden)
    owner, stranger = dcctl_on(cluster), dcctl_on(cluster)
    owner.env.update(token)

    expected = [("other.c:9", "[2]", [2]), ("train.c:17", "[2]", [0, 1])]
    for dcctl in owner, Dcctl(cluster.sandbox, hidden):
        await_why(dcctl, lambda answer: list(map(sites_of, answer["waits"])) == [expected])
    words = "rank 2 at other.c:9 with [2], ranks 0-1 at train.c:17 with [2]"
    assert f"\nCalled by {words}\n" in owner.run("why").stdout

    def sites_of_rank_0():
        return [(op["site"], op["state"]) for op in owner.json("ops")["ops"] if op["rank"] == 0]

    eventually(
        lambda: sites_of_rank_0() == [("train.c:17", "posted"), ("queued.c:3", "queued")],
        lambda: f"other operations than {sites_of_rank_0()}",
    )
    assert re.search(r" train\.c:17 +\[2\]$", owner.run("ops").stdout, re.M)

    job[0].resume()
    for rank in job[:3]:
        failure(rank, "DC_ERR_TIMEOUT", f"; {words} waited for it")
    for command in "why", "ops", "history", "trace", "groups", "status":
        assert "train.c" not in stranger.run(command).stdout
    assert "train.c" not in owner.run("metrics").stdout
    job[3].resume()
    job.finish()


def test_a_deadlock_gives_the_line_of_each_step(cluster: Cluster) -> None:
    need_lone_threads()
    job = cluster.launch(scenario("both_receive_first_at_their_sites"), 2, timeout=NO_TIMEOUT)
    for rank in job:
        failure(rank, "DC_ERR_TIMEOUT", "at ring.c:10 for rank 1", "at ring.c:11 for rank 0")
    job.finish()


def test_a_mismatch_is_reported_without_sites_if_the_daemon_is_stopped(node: Cluster) -> None:
    job = node.launch(scenario("counts_disagree_after_a_pause"), 2)
    job.reach("ready")
    node.daemons[0].process.suspend()
    job.resume()
    try:
        messages = [rank.expect(r"^outcome .*\n")[0] for rank in job]
    finally:
        node.daemons[0].process.proceed()
    # A rank that is halted before it has compared the records can learn the cause only from there.
    assert any("disagree on the count" in message for message in messages), messages
    assert not any("late.c" in message for message in messages)
    job.finish()


def test_a_mismatch_is_logged_although_its_ranks_are_gone_first(node: Cluster) -> None:
    daemon = node.daemons[0].process
    job = node.launch(scenario("ranks_disagree_and_exit_at_once"), 2)
    job.reach("ready")
    daemon.suspend()
    try:
        job.resume()
        job.reach("posted")
        job.resume()
        job.finish()
    finally:
        daemon.proceed()
    eventually(lambda: "disagree on the count" in daemon.stderr, lambda: f"more: {daemon.stderr}")
