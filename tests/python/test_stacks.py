"""Python ranks say where they stand. tests/integration/test_stacks.py has the daemon's part."""

import sys

import pytest
from launching import QUIET, RANKS, launch
from support.cluster import Cluster
from support.dcctl import dcctl_on
from support.diagnosis import NO_TIMEOUT, await_why
from support.sandbox import Sandbox

ROLES = [
    "time_out",
    "load_batch",
    "fork_and_load",
    "compute",
    "hold_the_gil",
    "recurse",
    "under_a_hostile_name",
    "wait_in_another_thread",
]


def at(mark, function=None):
    lines = (RANKS / "standing.py").read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if f"  # {mark}" in line]
    return f"standing.py:{number} in {function or mark}"


PLACES = [
    ([0], at("time_out")),
    ([1, 2], at("load_batch")),
    ([3], at("compute")),
    ([4], "silent"),
    ([5], at("bottom", "recurse")),
    ([6], 'a??[31m"?.py:1 in <module>'),
    ([7], at("receive")),
]


def places(answer):
    return [(p["ranks"], p["line"] or p["answer"]) for p in answer["whereabouts"]]


@pytest.fixture(scope="module")
def standing():
    """The job, and what `dcctl why --stacks` says once all ranks are in their places."""
    sandbox = Sandbox()
    try:
        cluster = Cluster(sandbox, 2).start()
        job = launch(cluster, "standing.py", len(ROLES), *ROLES)
        job.reach("ready")
        yield job, await_why(dcctl_on(cluster), lambda a: places(a) == PLACES, "--stacks")
    finally:
        sandbox.close()


def stacks_of(answer, rank):
    return [stack for stack in answer["stacks"] if rank in stack["ranks"]]


def test_a_whole_stack_has_the_standard_librarys_frames_too(standing):
    (stack,) = stacks_of(standing[1], 1)
    assert stack["thread_names"] == ["MainThread"]
    assert stack["frames"][:2] == [at("module", "<module>"), at("load_batch")]
    assert [frame.partition(":")[0] for frame in stack["frames"][2:]] == [
        "queue.py",
        "threading.py",
    ]


def test_recursion_is_counted(standing):
    (stack,) = stacks_of(standing[1], 5)
    repeated = [*[at("recurse")] * 3, "... (497 more of the same)"]
    assert stack["frames"][1:] == [*repeated, at("bottom", "recurse")]


def test_all_threads_are_shown_but_the_packages_own(standing):
    names = [stack["thread_names"] for stack in stacks_of(standing[1], 7)]
    assert names == [["receiver"], ["MainThread"]]


def test_a_timeout_names_the_lines(standing):
    job, _ = standing
    job[0].resume()
    message = job[0].finish()
    assert f"; ranks 1-2 are at {at('load_batch')}; rank 3 is at {at('compute')}; " in message
    assert "; rank 4 cannot say where it is (no answer in time" in message


def test_the_answering_thread_is_out_of_the_programs_way(node):
    """It is not listed, takes no signal, ends with its context, and can be turned off."""
    program = """if True:
        import os, pathlib, signal, threading, time, dcclient
        def tasks():
            return set(pathlib.Path("/proc/self/task").iterdir())
        before = tasks()
        context = dcclient.Context()
        assert threading.enumerate() == [threading.main_thread()]
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        os.kill(os.getpid(), signal.SIGUSR1)
        signal.sigwait({signal.SIGUSR1})
        print(len(tasks() - before))
        context.close()
        while tasks() != before:
            time.sleep(0.01)
    """
    command = [sys.executable, "-c", program]
    assert node.run(command, 1, env=QUIET) == ["1\n"]
    assert node.run(command, 1, env={**QUIET, "DC_STACKS": 0}) == ["0\n"]
    (rank,) = node.launch(command, 1, env={"DC_STACKS": "off"})
    assert rank.wait() == 1 and 'DC_STACKS is "off"; use "1" or "0"' in rank.stderr


def test_a_deadlock_of_single_threads_is_still_certain(node):
    program = """if True:
        import numpy, dcclient
        world = dcclient.Context().join()
        world.recv(numpy.zeros(1), 1 - world.rank)
    """
    for rank in node.launch([sys.executable, "-c", program], 2, timeout=NO_TIMEOUT, env=QUIET):
        assert rank.wait() == 1 and "it could only time out: deadlock" in rank.stderr


def test_a_pytorch_timeout_names_the_line_of_the_script(node, sandbox):
    script = sandbox.path / "train.py"
    script.write_text(
        "import datetime, os, sys, time, torch, torch.distributed as dist, dcclient.torch\n"
        "class Slow(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 1\n"
        "    def __getitem__(self, _): print('at loading', flush=True); time.sleep(3600)\n"
        "rank, store = int(os.environ['RANK']), 'file://' + sys.argv[1]\n"
        "dist.init_process_group('dc', init_method=store, rank=rank, world_size=2)\n"
        "group = dist.new_group()\n"
        "if rank == 1: list(torch.utils.data.DataLoader(Slow()))\n"
        "sys.stdin.readline()\n"
        "group.set_timeout(datetime.timedelta(seconds=0.3))\n"
        "dist.all_reduce(torch.ones(1), group=group)\n"
    )
    job = node.launch([sys.executable, script, sandbox.path / "store"], 2, env=QUIET)
    job[1].reach("loading")
    job[0].resume()
    job[0].wait()
    assert "; rank 1 is at train.py:4 in __getitem__\n" in job[0].stderr, job.describe()


def test_looking_at_a_running_thread_survives_finalizers_that_let_it_run(sandbox):
    program = """if True:
        import gc, random, threading, time
        from dcclient import _threads

        class Garbage:
            def __init__(self): self.cycle = self
            def __del__(self): time.sleep(0.0001)

        def narrow(depth): random.choice([narrow, wide])(depth - 1) if depth else time.sleep(0)
        def wide(depth, a="a", b="b", c="c"): narrow(depth)
        def churn():
            while True: narrow(random.randrange(200))

        random.seed(1)
        gc.set_threshold(20)
        (thread := threading.Thread(target=churn, daemon=True)).start()
        for _ in range(1000):
            Garbage()
            assert _threads.stacks()[thread.ident][-1].f_code.co_name == "_bootstrap"
        print(gc.isenabled())
    """
    assert sandbox.spawn([sys.executable, "-c", program]).finish() == "True\n"
