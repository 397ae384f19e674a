"""The short forms of ProcessGroup's methods, such as allreduce(tensor) and barrier(timeout).

PyTorch's bindings expand them, but a method that Python overrides hides its binding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch._C import _distributed_c10d as c10d


class Form(NamedTuple):
    """The long form takes the operands and `options`, and the short one `fields` and a time-out.

    `listed`: the long form has each operand in a list, which the short one may leave out.
    """

    options: Any
    operands: tuple[str, ...]
    fields: tuple[str, ...] = ()
    listed: bool = False


_ONE, _TWO = ("tensor",), ("output", "input")
_SPLITS = (*_TWO, "output_split_sizes", "input_split_sizes")
_ALL_GATHER = Form(c10d.AllgatherOptions, _TWO)
_REDUCE_SCATTER = Form(c10d.ReduceScatterOptions, _TWO)

FORMS = {
    "allreduce": Form(c10d.AllreduceOptions, _ONE, ("op",), listed=True),
    "allreduce_coalesced": Form(c10d.AllreduceCoalescedOptions, _ONE),
    "reduce": Form(c10d.ReduceOptions, _ONE, ("root", "op"), listed=True),
    "broadcast": Form(c10d.BroadcastOptions, _ONE, ("root",), listed=True),
    "gather": Form(c10d.GatherOptions, _TWO, ("root",), listed=True),
    "scatter": Form(c10d.ScatterOptions, _TWO, ("root",), listed=True),
    "allgather": _ALL_GATHER._replace(listed=True),
    "allgather_coalesced": _ALL_GATHER,
    "_allgather_base": _ALL_GATHER,
    "allgather_into_tensor_coalesced": _ALL_GATHER,
    "all_gather_single": _ALL_GATHER,
    "all_gather_single_coalesced": _ALL_GATHER,
    "reduce_scatter": _REDUCE_SCATTER._replace(fields=("op",), listed=True),
    "_reduce_scatter_base": _REDUCE_SCATTER,
    "reduce_scatter_tensor_coalesced": _REDUCE_SCATTER,
    "reduce_scatter_single": _REDUCE_SCATTER,
    "reduce_scatter_single_coalesced": _REDUCE_SCATTER,
    "alltoall": Form(c10d.AllToAllOptions, _TWO),
    "alltoall_base": Form(c10d.AllToAllOptions, _SPLITS),
    "all_to_all_single": Form(c10d.AllToAllOptions, _SPLITS),
    "barrier": Form(c10d.BarrierOptions, ()),
    "send": Form(None, (*_ONE, "dstRank", "tag")),
    "recv": Form(None, (*_ONE, "srcRank", "tag")),
}

_OPTIONS = {form.options for form in FORMS.values()}
_ATTRIBUTES = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}


def overloaded(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """`method` takes only the long form, by position."""

    def call(self: object, *arguments: object, **keywords: object) -> Any:
        if not keywords and arguments and type(arguments[-1]) in _OPTIONS:
            return method(self, *arguments)
        return method(self, *_expand(name, arguments, keywords))

    return call


def _expand(name: str, arguments: tuple[object, ...], keywords: dict[str, object]) -> list[object]:
    form = FORMS[name]
    given = _bind(name, arguments, keywords)
    operands = [given.pop(operand) for operand in form.operands]
    if form.listed and any(isinstance(each, Tensor) for each in operands):
        # A rank that is not the root has no blocks, and so no list of them.
        operands = [[each] if isinstance(each, Tensor) or each else [] for each in operands]
    if form.options is None:
        return operands
    options = given.pop("opts", None) or form.options()
    for field, value in given.items():
        if value is not None:
            setattr(options, _ATTRIBUTES[field], value)
    return [*operands, options]


def _bind(name: str, arguments: tuple[object, ...], keywords: dict[str, object]) -> dict[str, Any]:
    form = FORMS[name]
    parameters = (*form.operands, *form.fields, "timeout")
    pairs = [
        ("opts" if type(value) in _OPTIONS else parameter, value)
        for parameter, value in zip(parameters, arguments, strict=False)
    ]
    for keyword, value in keywords.items():
        # The overloads vary an operand's name: output, output_tensor, output_lists, outputTensor.
        stems = [each for each in parameters if keyword.startswith(each)]
        name_meant = keyword if keyword == "opts" else max(stems, key=len, default=keyword)
        pairs.append((name_meant, value))
    given = dict(pairs)
    required = {*form.operands, *(() if "opts" in given else form.fields)} - {"op"}
    is_complete = required <= given.keys() <= {*parameters, "opts"}
    if not is_complete or len(given) != len(arguments) + len(keywords):
        raise TypeError(f"{name}() takes {', '.join(parameters)}, or its operands and `opts`")
    return given
