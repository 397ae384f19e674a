"""Failures on a GPU. Each rank checks that its stream goes on, with the flag set by then."""

import re

import pytest
from support.cuda import essential, needs_cuda, needs_double, needs_gpu_faults
from support.cuda_scenario import launch, passes, starter, status
from support.dcctl import dcctl_on
from support.executor import RANK_KERNELS, Executor
from support.process import eventually

pytestmark = needs_cuda


@pytest.mark.parametrize("memory", ["cuMemAlloc", "cuMemAllocAsync"])
@essential
def test_a_mismatch_leaves_the_output_alone(executor, memory):
    passes(executor.launch(executor.start(), "mismatch", memory))


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_mismatch_names_both_sites(executor, nodes):
    passes(executor.launch(executor.start(nodes), "sites_of_mismatches", "dc_alloc"))


@pytest.mark.parametrize("nodes", [1, 2])
@essential
def test_a_killed_rank_releases_the_others_streams(executor, nodes):
    cluster = executor.start(nodes)
    job = executor.launch(cluster, "absent", ranks=3)
    job.reach("waiting")
    job[2].kill()
    for output in passes(job.without(2)):
        assert "DC_ERR_PEER" in output and "rank 2" in output
    for daemon in range(nodes):
        eventually(lambda n=daemon: not status(cluster, n)["devices"], "the context to go")


@essential
def test_a_time_out_releases_the_stream(executor):
    job = executor.launch(executor.start(), "absent", "cuMemAllocAsync", TEST_TIMEOUT=0.2)
    [output] = passes(job.without(1))
    assert "DC_ERR_TIMEOUT" in output and "rank 1" in output


def test_a_dead_daemon_releases_the_stream_and_its_successor_serves(executor):
    cluster = executor.start()
    job = executor.launch(cluster, "absent", "dc_alloc")
    job.reach("waiting")
    cluster.daemons[0].kill()
    assert "DC_ERR_DAEMON" in passes(job.without(1))[0]
    cluster.daemons[0].start()
    passes(executor.launch(cluster, "order"))


@needs_gpu_faults
def test_a_fault_in_a_rank_fails_its_group(executor):
    cluster = executor.start()
    output = passes(executor.launch(cluster, "trap"))[0]
    assert "DC_ERR_DEVICE" in output and "rank 1" in output
    passes(executor.launch(cluster, "order"))


@needs_double
def test_a_fault_in_the_daemon_fails_the_group_and_ends_the_daemon(start_cluster):
    cluster = starter(start_cluster)(CUDA_DOUBLE_FAULT_AT=1)
    for output in passes(launch(cluster, "doomed")):
        assert "DC_ERR_DEVICE" in output and "CUDA_ERROR_ECC_UNCORRECTABLE" in output
    assert cluster.daemons[0].process.wait() == 1
    cluster.daemons[0].kill()


@pytest.mark.parametrize("nodes", [1, 2])
def test_why_tells_a_rank_that_waits_for_its_gpu(executor, nodes):
    cluster = executor.start(nodes)
    job = executor.launch(cluster, "lagging", "cuMemAlloc", "dedicated")
    job.reach("submitted")
    here, there = dcctl_on(cluster), dcctl_on(cluster, -1)
    row = rf"^ +1 +{job[1].pid} .* running +is waiting for its GPU to reach it on stream 1$"
    eventually(lambda: re.search(row, here.run("why").stdout, re.MULTILINE), "the lagging rank")
    assert {op["rank"]: op["state"] for op in there.json("ops")["ops"]}[1] == "waiting_for_gpu"
    gpu = executor.variables(2).get("TEST_DEVICES", "00")[1]
    assert re.search(
        rf"{job[1].pid} +{gpu} +stream +1 .* its GPU$", there.run("streams").stdout, re.M
    )
    job.resume()
    passes(job)


# ---- What ends a group, for the tests below. Each returns the ranks that live on.


def kill_a_rank(cluster, job):
    job[-1].kill()
    return job.without(len(job) - 1)


def kill_the_daemon(cluster, job):
    cluster.daemons[0].kill()
    return job


def abort(cluster, job):
    dcctl_on(cluster).run("abort", "job0")
    return job


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "memory"), [(2, "cuMemAlloc"), (4, "dc_alloc")])
@pytest.mark.parametrize(
    ("end", "error"),
    [(kill_a_rank, "DC_ERR_PEER"), (kill_the_daemon, "DC_ERR_DAEMON"), (abort, "DC_ERR_ABORTED")],
)
def test_nothing_touches_the_buffers_after_a_failure(executor, end, error, ranks, memory):
    cluster = executor.start()
    job = executor.launch(cluster, "canaries", memory, "non-blocking", ranks=ranks)
    job.reach("summing")
    survivors = end(cluster, job)
    survivors.reach("failed")
    survivors.resume()
    assert all(f"\n{error}\n" in output for output in passes(survivors))


# ---- Both kinds of kernels word an error alike


@pytest.fixture(params=[pytest.param("both", marks=RANK_KERNELS)])
def expect_alike(start_cluster, sandbox):
    """Takes a function of an Executor that returns the ranks' outputs."""

    def expect(run):
        found = []
        for name in "rank", "daemon":
            with Executor(name, start_cluster, sandbox) as executor:
                text = "".join(run(executor)).replace(f"cluster{len(found)}", "cluster")
            found.append(re.sub(r"pid \d+|[\d.]+ [mµu]?s\b", "_", text).splitlines())
        assert found[0] == found[1]

    return expect


@essential
@pytest.mark.parametrize(
    ("ranks", "memory"),
    [
        (2, "dc_alloc"),
        pytest.param(3, "cuMemAlloc", marks=pytest.mark.slow),
        pytest.param(8, "dc_alloc", marks=pytest.mark.slow),
    ],
)
def test_ranks_that_would_choose_different_algorithms_write_nothing(expect_alike, ranks, memory):
    def run(executor):
        options = {"ranks": ranks, "DC_DEVICE_COPY_BYTES": "64KiB"}
        outputs = passes(executor.launch(executor.start(), "disagreements", memory, **options))
        # Where the kinds differ, a message starts with that of whichever rank has noticed.
        return [re.sub(r"\(operation 0\) failed: \w+ ", "", output) for output in outputs]

    expect_alike(run)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 5])
@pytest.mark.parametrize("end", [kill_a_rank, kill_the_daemon, abort, None])
def test_a_wait_for_an_absent_rank_ends_with_the_same_words(expect_alike, end, ranks):
    """With no other end, it times out."""

    def run(executor):
        cluster = executor.start()
        job = executor.launch(cluster, "absent", ranks=ranks, TEST_TIMEOUT=None if end else 2)
        job.reach("waiting")
        if end:
            end(cluster, job)
        return passes(job.without(ranks - 1))

    expect_alike(run)
