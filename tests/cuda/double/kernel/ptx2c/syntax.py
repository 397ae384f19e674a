"""Reads the text of a PTX module into functions, statements and declarations."""

import math
import re
from collections import ChainMap
from dataclasses import dataclass, field


class PtxError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(eq=False)
class Register:
    name: str  # in C, and unique in its function
    bits: int


@dataclass(eq=False)
class Variable:
    space: str  # param, shared or local
    size: int  # 0: shared memory whose size the launch gives
    alignment: int


@dataclass(eq=False)
class Label:
    name: str  # in C, and unique in its function


Scope = ChainMap[str, Register | Variable | Label]


@dataclass
class Statement:
    line: int
    scope: Scope
    guard: str | None  # a predicate, perhaps after "!"
    opcode: str  # with its modifiers
    operands: list[str]  # without spaces
    comment: str  # at the end of its last line


@dataclass
class Function:
    line: int
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int = 1024
    variables: list[Variable] = field(default_factory=list)
    body: list[Statement | Label] = field(default_factory=list)


@dataclass
class Module:
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)


_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"]*"|[\w$%.]+(?:::[\w.]+)*|\n|\S', re.DOTALL)


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[tuple[str, int]] = []
        self.comments: dict[int, str] = {}
        line = 1
        for token in _TOKEN.findall(text):
            if token.startswith("//"):
                self.comments[line] = token[2:].strip()
            elif not token.startswith(("\n", "/*")):
                self.tokens.append((token, line))
            line += token.count("\n")
        self.tokens.reverse()
        self.line = 1  # of the last token that was taken
        self.names = 0

    def peek(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def take(self) -> str:
        if not self.tokens:
            raise PtxError(self.line, "the text ends too early")
        token, self.line = self.tokens.pop()
        return token

    def accept(self, *tokens: str) -> bool:
        return self.peek() in tokens and bool(self.take())

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            raise PtxError(self.line, f"expected '{token}', but found '{found}'")

    def number(self) -> int:
        if not (token := self.take()).isdecimal():
            raise PtxError(self.line, f"expected a number, but found '{token}'")
        return int(token)

    def unknown(self, directive: str) -> PtxError:
        return PtxError(self.line, f"the double does not know the directive '{directive}'")

    def unique(self, name: str) -> str:
        self.names += 1
        return re.sub(r"\W", "", name) + f"_{self.names}"

    def type_bits(self) -> int:
        token = self.take()
        if not re.fullmatch(r"\.(pred|[bsu](8|16|32|64)|f(32|64))", token):
            raise PtxError(self.line, f"the double does not know the type '{token}'")
        return 8 if token == ".pred" else int(token[2:])

    def variable(self, space: str, scope: Scope) -> Variable:
        alignment = self.number() if self.accept(".align") else 1
        size, name, count = self.type_bits() // 8, self.take(), 1
        if self.accept("["):
            count = 0 if self.peek() == "]" else self.number()
            self.expect("]")
        scope[name] = variable = Variable(space, size * count, max(alignment, size))
        return variable

    def registers(self, scope: Scope) -> None:
        bits = self.type_bits()
        while True:
            names = [self.take()]
            if self.accept("<"):
                names = [f"{names[0]}{i}" for i in range(self.number())]
                self.expect(">")
            scope.update({name: Register(self.unique(name), bits) for name in names})
            if not self.accept(","):
                return self.expect(";")

    def parameters(self, scope: Scope) -> list[Variable]:
        found: list[Variable] = []
        if self.accept("("):
            while not self.accept(")"):
                if found:
                    self.expect(",")
                self.expect(".param")
                found.append(self.variable("param", scope))
        return found

    def statement(self, first: str, scope: Scope) -> Statement:
        line, guard, opcode = self.line, None, first
        if first == "@":
            guard = "!" * self.accept("!") + self.take()
            opcode = self.take()
        operands, depth = [""], 0
        while (token := self.take()) != ";":
            depth += (token in "{([") - (token in "})]")
            if token == "," and depth == 0:
                operands.append("")
            else:
                operands[-1] += token
        comment = self.comments.get(self.line, "")
        return Statement(line, scope, guard, opcode, operands if operands[0] else [], comment)

    def block(self, function: Function, outer: Scope) -> None:
        scope = outer.new_child()
        while (token := self.take()) != "}":
            if token == "{":
                self.block(function, scope)
            elif token == ".reg":
                self.registers(scope)
            elif token in (".param", ".shared", ".local"):
                function.variables.append(self.variable(token[1:], scope))
                self.expect(";")
            elif token == ".pragma":  # a hint to the optimiser
                self.statement(token, scope)
            elif token.startswith("."):
                raise self.unknown(token)
            elif self.accept(":"):
                scope[token] = label = Label(self.unique(token))
                function.body.append(label)
            else:
                function.body.append(self.statement(token, scope))

    def function(self, is_kernel: bool, outer: Scope) -> Function | None:
        """Returns None for a prototype."""
        scope = outer.new_child()
        results, name = self.parameters(scope), self.take()
        function = Function(self.line, name, is_kernel, results, self.parameters(scope))
        while (token := self.take()) not in ("{", ";"):
            if token == ".maxntid":
                extents = [self.number()]
                while self.accept(","):
                    extents.append(self.number())
                function.max_threads = math.prod(extents)
            elif token in (".minnctapersm", ".maxnreg"):
                self.number()
            else:
                raise self.unknown(token)
        if token == ";":
            return None
        self.block(function, scope)
        return function

    def module(self) -> Module:
        module = Module()
        scope: Scope = ChainMap()
        while self.tokens:
            self.accept(".visible", ".weak", ".extern")
            token = self.take()
            if token in (".version", ".target"):
                self.take()
            elif token == ".address_size":
                self.expect("64")
            elif token == ".shared":
                module.variables.append(self.variable("shared", scope))
                self.expect(";")
            elif token not in (".entry", ".func"):
                raise self.unknown(token)
            elif function := self.function(token == ".entry", scope):
                module.functions[function.name] = function
        return module


def parse(text: str) -> Module:
    return _Parser(text).module()
