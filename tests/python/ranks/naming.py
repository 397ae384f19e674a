"""What a job takes from its environment: its name and its time-out."""

import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from checking import NotApplicableError, raises
from forking import FORK, SECONDS, run, start
from torch.distributed import distributed_c10d


def expect_own_groups(stem, count):
    dcctl = [Path(sys.executable).parent / "dcctl", "groups", "--json"]
    groups = json.loads(subprocess.check_output(dcctl))["groups"]
    own = [g["job"] for g in groups if os.getpid() in [member["pid"] for member in g["members"]]]
    assert own == own[:1] * count and re.fullmatch(stem + "-[0-9a-f]{16}", own[0]), own
    dist.barrier()


def set_names(*by_rank):
    del os.environ["DC_TORCH_JOB"]
    os.environ["DC_JOB"] = by_rank[int(os.environ["RANK"])]


def check_rank_0_names_the_job_and_its_subgroups():
    def rank(given, expected):
        set_names(given, "other")
        start()
        dist.new_group()
        expect_own_groups(expected, 2)

    run(rank, 2, "", "forked")
    run(rank, 2, "x" * 255, "x" * 238)


def check_the_first_member_names_a_reconfigured_job():
    def rank():
        set_names("first", "second")
        own = start(enable_reconfigure=True)
        store = distributed_c10d._get_default_store()
        store.set(f"handle{own}", dist._get_reconfigure_handle())
        dist._reconfigure(1, [store.get(f"handle{each}").decode() for each in (1, 0)]).wait()
        expect_own_groups("second", 1)

    if not hasattr(dist, "_reconfigure"):
        raise NotApplicableError("this PyTorch has no reconfigurable groups")
    run(rank, 2)


def check_the_variable_replaces_only_the_default_time_out():
    def rank(done):
        os.environ["DC_TIMEOUT"] = "0"  # no limit
        dist.init_process_group("dc")
        dist.barrier()
        for variable, given, expected in (
            ("200ms", None, "after 0.2 s"),
            ("0.1", timedelta(seconds=1800), "after 0.1 s"),
            ("200ms", timedelta(seconds=0.3), "after 0.3 s"),
        ):
            os.environ["DC_TIMEOUT"] = variable
            if dist.get_rank() == 0:
                with raises(dist.DistBackendError, expected):
                    dist.new_group(timeout=given)
        done.wait(SECONDS)

    run(rank, 2, FORK.Barrier(2))


def check_the_variable_limits_the_wait_for_other_ranks():
    def rank():
        os.environ["DC_TIMEOUT"] = "200ms"
        for own in range(2):
            with raises(dist.DistError, "after 0.2 s"):
                dist.init_process_group("dc", store=dist.HashStore(), rank=own, world_size=2)
        os.environ["DC_TIMEOUT"] = "soon"
        with raises(ValueError, 'DC_TIMEOUT is "soon"'):
            dist.init_process_group("dc", store=dist.HashStore(), rank=0, world_size=1)

    run(rank, 1)
