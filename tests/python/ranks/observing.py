"""What PyTorch's tools see of the backend: the profiler, the flight recorder and result futures."""

import itertools
import json
import os
import pickle
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import dcclient.torch
import torch
import torch.distributed as dist
from checking import RANK, SIZE, NotApplicableError, raises
from torch._C import _distributed_c10d as c10d
from torch._C._distributed_c10d import WorkResult
from torch.nn.parallel import DistributedDataParallel
from torching import PATIENCE, shared_device

DEVICE = shared_device()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
DELAY = 0.2
SIDE = dist.new_group(backend="gloo")  # for steps that must leave no events or entries of ours


def ones(*shape):
    return torch.ones(shape, device=DEVICE)


def impatient_group():
    group = dist.new_group()
    group._get_backend(torch.device("cpu")).set_timeout(timedelta(seconds=DELAY))
    dist.barrier(SIDE)
    return group


def end(group):
    dist.barrier(SIDE)
    dist.destroy_process_group(group)


def profile():
    return torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    )


def events(profiler, backend="dc"):
    return [each for each in profiler.events() if each.name.startswith(f"{backend}:")]


def settle():
    """A CUDA operation ends after its call, and after its wait()."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


def check_events_have_gloos_names_and_shapes():
    def seen(group, backend):
        blocks = [torch.ones(2, 3) for _ in range(SIZE)]
        with profile() as profiler:
            dist.all_reduce(torch.ones(2, 3), group=group)
            dist.all_reduce(torch.ones(5), group=group, async_op=True).wait()
            dist.broadcast(torch.ones(7), 1, group=group)
            dist.reduce(torch.ones(3, 1), 2, group=group)
            dist.all_gather(blocks, torch.ones(2, 3), group=group)
            dist.all_to_all_single(torch.ones(SIZE, 2), torch.ones(SIZE, 2), group=group)
            send = dist.isend(torch.ones(9), NEXT, group=group)
            dist.recv(torch.ones(9), PREVIOUS, group=group)
            send.wait()
            dist.barrier(group=group)
        found = events(profiler, backend)
        return sorted((each.name.split(":")[1], each.input_shapes, each.is_async) for each in found)

    ours, gloos = seen(None, "dc"), seen(SIDE, "gloo")
    assert ours == gloos and len(ours) == 9, (ours, gloos)


def check_an_event_lasts_until_its_work_ends():
    """Rank 0 comes a delay after the others have started. No event may miss that delay."""
    dist.all_reduce(x := ones(4))  # a group's first operation on a GPU blocks, to connect it
    starts = {
        "dc:all_reduce": lambda: dist.all_reduce(x, async_op=True),
        "dc:recv": lambda: dist.irecv(x, 0) if RANK else [dist.send(x, to) for to in (1, 2, 3)],
    }
    for name, start in starts.items():
        with profile() as profiler:
            work = start() if RANK else None
            dist.barrier(SIDE)
            if RANK == 0:
                time.sleep(DELAY)
                work = start()
            if isinstance(work, dist.Work):
                work.get_future_result().wait()
            with torch.profiler.record_function("afterwards"):
                dist.barrier(SIDE)
        if RANK:
            (event,) = events(profiler)
            (later,) = (each for each in profiler.events() if each.name == "afterwards")
            assert event.name == name and event.cpu_time_total >= DELAY * 1e6, event
            assert event.time_range.end < later.time_range.end, (event, later)


def check_a_blocking_call_that_times_out_has_an_event_as_long():
    group = impatient_group()
    if RANK == 0:
        with profile() as profiler, raises(dist.DistBackendError, "timed out"):
            dist.all_reduce(torch.ones(4), group=group)
        (event,) = events(profiler)
        assert event.cpu_time_total >= DELAY * 1e6, event
    end(group)


def check_work_may_outlast_its_profiler():
    with profile() as first:
        work = dist.irecv(x := torch.zeros(3), PREVIOUS)
    dist.barrier(SIDE)
    with profile() as second:
        dist.send(torch.ones(3), NEXT)
        work.wait()
    assert [each.name for each in events(first)] == ["dc:recv"] and x.sum() == 3
    assert [each.name for each in events(second)] == ["dc:send"]


def check_ddp_has_an_event_for_each_bucket():
    model = DistributedDataParallel(torch.nn.Linear(5, 3).to(DEVICE))
    with profile() as profiler:
        for _ in range(3):
            model(ones(2, 5)).sum().backward()
        settle()
    buckets = [each.input_shapes for each in events(profiler) if each.name == "dc:all_reduce"]
    assert buckets == [[[18]]] * 3, buckets


def check_a_trace_has_the_details():
    group = dist.new_group([0, 1, 3])
    if RANK == 2:
        return
    with profile() as profiler, dcclient.label('a "b"\n'):
        dist.all_gather(list(ones(3, 2, 4).double()), ones(2, 4).double(), group=group)
        settle()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        found = json.loads(Path(file.name).read_text())["traceEvents"]
    dist.destroy_process_group(group)
    (details,) = (each["args"] for each in found if each["name"] == "dc_param_comms")
    expected = {
        "Collective name": "all_gather",
        "dtype": "Double",
        "In msg nelems": 8,
        "Out msg nelems": 24,
        "Group size": 3,
        "Process Group Ranks": "[0, 1, 3]",
        "Rank": min(RANK, 2),
        "Label": "a ?b??",
    }
    assert expected.items() <= details.items(), details
    assert details["Call site"].startswith("observing.py:"), details


def check_result_futures():
    work = dist.all_reduce(x := ones(3), async_op=True)
    assert WorkResult(work.get_future_result().wait()) == WorkResult.SUCCESS
    work.wait()
    assert x.sum() == 3 * SIZE

    group = impatient_group()
    if RANK == 0:
        work = dist.irecv(torch.ones(1), 1, group=group)
        assert WorkResult(work.get_future_result().wait()) == WorkResult.TIMEOUT
    end(group)

    group = dist.new_group()
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True) if RANK else None
    dist.barrier(SIDE)
    if work is None:
        group.abort()
    else:
        assert WorkResult(work.get_future_result().wait()) == WorkResult.COMM_ERROR
    end(group)


def entries(group, dump=None):
    record = pickle.loads(dump or c10d._dump_fr_trace(backend="dc"))
    return [each for each in record["entries"] if each["process_group"][0] == group.group_name]


def await_states(group, expected):
    """Work that nobody waits for is noticed a few times a second."""
    deadline = time.monotonic() + PATIENCE.total_seconds()
    while (states := [each["state"] for each in entries(group)]) != expected:
        assert time.monotonic() < deadline, states
        time.sleep(0.01)


def require_recorder():
    if not hasattr(c10d, "FlightRecorderHook"):
        raise NotApplicableError(f"PyTorch {torch.__version__} records only its own backends")


def check_the_flight_recorder_tells_ended_work_from_pending():
    require_recorder()
    group = dist.new_group()
    dist.all_reduce(ones(2, 3), group=group)
    dist.broadcast(ones(5), 0, group=group, async_op=True)
    await_states(group, ["completed"] * 2)
    if RANK:
        work = dist.all_reduce(ones(7), group=group, async_op=True)
        await_states(group, ["completed", "completed", "scheduled"])
    dist.barrier(SIDE)
    (work if RANK else dist.all_reduce(ones(7), group=group, async_op=True)).wait()
    await_states(group, ["completed"] * 3)
    assert [(each["profiling_name"], each["input_sizes"]) for each in entries(group)] == [
        ("dc:all_reduce", [[2, 3]]),
        ("dc:broadcast", [[5]]),
        ("dc:all_reduce", [[7]]),
    ]
    assert all(__file__ in (at["filename"] for at in each["frames"]) for each in entries(group))
    dist.destroy_process_group(group)


def is_interrupted(number, action):
    """Raises KeyboardInterrupt as Ctrl-C would, on entering that one of the backend's functions."""
    calls, raised = itertools.count(), []
    folder = os.path.dirname(dcclient.torch.__file__)

    def trace(frame, _event, _argument):
        if frame.f_code.co_filename.startswith(folder) and next(calls) == number:
            raised.append(frame.f_code.co_name)
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert not raised, f"Ctrl-C was lost in {raised}"
    return False


def check_the_flight_recorder_swallows_no_ctrl_c():
    alone, _ = dist.new_subgroups(1)
    x = torch.ones(1)
    for action in (
        lambda: dist.all_reduce(x, group=alone),
        lambda: dist.all_reduce(x, group=alone, async_op=True).wait(),
    ):
        places = next(n for n in itertools.count() if not is_interrupted(n, action))
        assert places > 0
    dist.destroy_process_group(alone)


def check_the_flight_recorder_starts_no_time_out():
    require_recorder()
    group = impatient_group()
    work = dist.irecv(torch.ones(1), PREVIOUS, group=group)
    time.sleep(3 * DELAY)
    assert not work.is_completed()
    end(group)


def check_a_failure_dumps_the_flight_recorder():
    require_recorder()
    group = dist.new_group()
    dist.all_reduce(torch.ones(1), group=group)
    work = dist.all_reduce(torch.ones(2), group=group, async_op=True) if RANK else None
    dist.barrier(SIDE)
    stem = os.environ["STORE"] + "-dump"
    asked = {"TORCH_FR_DUMP_ON_TIMEOUT": "1", "TORCH_FR_DUMP_TEMP_FILE": stem}
    with mock.patch.dict(os.environ, asked), raises(dist.DistBackendError, "disagree"):
        (work or dist.all_reduce(torch.ones(3), group=group, async_op=True)).wait()
    dumped = entries(group, Path(f"{stem}{RANK}").read_bytes())
    assert [each["state"] for each in dumped] == ["completed", "scheduled"], dumped
    assert dumped[1]["input_sizes"] == [[2 if RANK else 3]]
    dist.barrier(SIDE)
    assert [each["state"] for each in entries(group)] == ["completed", "scheduled"]
    end(group)
