"""Instructions that touch memory."""

import json
import re

from .instruction import Instruction, bits_of, c_integer, rule, split
from .syntax import Variable

_SCOPE = ".(cta|gpu|sys)"
_SPACE = "(?:.(global|shared|local|param))?"
_DATA = "(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)"

# What an atomic operation stores, given the old value and its operands.
_UPDATES = {
    "add": "(uint64_t)old + {0}",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "min": "old < {0} ? old : {0}",
    "max": "old > {0} ? old : {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}


def _parse(it: Instruction, operand: str, space: str | None) -> tuple[str, int]:
    """The base and the offset of an operand such as [%rd1+8]."""
    match = re.fullmatch(r"\[([^+]+)(?:\+(-?\d+))?\]", operand)
    if not match:
        raise it.error(f"the double does not know the address '{operand}'")
    variable = it.statement.scope.get(match[1])
    if isinstance(variable, Variable) and variable.space != space:
        raise it.error(f"'{match[1]}' is in the {variable.space} space")
    return match[1], int(match[2] or 0)


def _place(it: Instruction, operand: str, space: str | None, size: int) -> str:
    """The first arguments of the functions that access memory."""
    base, offset = _parse(it, operand, space)
    address = f"({'uint32_t' if space == 'shared' else 'uint64_t'}){it.raw(base)} + {offset}"
    return f"thread, PTX_{(space or 'generic').upper()}, {address}, {size}"


def _pointer(it: Instruction, operand: str, space: str | None, size: int, access: str) -> str:
    """The host's pointer for a weak access."""
    base, offset = _parse(it, operand, space)
    variable = it.statement.scope.get(base)
    if isinstance(variable, Variable) and variable in it.places.pointers:
        if not 0 <= offset <= variable.size - size:
            raise it.error(f"'{operand}' is out of bounds")
        return f"{it.places.pointers[variable]} + {offset}"
    return f"ptx_reach({_place(it, operand, space, size)}, {access})"


def _ordered(code: str, order: str | None, scope: str) -> str:
    if order in ("release", "acq_rel"):
        code = f"ptx_release(thread, {scope}); {code}"
    if order in ("acquire", "acq_rel"):
        code = f"{code} ptx_acquire(thread, {scope});"
    return code


def _scope(name: str | None, default: str) -> str:
    return f"PTX_{(name or default).upper()}"


def _members(it: Instruction, operand: str, count: str | None) -> list[str]:
    members = split(operand)
    if len(members) != int(count or 1):
        raise it.error(f"'{operand}' does not have {count or 1} members")
    return members


def _as_integer(kind: str) -> str:
    """Moving a float keeps its bits, even those of a NaN."""
    return kind.replace("f", "b")


@rule(f"ld(?:.weak)?()(){_SPACE}(?:.(?:ca|cg|cs|lu))?(?:.nc)?{_DATA}")
@rule(f"ld.(volatile)(){_SPACE}{_DATA}")
@rule(f"ld.(relaxed|acquire){_SCOPE}{_SPACE}{_DATA}")
def load(
    it: Instruction, order: str, scope: str, space: str | None, count: str | None, kind: str
) -> str:
    registers, address = it.operands(2)
    targets, kind, scope = _members(it, registers, count), _as_integer(kind), _scope(scope, "sys")
    size = len(targets) * bits_of(kind) // 8
    if order:
        it.pause()
        copy = _ordered(
            f"ptx_load({_place(it, address, space, size)}, {scope}, data);", order, scope
        )
    else:
        copy = f"__builtin_memcpy(data, {_pointer(it, address, space, size, 'PTX_READ')}, {size});"
    writes = " ".join(it.write(target, kind, f"data[{i}]") for i, target in enumerate(targets))
    return f"{{ {c_integer(kind)} data[{len(targets)}]; {copy} {writes} }}"


@rule(f"st(?:.weak)?()(){_SPACE}(?:.(?:wb|cg|cs|wt))?{_DATA}")
@rule(f"st.(volatile)(){_SPACE}{_DATA}")
@rule(f"st.(relaxed|release){_SCOPE}{_SPACE}{_DATA}")
def store(
    it: Instruction, order: str, scope: str, space: str | None, count: str | None, kind: str
) -> str:
    address, registers = it.operands(2)
    sources, kind, scope = _members(it, registers, count), _as_integer(kind), _scope(scope, "sys")
    size = len(sources) * bits_of(kind) // 8
    if order:
        copy = _ordered(
            f"ptx_store({_place(it, address, space, size)}, {scope}, data);", order, scope
        )
    else:
        copy = f"__builtin_memcpy({_pointer(it, address, space, size, 'PTX_WRITE')}, data, {size});"
    values = ", ".join(it.read(source, kind) for source in sources)
    return f"{{ {c_integer(kind)} data[] = {{{values}}}; {copy} }}"


# nvcc puts the space first, and inline assembly usually last.
@rule(
    f"(atom|red)(?:.(global|shared))?(?:.(relaxed|acquire|release|acq_rel))?(?:{_SCOPE})?"
    f"(?:.(global|shared))?.({'|'.join(_UPDATES)}).([bsu](?:32|64))"
)
def atomic(it: Instruction, *modifiers: str) -> str:
    name, space, order, scope, late_space, update, kind = modifiers
    has_result = name == "atom"
    operands = it.operands(has_result + 2 + (update == "cas"))
    address, *sources = operands[has_result:]
    place = _place(it, address, space or late_space, bits_of(kind) // 8)
    fresh = _UPDATES[update].format(*(it.read(source, kind) for source in sources))
    code = (
        f"{c_integer(kind)} *at = ptx_reach_atomically({place}), old; PTX_UPDATE(at, old, {fresh});"
    )
    if has_result:
        it.pause()
        code += it.write(operands[0], kind, "old")
    return _ordered(f"{{ {code} }}", order, _scope(scope, "gpu"))


@rule("(membar).(cta|gl|sys)")
@rule(f"fence(?:.(sc|acq_rel))?{_SCOPE}")
def fence(it: Instruction, order: str | None, scope: str) -> str:
    it.operands(0)
    scope, is_sc = _scope(scope.replace("gl", "gpu"), "sys"), order in ("sc", "membar")
    return f"ptx_fence(thread, {scope}, {int(is_sc)}, {json.dumps(it.statement.comment)});"


@rule("cvta(.to)?.(global|shared|local|param).u64")
def convert_address(it: Instruction, from_generic: str | None, space: str) -> str:
    sign = "-" if from_generic else "+"
    return it.compute("u64", f"{{0}} {sign} ptx_window(PTX_{space.upper()})", "u64")
