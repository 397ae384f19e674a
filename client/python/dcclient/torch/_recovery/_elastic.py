"""A data-parallel training loop that outlives its ranks."""

from __future__ import annotations

import contextlib
import io
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy
import torch
import torch.distributed as dist

import dcclient
from dcclient._reentry import holds_no_handle
from dcclient.torch import _watchdog
from dcclient.torch._recovery import _membership

_Result = TypeVar("_Result")
# These stand in for a number of finished steps, and so order ranks by whose state counts.
_NOT_BEGUN, _NO_STATE = -1, -2
_log = logging.getLogger("dcclient.torch")


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class _Grown(BaseException):
    """Unwinds the training function, past any `except Exception` of its own."""


@holds_no_handle
def run_elastic(
    train: Callable[[Iterator[int]], _Result], steps: range, state: Sequence[Stateful]
) -> _Result:
    """Calls `train` with the steps that remain, and again whenever ranks are lost or taken in.

    `train` loops over the steps, and first makes whatever depends on the ranks, such as its
    DistributedDataParallel. `state` is what every rank has a copy of: the model, the optimizer and
    so on. Before each call, ranks that are new or behind get it from the one that is furthest.
    """
    _membership.world()
    progress = _Progress(steps, state)
    last_setback = None
    with _watchdog.suspended(), progress.watching_optimizers():
        while True:
            try:
                progress.catch_up()
                result = train(progress.remaining())
                # Nobody leaves while another rank may yet need its state.
                _membership.world().host.group.barrier()
                return result
            except _Grown:
                continue
            except RuntimeError as error:
                failure = error if isinstance(error, dcclient.PeerError) else _failure()
                if failure is None:
                    raise
                setback = progress.finished, len(_membership.shrink())
                if setback == last_setback:
                    raise  # no step was made and no rank lost, so it would only fail again
                last_setback = setback
                _log.warning("going on as rank %d of %d: %s", dist.get_rank(), setback[1], failure)
                # The old DistributedDataParallel must go now, and its hooks on the model with it.
                traceback.clear_frames(error.__traceback__)


def _failure() -> dcclient.Error | None:
    """The type of an exception does not tell, since DDP turns all into RuntimeError."""
    return next(filter(None, (team.failure() for team in _membership.world().family)), None)


class _Progress:
    """How far this rank's state has come. A collective may fail on some ranks only."""

    def __init__(self, steps: range, state: Sequence[Stateful]) -> None:
        self._steps = steps
        self._state = state
        self.finished = _NO_STATE if _membership.lacks_state else _NOT_BEGUN  # steps
        self._is_midway = False  # an optimizer has made the next step, which has not ended

    def remaining(self) -> Iterator[int]:
        for step in self._steps[self.finished :]:
            yield step
            self.finished, self._is_midway = self.finished + 1, False
            if self.finished < len(self._steps) and _membership.grow():
                raise _Grown

    @contextlib.contextmanager
    def watching_optimizers(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for each in self._state:
                if isinstance(each, torch.optim.Optimizer):
                    hooks.enter_context(each.register_step_pre_hook(self._before_update))
                    hooks.enter_context(each.register_step_post_hook(self._after_update))
            yield

    def _before_update(self, *_arguments: object) -> None:
        """The host runs ahead of the GPU, and must not apply gradients whose sum then fails."""
        for team in _membership.world().family:
            if team.cuda is not None:
                team.cuda.synchronize()
                if (error := team.cuda.group.failure()) is not None:
                    raise team.explain(error)

    def _after_update(self, *_arguments: object) -> None:
        self._is_midway = True

    def catch_up(self) -> None:
        """Every rank calls this, and all then have the same state."""
        group = _membership.world().host.group
        places = numpy.empty((group.size, 2), numpy.int64)
        group.all_gather(numpy.array([self.finished, self._is_midway], numpy.int64), places)
        furthest = max(places.tolist())
        source, (finished, is_midway) = places.tolist().index(furthest), furthest
        if finished == _NO_STATE:
            _membership.lacks_state = False  # the caller may load a checkpoint, and call again
            raise dist.DistError("every rank that had the job's state is gone")
        # Ranks that stopped within a step, or have not begun, may differ although they tie.
        is_current = (places == furthest).all(axis=1) & (finished >= 0 and not is_midway)
        behind = [rank for rank in range(group.size) if rank != source and not is_current[rank]]
        if behind and group.rank in (source, *behind):
            with contextlib.closing(group.subgroup([source, *behind], name="state")) as takers:
                self._copy_state(takers)
        self.finished, self._is_midway = max(finished, 0) + is_midway, False
        _membership.lacks_state = False

    def _copy_state(self, group: dcclient.Group) -> None:
        """From the group's rank 0. Nothing is loaded until all of it has arrived."""
        file = io.BytesIO()
        if group.rank == 0:
            torch.save([each.state_dict() for each in self._state], file)
        group.broadcast(size := numpy.array(file.tell()), root=0)
        file.seek(int(size) - 1)
        if group.rank != 0:
            file.write(b"\0")  # extends it
        group.broadcast(numpy.asarray(file.getbuffer()), root=0)
        if group.rank != 0:
            file.seek(0)
            # The ranks of a job trust each other.
            states = torch.load(file, map_location="cpu", weights_only=False)
            for each, saved in zip(self._state, states, strict=True):
                each.load_state_dict(saved)
