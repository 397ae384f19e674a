"""The operations of torch.distributed, under the names that PyTorch calls them by."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import AllgatherOptions
from torch.autograd import profiler

import dcclient
from dcclient import _operation as kinds
from dcclient._operation import Kind, Operation, Side
from dcclient._refusals import announced
from dcclient.torch import _memory, _pool, _sparse
from dcclient.torch._arguments._aliases import apart, are_same, require_independent
from dcclient.torch._arguments._copying_work import Copy, CopyingWork, copy_back
from dcclient.torch._arguments._operands import takes_any_tensor
from dcclient.torch._arguments._reductions import reduction
from dcclient.torch._arguments._tensors import (
    NotPlainError,
    devices,
    is_wrapper,
    require_plain,
    split_counts,
    view,
    views,
)
from dcclient.torch._communicators import (
    CudaCommunicator,
    HostCommunicator,
    are_plain,
    is_message,
)
from dcclient.torch._patches import _blocking, _broadcast
from dcclient.torch._releases import is_current
from dcclient.torch._repeats import repeating
from dcclient.torch._reporting import _flight_recorder, _profiler
from dcclient.torch._team import Team
from dcclient.torch._work import HostWork, ended_work

Options: TypeAlias = Any
"""One of PyTorch's option structs, which share no base."""
Result: TypeAlias = dist.Work | None
Communicator: TypeAlias = HostCommunicator | CudaCommunicator

_NO_TIMEOUT = timedelta(0)
_SHORTEST_TIMEOUT = timedelta(milliseconds=1)
_NOTHING_TO_AWAIT = (type(None), _flight_recorder.Unawaited)


class _Coalesced:
    """What was issued between start_coalescing() and end_coalescing()."""

    def __init__(self) -> None:
        self.comm: Communicator | None = None
        self.operations: list[Operation] = []
        self.outputs: list[Tensor] = []
        self.copies: list[Copy] = []


class Collectives:
    """Mixed into a Backend or a ProcessGroup."""

    _team: Team
    _coalesced: _Coalesced | None = None
    _sequence = 0

    @property
    def _is_recorded(self) -> bool:
        return bool(_flight_recorder.recorded_groups)

    def _finished(self, outputs: list[Tensor], enqueued: Sequence[dcclient.Work] = ()) -> Result:
        """What a call without async_op returns. On a GPU, its work is only `enqueued`."""
        if not _flight_recorder.recorded_groups:
            return None
        if self._coalesced is not None:
            return _flight_recorder.COLLECTED
        return _flight_recorder.Issued(enqueued) if enqueued else _flight_recorder.ENDED

    def _group_for(self, arguments: Iterable[object]) -> dcclient.Group | None:
        """Where the others wait for a call that was refused. It joins no group to tell them."""
        on_gpu = any(device.type == "cuda" for device in devices(arguments))
        comm = self._team.cuda if on_gpu else self._team.host
        return None if comm is None else comm.group

    def _communicator(self, tensor: Tensor) -> Communicator:
        if not tensor.is_cuda:
            return self._team.host
        require_plain(tensor)  # a fake one must not connect the group to a GPU
        return self._team.connect(tensor.device)

    def _conclude(
        self,
        works: list[Result],
        outputs: list[Tensor],
        copies: list[Copy],
        has_messages: bool = False,
    ) -> Result:
        """The result of a call that became any number of others, on plain tensors.

        A collective's copies are made at once, since a script may rely on the group's order instead
        of a wait. A message must not block, and has no such order.
        """
        if self._coalesced is not None:
            self._coalesced.copies += copies
        elif pending := [work for work in works if not isinstance(work, _NOTHING_TO_AWAIT)]:
            whole = CopyingWork(pending, outputs, copies)
            if copies and not has_messages:
                whole.wait()
            return whole
        else:
            copy_back(copies)
        return self._finished(outputs)

    def _launch(
        self,
        comm: Communicator,
        operations: Sequence[Operation],
        outputs: list[Tensor],
        opts: Options,
    ) -> Result:
        if len(operations) > 1:
            require_independent(operations)
        if opts is not None:
            if getattr(opts, "config", None):
                raise ValueError('the "dc" backend takes no `config` for a collective')
            if opts.timeout > _NO_TIMEOUT:
                with self._team.timeout_of(comm.group, opts.timeout):
                    return self._issue(comm, operations, outputs, opts.asyncOp)
        return self._issue(comm, operations, outputs, opts is None or opts.asyncOp)

    def _issue(
        self,
        comm: Communicator,
        operations: Sequence[Operation],
        outputs: list[Tensor],
        is_async: bool,
        is_batch: bool = False,
    ) -> Result:
        if self._coalesced is not None:
            self._coalesce(self._coalesced, comm, operations, outputs)
            return self._finished(outputs)
        self._sequence += 1
        event = None
        if profiler._is_profiler_enabled:
            event = _profiler.begin(self._team, operations, self._sequence, is_async)
        parts: Sequence[dcclient.Work] = ()
        try:
            if is_async:
                work = (comm.start_batch if is_batch else comm.start)(operations, outputs)
                parts = work.parts
                if self._is_recorded and not is_batch:
                    work.expect_recorder()
                return work
            parts = comm.run(operations)
        except dcclient.InvalidError:
            raise
        except dcclient.Error as error:
            raise self._team.explain(error) from error
        finally:
            if event is not None:
                event.end_after(parts)
        return self._finished(outputs, parts)

    # Coalescing

    def start_coalescing(self, _device: object = None) -> None:
        self._coalesced = _Coalesced()

    def end_coalescing(self, _device: object = None) -> Result:
        batch, self._coalesced = self._coalesced, None
        if batch is None or batch.comm is None:
            return HostWork([], [], self._team.explain)
        work = self._issue(batch.comm, batch.operations, batch.outputs, True, is_batch=True)
        if not batch.copies:
            return work
        has_messages = any(map(is_message, batch.operations))
        return self._conclude([work], batch.outputs, batch.copies, has_messages)

    @staticmethod
    def _coalesce(
        batch: _Coalesced,
        comm: Communicator,
        operations: Sequence[Operation],
        outputs: list[Tensor],
    ) -> None:
        if batch.comm not in (None, comm):
            raise ValueError("coalesced operations must all be on one device")
        batch.comm = comm
        batch.operations += operations
        batch.outputs += outputs

    @property
    def supports_coalescing(self) -> bool:
        """Whether batch_isend_irecv makes one batch and one Work, as with NCCL.

        The host needs no batch, and scripts that were written for Gloo expect a Work for each.
        """
        return torch.cuda.is_initialized()

    # Reductions

    @repeating
    @takes_any_tensor(kinds.ALL_REDUCE)
    def allreduce(self, tensors: list[Tensor], opts: Options) -> Result:
        if _only(tensors).is_sparse:
            return self._allreduce_sparse(tensors[0], opts)
        return self.allreduce_coalesced(tensors, opts)

    @takes_any_tensor(kinds.ALL_REDUCE)
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Options) -> Result:
        comm = self._communicator(tensors[0])
        operations = [
            reduction(comm.group, kinds.ALL_REDUCE, opts.reduceOp, each, each) for each in tensors
        ]
        return self._launch(comm, operations, tensors, opts)

    allreduce_sparse = allreduce

    def _allreduce_sparse(self, tensor: Tensor, opts: Options) -> Result:
        if self._coalesced is not None:
            raise ValueError("a sparse all-reduce cannot be coalesced with other operations")
        if is_wrapper(tensor):
            raise NotPlainError(f"a {type(tensor).__name__} has no entries of its own")
        blocking = AllgatherOptions()
        blocking.asyncOp, blocking.timeout = False, opts.timeout

        def gather(blocks: list[Tensor], own: Tensor) -> None:
            Collectives.allgather(self, [blocks], [own], blocking)

        with _profiler.covering("sparse_all_reduce", tensor):
            _sparse.all_reduce(tensor, opts.reduceOp, len(self._team.ranks), gather)
        work = ended_work([tensor], self._team.explain)
        if self._is_recorded:
            work.expect_recorder()
        return work

    @takes_any_tensor(kinds.REDUCE)
    def reduce(self, tensors: list[Tensor], opts: Options) -> Result:
        comm, root = self._communicator(_only(tensors)), opts.rootRank
        output = tensors[0] if root == self._team.rank else None
        operation = reduction(comm.group, kinds.REDUCE, opts.reduceOp, tensors[0], output, root)
        return self._launch(comm, [operation], tensors, opts)

    @takes_any_tensor(kinds.REDUCE_SCATTER)
    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Options
    ) -> Result:
        comm = self._communicator(_only(outputs))
        blocks = _only(inputs)
        kind = kinds.REDUCE_SCATTER if _are_even(blocks) else kinds.REDUCE_SCATTER_V
        operation = reduction(comm.group, kind, opts.reduceOp, blocks, outputs[0])
        return self._launch(comm, [operation], outputs, opts)

    def reduce_scatter_single(self, output: Tensor, source: Tensor, opts: Options) -> Result:
        return self.reduce_scatter_single_coalesced([output], [source], opts)

    @takes_any_tensor(kinds.REDUCE_SCATTER)
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options
    ) -> Result:
        comm = self._communicator(outputs[0])
        operations = [
            reduction(comm.group, kinds.REDUCE_SCATTER, opts.reduceOp, source, output)
            for source, output in zip(inputs, outputs, strict=True)
        ]
        return self._launch(comm, operations, outputs, opts)

    # Moving data

    def _exchange(
        self, comm: Communicator, kind: Kind, source: Side, target: Side, root: int = 0
    ) -> Operation:
        """One side has a block for each rank, unless this rank is not the root."""
        if source is not None and target is not None:
            source = apart(source, target, self._team.rank)
        return Operation(comm.group, kind, source, target, peer=root)

    @takes_any_tensor(kinds.BROADCAST)
    def broadcast(self, tensors: list[Tensor], opts: Options) -> Result:
        comm, root = self._communicator(_only(tensors)), opts.rootRank
        target = view(_broadcast.as_given(tensors[0]))
        source = target if root == self._team.rank else None
        operation = Operation(comm.group, kinds.BROADCAST, source, target, peer=root)
        return self._launch(comm, [operation], tensors, opts)

    @takes_any_tensor(kinds.ALL_GATHER)
    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options = None
    ) -> Result:
        comm, blocks = self._communicator(_only(inputs)), _only(outputs)
        kind = kinds.ALL_GATHER if _are_even(blocks) else kinds.ALL_GATHER_V
        operation = self._exchange(comm, kind, view(inputs[0]), views(blocks))
        return self._launch(comm, [operation], blocks, opts)

    @takes_any_tensor(kinds.ALL_GATHER)
    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options = None
    ) -> Result:
        """`outputs` is indexed by rank, then by input."""
        comm = self._communicator(inputs[0])
        operations = [
            self._exchange(comm, kinds.ALL_GATHER, view(source), views(blocks))
            for source, *blocks in zip(inputs, *outputs, strict=True)
        ]
        return self._launch(comm, operations, [each for row in outputs for each in row], opts)

    def all_gather_single(self, output: Tensor, source: Tensor, opts: Options = None) -> Result:
        return self.all_gather_single_coalesced([output], [source], opts)

    @takes_any_tensor(kinds.ALL_GATHER)
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options = None
    ) -> Result:
        comm = self._communicator(inputs[0])
        operations = [
            self._exchange(comm, kinds.ALL_GATHER, view(source), view(output))
            for source, output in zip(inputs, outputs, strict=True)
        ]
        return self._launch(comm, operations, outputs, opts)

    @takes_any_tensor(kinds.GATHER_V)
    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options) -> Result:
        comm, root = self._communicator(_only(inputs)), opts.rootRank
        blocks = _only(outputs) if root == self._team.rank else []
        target = views(blocks) if root == self._team.rank else None
        operation = self._exchange(comm, _gather(comm), view(inputs[0]), target, root)
        # A CUDA future orders its waiters behind the tensors that it holds, so it needs one.
        return self._launch(comm, [operation], blocks or inputs, opts)

    @takes_any_tensor(kinds.GATHER_V)
    def gather_single(self, output: Tensor, source: Tensor, opts: Options) -> Result:
        comm, root = self._communicator(source), opts.rootRank
        target = view(output) if root == self._team.rank else None
        operation = self._exchange(comm, _gather(comm), view(source), target, root)
        return self._launch(comm, [operation], [output], opts)

    @takes_any_tensor(kinds.SCATTER_V)
    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Options) -> Result:
        comm, root = self._communicator(_only(outputs)), opts.rootRank
        source = views(_only(inputs)) if root == self._team.rank else None
        operation = self._exchange(comm, _scatter(comm), source, view(outputs[0]), root)
        return self._launch(comm, [operation], outputs, opts)

    # A rank cannot know that the others' blocks are even too, so all-to-all is the uneven kind.

    @takes_any_tensor(kinds.ALL_TO_ALL_V)
    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Options = None) -> Result:
        comm = self._communicator(inputs[0])
        target = views(outputs)
        operation = Operation(comm.group, kinds.ALL_TO_ALL_V, apart(views(inputs), target), target)
        return self._launch(comm, [operation], outputs, opts)

    @takes_any_tensor(kinds.ALL_TO_ALL_V)
    def all_to_all_single(
        self,
        output: Tensor,
        source: Tensor,
        output_rows: list[int],
        source_rows: list[int],
        opts: Options = None,
    ) -> Result:
        comm = self._communicator(source)
        given, new = view(source), view(output)
        sent = split_counts(source, source_rows, comm.group.size)
        received = split_counts(output, output_rows, comm.group.size)
        old = given if sent == received and are_same(given, new) else apart(given, new)
        operation = Operation(
            comm.group, kinds.ALL_TO_ALL_V, old, new, source_counts=sent, target_counts=received
        )
        return self._launch(comm, [operation], [output], opts)

    @takes_any_tensor(kinds.SEND)
    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Result:
        comm = self._communicator(_only(tensors))
        operation = Operation(comm.group, kinds.SEND, view(tensors[0]), None, peer=peer, tag=tag)
        return self._message(comm, operation, tensors)

    @takes_any_tensor(kinds.RECV)
    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Result:
        comm = self._communicator(_only(tensors))
        operation = Operation(comm.group, kinds.RECV, None, view(tensors[0]), peer=peer, tag=tag)
        return self._message(comm, operation, tensors)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Result:
        return Collectives.recv(self, tensors, dcclient.ANY_SOURCE, tag)

    def _message(self, comm: Communicator, operation: Operation, tensors: list[Tensor]) -> Result:
        """One that the current stream is about to wait for goes in that stream."""
        is_blocking = isinstance(comm, CudaCommunicator) and _blocking.is_inside()
        if not (is_blocking and self._coalesced is None and are_plain([operation])):
            return self._launch(comm, [operation], tensors, None)
        issued = self._issue(comm, [operation], tensors, False)
        if self._is_recorded:
            return issued
        return HostWork([], tensors, self._team.explain, operation.peer)

    # The group as a whole

    @announced(kinds.BARRIER)
    def barrier(self, opts: Options = None) -> Result:
        """Blocks the host, so it runs there, once this rank's CUDA work has ended."""
        if self._team.cuda is not None:
            try:
                self._team.cuda.synchronize()
            except dcclient.Error as error:
                raise self._team.explain(error) from error
        comm = self._team.host
        return self._launch(comm, [Operation(comm.group, kinds.BARRIER)], [], opts)

    def monitored_barrier(self, timeout: Options = None, wait_all_ranks: bool = False) -> None:
        """`timeout` is a timedelta, or from C++ the options that hold one.

        It always waits for all ranks, since a time-out names all that are missing. It does not wait
        for CUDA work, whose hang may be what the caller is looking for.
        """
        limit = getattr(timeout, "timeout", timeout)
        opts, comm = dist.BarrierOptions(), self._team.host
        opts.asyncOp = False
        if limit is not None and limit >= _NO_TIMEOUT:  # as with Gloo, zero is a limit here
            opts.timeout = max(limit, _SHORTEST_TIMEOUT)
        self._launch(comm, [Operation(comm.group, kinds.BARRIER)], [], opts)

    def set_timeout(self, timeout: timedelta) -> None:
        self._team.set_timeout(timeout)

    def abort(self) -> None:
        self._team.abort()

    def shutdown(self) -> None:
        self._team.close()

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._team.connect(device)

    def supports_tensor_alloc(self, device: torch.device | int) -> bool:
        """The host's index is negative."""
        on_host = device < 0 if isinstance(device, int) else device.type == "cpu"
        return on_host or _pool.is_available()

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> Tensor:
        if device.type == "cuda":
            return _pool.empty(size, dtype, device)
        return _memory.empty(size, dtype=dtype, device=device)

    @property
    def mem_allocator(self) -> Any:
        """For torch.cuda.MemPool, on the group's GPU, or on the current one until it has one."""
        cuda = self._team.cuda
        return _pool.allocator(None if cuda is None else cuda.group.context.device)

    def register_mem_pool(self, pool: object, symm: bool = False) -> None:
        """For scripts that were written for NCCL. Any pool works as it is."""

    def deregister_mem_pool(self, pool: object) -> None:
        """As register_mem_pool()."""

    def getBackendName(self) -> str:
        return "dc"

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f'the "dc" backend takes one tensor for each process, not {len(items)}')
    return items[0]


def _are_even(blocks: list[Tensor]) -> bool:
    return all(block.numel() == blocks[0].numel() for block in blocks)


def _gather(comm: Communicator) -> Kind:
    """Only the root knows whether the blocks are even. Release 0.1.0 takes them to be."""
    return kinds.GATHER_V if is_current(comm.group) else kinds.GATHER


def _scatter(comm: Communicator) -> Kind:
    """As _gather()."""
    return kinds.SCATTER_V if is_current(comm.group) else kinds.SCATTER
