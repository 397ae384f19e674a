"""The torch.distributed backend. Tests that take a GPU have "cuda" in their ids, and no others."""

import signal
import sys

import pytest
from launching import QUIET, RANKS, Checks, checks_of, launch, needs_gpu
from support.executor import RANK_KERNELS, gpus_for

SETTINGS = [
    pytest.param(
        (1, "cuda", "daemon"), id="one_node-cuda", marks=[needs_gpu, pytest.mark.essential]
    ),
    pytest.param((2, "cuda", "daemon"), id="two_nodes-cuda", marks=needs_gpu),
    pytest.param((1, "cuda", "auto"), id="rank_kernels-cuda", marks=[needs_gpu, *RANK_KERNELS]),
    pytest.param((1, "cpu", "daemon"), id="one_node-cpu"),
    pytest.param((2, "cpu", "daemon"), id="two_nodes-cpu"),
]


@pytest.fixture(scope="module", params=SETTINGS)
def programs(request):
    """Gives a program's Checks for one placement, device and DC_DEVICE_KERNELS."""
    nodes, device, kernels = request.param
    made = {}

    def checks(program, ranks, **env):
        if kernels == "auto":
            gpus_for(ranks)
        env["DC_DEVICE_KERNELS"] = kernels
        return made.setdefault((program, *env), Checks(program, nodes, ranks, device, env=env))

    yield checks
    for each in made.values():
        each.close()


@pytest.mark.parametrize("check", [*checks_of("gpu.py"), "exit"])
def test_streams(programs, check):
    programs("gpu.py", 2).expect(check)


BACKEND_CHECKS = [
    f"{module}.{check}"
    for module in (
        "operations",
        "messages",
        "training",
        "meanings",
        "tensors",
        "layouts",
        "sparse",
        "observing",
    )
    for check in checks_of(f"{module}.py")
]


@pytest.mark.parametrize("check", [*BACKEND_CHECKS, "exit"])
def test_backend(programs, check):
    programs("backend.py", 4).expect(check)


@pytest.mark.parametrize("programs", SETTINGS[:2], indirect=True)
@pytest.mark.parametrize(
    "check", ["a_dropped_input_is_not_reused_early", "memory_that_pytorch_did_not_allocate", "exit"]
)
def test_the_drivers_allocator(programs, check):
    programs("gpu.py", 2, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync").expect(check)


@needs_gpu
def test_a_failure_of_cuda_work_ends_the_process(cluster):
    program = """if True:
        import time, torch, torch.distributed as dist, dcclient.torch, torching
        device = torching.start("cuda")
        dist.all_reduce(torch.ones(4 + dist.get_rank(), device=device))
        time.sleep(60)
    """
    env = {**QUIET, "PYTHONPATH": RANKS, "STORE": cluster.folder / "store"}
    for rank in cluster.launch([sys.executable, "-c", program], 2, env=env):
        assert rank.wait() == -signal.SIGABRT, rank.describe()
        assert "disagree on the count" in rank.stderr and "ending the process" in rank.stderr


def test_failures(cluster):
    job = launch(cluster, "failures.py", 3)
    checks = checks_of("failures.py")
    for rank in job:
        rank.resume("\n".join([*checks, "exit"]))
    for output in job.without(2).finish():
        assert output.splitlines()[1::2] == [f"passed {name}" for name in checks]
    assert job[2].wait() == -signal.SIGKILL


def test_the_watchdog_ends_the_process_unless_told_not_to(node):
    (work,), (replay,), (raised,) = (
        launch(node, "watchdog.py", 1, cause) for cause in ("work", "replay", "exception")
    )
    (spared,) = launch(node, "watchdog.py", 1, "work", env={"TORCH_NCCL_ASYNC_ERROR_HANDLING": 0})
    for ended in (work, replay):
        assert ended.wait() == -signal.SIGABRT and ended.stdout == "started\n"
        assert "on purpose" in ended.stderr and "ending the process" in ended.stderr
    assert raised.wait() == 1 and "ending the process" not in raised.stderr
    assert spared.finish() == "started\nsurvived\n"


@pytest.mark.parametrize(
    ("mps", "given", "expected"), [(False, None, "32"), (False, "1", "1"), (True, None, "4")]
)
def test_importing_asks_for_hardware_queues(sandbox, mps, given, expected):
    if mps:
        (sandbox.path / "control").touch()
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": given, "CUDA_MPS_PIPE_DIRECTORY": sandbox.path}
    program = "import os, dcclient.torch; print(os.environ['CUDA_DEVICE_MAX_CONNECTIONS'])"
    run = sandbox.spawn([sys.executable, "-c", program], env)
    assert run.finish().strip() == expected
