"""The backend's care with CUDA's allocator and captures, on stand-ins that keep CUDA's rules.

ranks/gpu.py checks the same on a GPU.
"""

import contextlib
import types
import weakref
from unittest import mock

import dcclient.torch
import pytest
import torch
from dcclient import _operation
from dcclient.torch import _capture, _communicators, _memory
from dcclient.torch._arguments._tensors import view

GLOBAL, RELAXED = 0, 2


class Driver:
    """One stream, which another thread may be capturing in the global mode."""

    device = None

    def __init__(self):
        self.mode = GLOBAL
        self.captures_the_stream = self.captures_another = self.is_busy = False

    def exchange_mode(self, mode):
        self.mode, mode[0] = mode[0], self.mode

    def record_event(self):
        was_captured = self.captures_the_stream

        def query():
            assert not was_captured, "the event is part of a graph"
            assert self.mode == RELAXED or not self.captures_another, "the capture is spoiled"
            return not self.is_busy

        return types.SimpleNamespace(query=query)


@pytest.fixture
def driver(monkeypatch):
    made = Driver()
    library = types.SimpleNamespace(cuThreadExchangeStreamCaptureMode=made.exchange_mode)
    monkeypatch.setattr(_capture, "_driver", lambda: library)
    monkeypatch.setattr(_memory, "is_capturing", lambda stream: stream.captures_the_stream)
    yield made
    assert made.mode == GLOBAL and not _memory._dropped


def drop(stream):
    """A weak reference to the memory."""
    memory = torch.empty(1)
    _memory._drop(memory, stream)
    return weakref.ref(memory)


@pytest.mark.parametrize("obstacle", ["is_busy", "captures_the_stream"])
def test_dropped_memory_waits_for_its_stream_and_spoils_no_capture(driver, obstacle):
    driver.captures_another = True
    setattr(driver, obstacle, True)
    memory = drop(driver)
    assert memory() is not None
    setattr(driver, obstacle, False)
    _memory.release_dropped()
    assert memory() is None


def test_a_capture_that_begins_during_a_drop(driver):
    def record_late():
        driver.captures_the_stream = True
        return Driver.record_event(driver)

    with mock.patch.object(driver, "record_event", record_late):
        memory = drop(driver)
    assert memory() is not None
    driver.captures_the_stream = False
    _memory.release_dropped()
    assert memory() is None


def test_memory_is_either_known_to_the_allocator_or_kept(node, monkeypatch):
    """CPU tensors that claim to be on a GPU go through a communicator whose streams are mocks."""
    monkeypatch.setenv("DC_SOCKET", str(node.daemons[0].socket))
    with contextlib.closing(dcclient.torch._contexts.context(None)):
        shared = dcclient.torch.empty(4, device="cpu")
    dcclient.torch._contexts.release_idle()
    own, imported = view(torch.empty(4)), view(torch.from_dlpack(torch.empty(4)))
    views = [own, imported, view(shared)]
    recorded, group = [], mock.MagicMock()
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: recorded.append(tensor))
    monkeypatch.setattr(torch, "cuda", mock.MagicMock(is_current_stream_capturing=lambda: False))
    monkeypatch.setattr(_communicators, "CudaWork", mock.Mock())
    group.context.device = 0
    comm = _communicators.CudaCommunicator(group, mock.Mock(), mock.Mock())
    comm.start([types.SimpleNamespace(kind=_operation.ALL_REDUCE, views=views)], [])
    *_, kept = group.context.adopt_stream()._run.call_args.args
    assert [tensor.data_ptr() for tensor in recorded] == [own.owner.data_ptr()]
    assert kept == views[1:]
