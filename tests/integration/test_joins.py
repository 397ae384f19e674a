"""How ranks find each other, and whom they must not find."""

import os
import re
import shutil
import subprocess
import time

import pytest
from support.cluster import Job
from support.scenario import failure, introductions, scenario

TORCHRUN = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "TORCHELASTIC_RUN_ID": "none"}
SLURM = {"SLURM_JOB_ID": 4242, "SLURM_STEP_ID": 0}

# The variables for the rank and the size, and those that name the job. Nothing connects to them.
LAUNCHERS = {
    "torchrun": ("RANK", "WORLD_SIZE", TORCHRUN),
    "paddle": ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", {"PADDLE_MASTER": "127.0.0.1:6170"}),
    "paddle_endpoints": (
        "PADDLE_TRAINER_ID",
        "PADDLE_TRAINERS_NUM",
        {"PADDLE_TRAINER_ENDPOINTS": ",".join(f"127.0.0.1:{6170 + n}" for n in range(64))},
    ),
    "open_mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE": "1234"}),
    "pmi": ("PMI_RANK", "PMI_SIZE", {"DC_JOB": "named"}),
    "slurm_step": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {**SLURM, "SLURM_NTASKS": 64}),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", SLURM),
    "torchrun_in_slurm": (
        "RANK",
        "WORLD_SIZE",
        {**TORCHRUN, **SLURM, "SLURM_PROCID": 0, "SLURM_NTASKS": 1},
    ),
}


def introduce(token=1):
    return scenario("introduce", token)


def pair(token):
    return [(0, 2, 2 * token), (1, 2, 2 * token)]


def start_as(cluster, launcher, rank, token=1, node=0, **changes):
    rank_name, size_name, job = LAUNCHERS[launcher]
    return cluster.spawn(introduce(token), node, {rank_name: rank, size_name: 2, **job, **changes})


def start_together(job):
    job.reach("start")
    job.resume()
    return job


def await_joining(job):
    job.reach("join")
    time.sleep(0.2)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_identity_comes_from_the_launcher(node, launcher):
    assert introductions(Job(start_as(node, launcher, rank) for rank in range(2))) == pair(1)


def test_real_mpirun(node):
    if not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
    launches = {}
    for token in (1, 10):
        folder = node.folder / f"mpirun{token}"
        folder.mkdir()
        command = ["mpirun", *options.split(), "-n", 3, *introduce(token)]
        launches[token] = node.spawn(command, env={"TMPDIR": folder})
    for token, mpirun in launches.items():
        found = sorted(re.findall(r"rank \d of.*", mpirun.finish()))
        assert found == [f"rank {rank} of 3, sum {3 * token}" for rank in range(3)]


@pytest.mark.parametrize(
    ("env", "parts"),
    [
        ({}, ["RANK", "WORLD_SIZE"]),
        ({"RANK": 0, "WORLD_SIZE": 2}, ["DC_JOB"]),
        ({"DC_JOB": "j", "RANK": 0}, ["WORLD_SIZE"]),
        ({"DC_JOB": "j", "RANK": "first", "WORLD_SIZE": 2}, ["RANK", "first"]),
        ({"DC_JOB": "j", "RANK": 5, "WORLD_SIZE": 3}, [5, 3]),
        ({"DC_JOB": "j", "RANK": 0, "WORLD_SIZE": 1, "DC_TIMEOUT": "soon"}, ["DC_TIMEOUT", "soon"]),
        ({"DC_JOB": "j", "RANK": 0, "WORLD_SIZE": 1, "DC_SUBMIT": "post"}, ["DC_SUBMIT", "post"]),
        ({"DC_HUGE_PAGES": "off"}, ["DC_HUGE_PAGES", "off"]),
        ({"DC_DEVICE_KERNELS": "both"}, ["DC_DEVICE_KERNELS", "both", "auto"]),
        ({"DC_ISA": "sse"}, ["DC_ISA", "sse"]),
    ],
)
def test_bad_environment_is_refused(node, env, parts):
    process = node.spawn(introduce(), env=env)
    failure(process, "DC_ERR_INVALID", *parts)
    process.finish()


@pytest.mark.parametrize("timeout", ["0", "90.5", "10min", "9" * 30])
def test_the_forms_of_a_time_out(node, timeout):
    assert introductions(node.launch(introduce(), 1, timeout=timeout)) == [(0, 1, 1)]


@pytest.mark.parametrize(
    ("launcher", "difference"),
    [
        ("torchrun", {"MASTER_PORT": 29501}),
        ("torchrun", {"TORCHELASTIC_RUN_ID": "other"}),
        ("slurm", {"SLURM_STEP_ID": 1}),
    ],
)
def test_unnamed_jobs_never_mix(node, launcher, difference):
    first, second = start_as(node, launcher, 0, 1), start_as(node, launcher, 1, 10, **difference)
    await_joining(Job([first, second]))
    assert introductions(Job([start_as(node, launcher, 0, 10, **difference), second])) == pair(10)
    assert introductions(Job([first, start_as(node, launcher, 1, 1)])) == pair(1)


def test_loopback_jobs_on_different_nodes_never_mix(start_cluster):
    cluster = start_cluster(2)
    cluster.run(introduce(), 2)
    first, second = start_as(cluster, "torchrun", 0, 1, 0), start_as(cluster, "torchrun", 1, 10, 1)
    await_joining(Job([first, second]))
    assert introductions(Job([start_as(cluster, "torchrun", 0, 10, 1), second])) == pair(10)
    assert introductions(Job([first, start_as(cluster, "torchrun", 1, 1, 0)])) == pair(1)


def test_unnamed_job_spans_nodes(start_cluster):
    cluster = start_cluster(2)
    assert introductions(Job(start_as(cluster, "slurm", n, node=n) for n in range(2))) == pair(1)


@pytest.mark.parametrize("absent", [3, 0])
def test_join_times_out_naming_the_absent_rank(cluster, absent):
    present = [rank for rank in range(4) if rank != absent]
    options = {"job": "short", "only": present, "timeout": 1.5, "env": {"SCENARIO_PAUSE": 1}}
    job = start_together(cluster.launch(introduce(), 4, **options))
    for rank in job:
        failure(rank, "DC_ERR_TIMEOUT", f"rank {absent}", "short")
    job.finish()
    assert len(introductions(cluster.launch(introduce(), 4, job="short"))) == 4


def test_zero_timeout_means_no_limit(node):
    early = node.launch(introduce(), 2, job="j", only=[0], timeout=0)
    await_joining(early)
    assert introductions(Job(early + node.launch(introduce(), 2, job="j", only=[1]))) == pair(1)


def test_later_claim_of_a_rank_is_refused(cluster):
    last = len(cluster.daemons) - 1
    (first,) = cluster.launch(introduce(1), [0, 0], job="j", only=[1])
    await_joining(first)
    time.sleep(0.3)
    (later,) = cluster.launch(introduce(10), [0, last], job="j", only=[1])
    failure(later, "DC_ERR_MISMATCH", "rank 1", first.pid)
    (root,) = cluster.launch(introduce(1), [0, 0], job="j", only=[0])
    assert introductions(Job([root, first])) == pair(1)


@pytest.mark.parametrize("victim", [0, 1])
def test_rank_killed_while_joining_can_be_replaced(cluster, victim):
    (killed,) = cluster.launch(introduce(10), 2, job="j", only=[victim])
    await_joining(killed)
    killed.kill()
    assert introductions(cluster.launch(introduce(), 2, job="j")) == pair(1)


def test_join_waits_for_a_node_that_starts_late(start_cluster):
    cluster = start_cluster(2)
    cluster.daemons[1].stop()
    early = cluster.launch(introduce(), 2, job="j", only=[0])
    await_joining(early)
    cluster.daemons[1].start()
    assert introductions(Job(early + cluster.launch(introduce(), 2, job="j", only=[1]))) == pair(1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize("nodes", [1, 2])
def test_jobs_of_different_users_never_mix(sandbox, start_cluster, nodes):
    sandbox.path.chmod(0o711)
    cluster = start_cluster(nodes, config={"socket_mode": "0666"})

    def start(user, rank):
        env = {"SCENARIO_USER": 60000 + user}
        return cluster.launch(introduce(user), 2, job="same", only=[rank], env=env)[0]

    first, second = start(1, 0), start(10, 1)
    await_joining(Job([first, second]))
    assert introductions(Job([start(10, 0), second])) == pair(10)
    assert introductions(Job([first, start(1, 1)])) == pair(1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_user_without_access_is_told_so(sandbox, start_cluster):
    sandbox.path.chmod(0o711)
    node = start_cluster(config={"socket_mode": "0600"})
    (rank,) = node.launch(introduce(), 1, env={"SCENARIO_USER": 60001})
    failure(rank, "DC_ERR_PERMISSION", node.daemons[0].socket)


@pytest.mark.parametrize("shm", ["size=1m", "ro"])
def test_ranks_in_containers_need_no_dev_shm(cluster, shm):
    isolate = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        isolate.append("--map-root-user")
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("cannot create PID and mount namespaces")
    script = f'mount -t tmpfs -o {shm} tmpfs /dev/shm && "$@" && test -z "$(ls -A /dev/shm)"'
    files = sorted(cluster.folder.iterdir())
    command = [*isolate, "sh", "-c", script, "sh", *scenario("work_before_and_after_a_pause")]
    job = cluster.launch(command, 3)
    job.resume()
    job.finish()
    assert sorted(cluster.folder.iterdir()) == files


def test_a_daemon_stops_cleanly_while_a_rank_of_another_node_waits(start_cluster):
    """Under the sanitizers this includes freeing what it was told of that rank."""
    cluster = start_cluster(2)
    (waiting,) = cluster.launch(introduce(), [0, 1, 0], job="j", only=[1])
    await_joining(waiting)
    (later,) = cluster.launch(introduce(), [0, 0, 0], job="j", only=[1])
    failure(later, "DC_ERR_MISMATCH", "rank 1", waiting.pid)  # so node 0 has heard of it
    cluster.daemons[0].stop()
