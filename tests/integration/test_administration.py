"""Who may see, abort and drain what, and how a daemon stops."""

import functools
import json
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest
from support.build import BUILD, DCCTL, DCD
from support.cluster import Cluster, Job
from support.dcctl import Dcctl
from support.process import Process, eventually
from support.sandbox import Sandbox
from support.scenario import failure, introductions, scenario

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def admin_socket(cluster: Cluster, node: int = 0) -> Path:
    return Path(f"{cluster.daemons[node].socket}.admin")


def administrator(cluster: Cluster, node: int = 0) -> Dcctl:
    return Dcctl(cluster.sandbox, cluster.daemons[node].socket)


def ordinary(cluster: Cluster) -> Dcctl:
    """Our own user, but as in a container: the administrators' socket is out of sight."""
    admin_socket(cluster).rename(cluster.folder / "hidden.sock")
    return administrator(cluster)


def jobs_seen(dcctl: Dcctl, env: dict[str, str] | None = None) -> list[str]:
    return sorted(
        job["job"] for job in json.loads(dcctl.run("jobs", "--json", env=env).stdout)["jobs"]
    )


def stuck_job(cluster: Cluster, name: str, **env: object) -> Job:
    job = cluster.launch(scenario("wait_for_the_last_rank"), 2, job=name, env=env)
    job.reach("waiting")
    return job


def waiting_rank(cluster: Cluster, name: str, **env: object) -> Process:
    """Returns once the daemon knows that it waits."""
    (rank,) = cluster.launch(scenario("introduce", 1), 2, job=name, only=[0], env=env)
    hidden = cluster.folder / "hidden.sock"
    dcctl = Dcctl(cluster.sandbox, hidden if hidden.exists() else admin_socket(cluster))
    eventually(
        lambda: rank.pid in [join["pid"] for join in dcctl.json("status")["joining_ranks"]],
        "its join",
    )
    return rank


def test_admin_socket_keeps_out_of_the_folder_that_containers_mount(sandbox: Sandbox) -> None:
    daemon = sandbox.spawn([DCD, "--socket", sandbox.path / "dcd/dcd.sock"])
    daemon.expect("serves node")
    assert os.listdir(sandbox.path / "dcd") == ["dcd.sock"]
    folder = sandbox.path / "dcd-admin"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((folder / "dcd.sock").stat().st_mode) == 0o600
    daemon.signal(signal.SIGTERM)
    daemon.finish()
    assert not folder.exists()


def test_configured_admin_socket_must_work(sandbox: Sandbox) -> None:
    file = sandbox.path / "dcd.yaml"
    file.write_text(f"admin_socket: {file}\n")
    daemon = sandbox.spawn([DCD, "--socket", sandbox.path / "dcd.sock", "--config", file])
    assert daemon.wait() == 1
    assert "is not a socket" in daemon.stderr


@needs_root
def test_root_on_the_ordinary_socket_is_no_administrator(sandbox, start_cluster) -> None:
    sandbox.path.chmod(0o711)
    node = start_cluster(config={"socket_mode": "0666"})
    theirs = waiting_rank(node, "theirs", SCENARIO_USER=60001)
    assert jobs_seen(administrator(node)) == ["theirs"]
    dcctl = ordinary(node)
    status = dcctl.json("status")
    assert status["joining_ranks"] == status["clients"] == []
    assert 'no job "theirs" of yours' in dcctl.run("abort", "theirs", status=1).stderr
    assert "administrator" in dcctl.run("abort", "theirs", "--user", "60001", status=1).stderr
    assert "administrator" in dcctl.run("drain", status=1).stderr
    assert theirs.status is None


def dcctl_as(uid: int, node: Cluster):
    # The build may lie where other users cannot read.
    folder = node.sandbox.path
    copy = shutil.copy(DCCTL, folder)
    shutil.copy(next(BUILD.rglob("libdcclient.so.[0-9]")), folder)
    user = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups", copy]
    options = {"program": "setpriv", "env": {"LD_LIBRARY_PATH": folder}}
    return functools.partial(administrator(node).run, *user, **options)


@needs_root
def test_users_see_and_abort_only_their_own(sandbox, start_cluster) -> None:
    sandbox.path.chmod(0o711)
    node = start_cluster(config={"socket_mode": "0666"})
    first, second = (waiting_rank(node, "same", SCENARIO_USER=uid) for uid in (60001, 60002))
    dcctl = administrator(node)
    assert "--user" in dcctl.run("abort", "same", status=1).stderr

    as_first = dcctl_as(60001, node)
    joins = json.loads(as_first("status", "--json").stdout)["joining_ranks"]
    assert [join["pid"] for join in joins] == [first.pid]
    as_first("abort", "same")
    failure(first, "DC_ERR_ABORTED", "user 60001")
    assert [join["pid"] for join in dcctl.json("status")["joining_ranks"]] == [second.pid]

    dcctl.run("abort", "same", "--user", "60002")
    failure(second, "DC_ERR_ABORTED", "administrator")


@needs_root
def test_a_stem_leads_to_no_other_users_job_sites_or_stacks(sandbox, start_cluster) -> None:
    sandbox.path.chmod(0o711)
    node = start_cluster(config={"socket_mode": "0666"})
    names = {uid: f"train-{uid:016x}" for uid in (60001, 60002)}
    jobs = {}
    for (uid, name), role in zip(names.items(), "ab", strict=True):
        command = scenario("ranks_say_where_they_stand", role * 2)
        jobs[uid] = node.launch(command, 2, job=name, env={"SCENARIO_USER": uid})
        jobs[uid].reach("ready")
        jobs[uid][0].resume()
    as_first = dcctl_as(60001, node)
    for report in ["why", "--stacks"], ["history"], ["trace"]:
        for choice in [], ["--job", "train"]:
            shown = as_first(*report, *choice).stdout
            assert names[60001] in shown and names[60002] not in shown and "b.c:42" not in shown
        as_first(*report, "--job", names[60002], status=1)
    eventually(lambda: "a.c:42" in as_first("why", "--stacks").stdout, "the owner's line")
    eventually(lambda: "b.c:42" in administrator(node).run("why").stdout, "the other's line")

    assert "several jobs" in administrator(node).run("abort", "train", status=1).stderr
    as_first("abort", "train", "--user", 60002, status=1)
    assert names[60001] in as_first("abort", "train").stdout
    failure(jobs[60001][0], "DC_ERR_ABORTED", "user 60001")
    assert names[60002] in administrator(node).run("abort", "train", "--user", 60002).stdout
    failure(jobs[60002][0], "DC_ERR_ABORTED", "administrator")


def test_tokens_keep_apart_jobs_of_one_name(cluster: Cluster) -> None:
    def start(token: str | None, value: int, rank: int) -> Process:
        env = {"DC_JOB_TOKEN": token}
        return cluster.launch(scenario("introduce", value), 2, job="j", only=[rank], env=env)[0]

    red, blue, plain = start("red", 1, 0), start("blue", 10, 1), start(None, 100, 1)
    Job([red, blue, plain]).reach("join")
    assert introductions(Job([start("blue", 10, 0), blue])) == [(0, 2, 20), (1, 2, 20)]
    assert introductions(Job([red, start("red", 1, 1)])) == [(0, 2, 2), (1, 2, 2)]
    assert introductions(Job([start(None, 100, 0), plain])) == [(0, 2, 200), (1, 2, 200)]


def test_token_is_needed_to_see_or_abort_its_job(node: Cluster) -> None:
    job = stuck_job(node, "guarded", DC_JOB_TOKEN="s3cret")
    assert "s3cret" not in administrator(node).run("status", "--json").stdout
    dcctl = ordinary(node)
    for env in (None, {"DC_JOB_TOKEN": "other"}):
        assert jobs_seen(dcctl, env) == []
        dcctl.run("abort", "guarded", env=env, status=1)
    assert jobs_seen(dcctl, {"DC_JOB_TOKEN": "s3cret"}) == ["guarded"]
    dcctl.run("abort", "guarded", env={"DC_JOB_TOKEN": "s3cret"})
    failure(job[0], "DC_ERR_ABORTED")


def test_token_that_is_too_long_is_refused(node: Cluster) -> None:
    (rank,) = node.launch(scenario("introduce"), 1, env={"DC_JOB_TOKEN": "x" * 1025})
    failure(rank, "DC_ERR_LIMIT", "token", 1024)


def test_abort_needs_no_rank_and_spares_other_jobs(cluster: Cluster) -> None:
    bystanders = cluster.launch(scenario("work_before_and_after_a_pause"), 2)
    job = stuck_job(cluster, "stuck")
    bystanders.reach("halfway")
    job[1].suspend()
    dcctl = administrator(cluster, -1)
    assert 'with a group "none"' in dcctl.run("abort", "stuck", "--group", "none", status=1).stderr
    assert dcctl.json("abort", "stuck", "--reason", "bad\x1b data") == {"groups": 1, "joins": 0}
    failure(job[0], "DC_ERR_ABORTED", cluster.daemons[-1].name, "bad? data")
    assert "had failed already" in dcctl.run("abort", "stuck").stdout
    bystanders.resume()
    bystanders.finish()


def test_a_job_is_found_without_its_random_id(node: Cluster) -> None:
    names = [f"train-{digit * 16}" for digit in "0f"]
    first, second = stuck_job(node, names[0]), waiting_rank(node, names[1])
    others = ["train-2", f"train-{'g' * 16}", f"train-2-{'0' * 16}"]
    for name in others:
        waiting_rank(node, name)
    dcctl = administrator(node)
    shown = dcctl.run("why", "--job", "train").stdout
    assert [name for name in names + others if name in shown] == names
    dcctl.run("why", "--job", "trai", status=1)

    refusal = dcctl.run("abort", "train", status=1).stderr
    assert all(name in refusal for name in names)
    assert '"train-2"' in dcctl.run("abort", "train-2").stdout  # a whole name comes first
    dcctl.run("abort", names[1])
    failure(second, "DC_ERR_ABORTED")
    assert names[0] in dcctl.run("abort", "train").stdout
    failure(first[0], "DC_ERR_ABORTED")

    first[1].signal(signal.SIGKILL)
    eventually(lambda: not dcctl.json("status")["groups"], "the end of the group")
    assert [group["job"] for group in dcctl.json("history", "-j", "train")["groups"]] == names[:1]


def test_abort_reaches_groups_on_other_nodes_and_waits_for_none(start_cluster) -> None:
    cluster = start_cluster(3)
    job = cluster.launch(scenario("wait_in_groups_by_node"), [0, 1, 1, 2], job="wide")
    job.reach("waiting")
    cluster.daemons[2].process.suspend()
    administrator(cluster).run("abort", "wide")
    failure(job[1], "DC_ERR_ABORTED", "local")


def test_drain_refuses_new_jobs_until_it_is_undone(node: Cluster) -> None:
    dcctl = administrator(node)
    running = node.launch(scenario("make_groups_after_a_pause"), 2)
    running.reach("halfway")
    early = waiting_rank(node, "half")
    assert dcctl.json("drain") == {"draining": True, "jobs": 2}
    failure(node.launch(scenario("introduce"), 1)[0], "DC_ERR_DAEMON", "node0", "draining")
    assert "goes on draining" in dcctl.run("drain", "--timeout", "1ms", status=1).stderr

    waiter = dcctl.start("drain", "--wait")
    waiter.expect("2 jobs are still running")
    late = node.launch(scenario("introduce", 1), 2, job="half", only=[1])
    assert introductions(Job([early, *late])) == [(0, 2, 2), (1, 2, 2)]
    running.resume()
    running.finish()
    assert waiter.finish().endswith("Node node0 is drained.\n")

    assert dcctl.run("drain", "--undo").stdout == "Node node0 takes new jobs.\n"
    assert introductions(node.launch(scenario("introduce", 1), 1)) == [(0, 1, 1)]


def test_sigterm_lets_running_jobs_finish(start_cluster) -> None:
    cluster = start_cluster(2, config={"drain_timeout": "1h"})
    job = cluster.launch(scenario("make_groups_after_a_pause"), 2)
    job.reach("halfway")
    daemon = cluster.daemons[0]
    daemon.terminate(signal.SIGTERM)
    daemon.process.expect("stopping once 1 running job")
    failure(cluster.launch(scenario("introduce"), 1)[0], "DC_ERR_DAEMON", "stopping")
    assert "cannot be undone" in administrator(cluster).run("drain", "--undo", status=1).stderr
    job.resume()
    job.finish()
    daemon.process.finish()
    cluster.daemons[1].terminate(signal.SIGTERM)
    cluster.daemons[1].process.finish()


@pytest.mark.parametrize("ending", ["time-out", "second signal"])
def test_stopping_does_not_wait_for_ever(start_cluster, ending: str) -> None:
    node = start_cluster(config={"drain_timeout": "200ms" if ending == "time-out" else "1h"})
    job = stuck_job(node, "stuck")
    daemon = node.daemons[0]
    daemon.terminate(signal.SIGTERM)
    daemon.process.expect("stopping once")
    if ending == "second signal":
        daemon.process.signal(signal.SIGTERM)
    failure(job[0], "DC_ERR_DAEMON", "node0")
    daemon.process.finish()
