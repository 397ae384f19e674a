"""Whose kernels a group uses: the choice by placement, and how the daemon reports it."""

import pytest
from support.cuda import cuda_program, driver_env, needs_cuda, needs_double
from support.cuda_scenario import finish_basic, launch, starter, status
from support.dcctl import dcctl_on

pytestmark = [needs_cuda, needs_double]

ISLANDS = {"CUDA_DOUBLE_DEVICES": 4, "CUDA_DOUBLE_ISLAND": 2}
AUTO = {"DC_DEVICE_KERNELS": "auto"}


@pytest.fixture
def start(start_cluster):
    return starter(start_cluster)


@pytest.mark.parametrize(
    ("places", "env"),
    [("01", AUTO), ("00", {**AUTO, "CUDA_DOUBLE_MPS": 1}), ("00", {"DC_DEVICE_KERNELS": "rank"})],
    ids=["peers", "mps", "insisting"],
)
def test_a_placement_that_suits_the_ranks_kernels(start, places, env):
    cluster = start(**ISLANDS)
    job = launch(cluster, "basic", TEST_DEVICES=places, **ISLANDS, **env)
    job.reach("summed")
    [group] = status(cluster)["groups"]
    assert group["kernels"] == "rank" and group["kernels_reason"] is None
    finish_basic(job)


@pytest.mark.parametrize(
    ("places", "env", "reason", "logged"),
    [
        ("01", {"DC_DEVICE_KERNELS": None}, "DC_DEVICE_KERNELS is daemon in rank 0", False),
        ("01", {**AUTO, "DC_SUBMIT": "socket"}, "DC_SUBMIT is socket in rank 0", False),
        ("00", AUTO, "ranks 0 and 1 share a GPU without MPS", True),
        ("02", {"DC_DEVICE_KERNELS": "rank"}, "GPUs of ranks 0 and 1 have no peer access", True),
    ],
    ids=["default", "socket", "time_sliced", "islands"],
)
def test_a_group_that_stays_with_the_daemon_says_why(start, places, env, reason, logged):
    cluster = start(**ISLANDS)
    job = launch(cluster, "basic", TEST_DEVICES=places, **ISLANDS, **env)
    job.reach("summed")
    [group] = status(cluster)["groups"]
    assert group["kernels"] == "daemon" and reason in group["kernels_reason"]
    assert reason in dcctl_on(cluster).run("groups").stdout
    finish_basic(job)
    assert cluster.daemons[0].process.stderr.count(reason) == logged


def test_one_rank_keeps_the_whole_group_with_the_daemon(start):
    cluster = start(**ISLANDS)
    command = [cuda_program("scenario"), "basic"]
    job = cluster.launch(
        command,
        2,
        env=lambda rank: driver_env(
            TEST_DEVICES="01", DC_DEVICE_KERNELS=["rank", "daemon"][rank], **ISLANDS
        ),
    )
    job.reach("summed")
    [group] = status(cluster)["groups"]
    assert group["kernels_reason"] == "DC_DEVICE_KERNELS is daemon in rank 1"
    finish_basic(job)
