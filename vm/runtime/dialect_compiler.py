"""Translate the native functions of `dialect.py` to LLVM. Each kind of syntax has a method of its name."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ...base.errors import InternalError, known_as
from ...kernels.llvm import FunctionText, ModuleText, c_string
from . import dialect
from .dialect import LINKAGES, Storage

_Function = Callable[..., Any]
_TYPES = {"Pointer": "ptr", "Int32": "i32", "Double": "double", "Flag": "i1", "None": "void"}  # or else a word
_TO_WORD = {"ptr": "ptrtoint", "double": "bitcast", "i1": "zext"}  # or else with its sign
_FROM_WORD = {"ptr": "inttoptr", "double": "bitcast"}  # or else its low bits
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem"}
_ARITHMETIC |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "lshr"}
_BUILTINS = {"min": min, "max": max}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


def library_text(modules: Sequence[ModuleType], known: str) -> str:
    """The public functions of these modules and all that they use. The text `known` declares or defines some."""
    library = _Library(known)
    homes = {module.__name__ for module in modules}
    library.waiting += [f for f, linkage in LINKAGES.items() if linkage.is_public and f.__module__ in homes]
    library.symbols.update(map(_symbol, library.waiting))
    while library.waiting:
        _Writer(library, library.waiting.pop()).write()
    return library.text.units()[0].text


def _definitions(file: str) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.FunctionDef)}


@cache
def _types(function: _Function) -> list[str]:
    """Of its parameters, and last of its result."""
    return [_TYPES.get(annotation, "i64") for annotation in function.__annotations__.values()]


@cache
def _symbol(function: _Function) -> str:
    is_private = function.__name__.startswith("_")
    return f"@{function.__module__.rpartition('.')[2] * is_private}{function.__name__}"


@cache
def _method_for(syntax: type[ast.AST]) -> _Function | None:
    return getattr(_Writer, f"_{syntax.__name__.lower()}", None)


def _literal(value: int) -> str:
    return str((value + 2**63) % 2**64 - 2**63)


class _Library:
    def __init__(self, known: str) -> None:
        self.text, self._known = ModuleText(), known
        self.symbols: set[str] = set()
        self.waiting: list[_Function] = []
        self.definitions = cache(_definitions)  # not for the process: each full collection would visit the syntax

    def symbol(self, function: _Function) -> str:
        symbol, linkage = _symbol(function), LINKAGES[function]
        is_elsewhere = linkage.is_external or linkage.is_public
        if symbol not in self.symbols and not is_elsewhere:
            self.waiting.append(function)
        elif symbol not in self.symbols and f"{symbol}(" not in self._known:
            *params, result = _types(function)
            self.text.declare(f"declare {linkage.convention} {result} {symbol}({', '.join(params)}) nounwind")
        self.symbols.add(symbol)
        return symbol


class _Writer:
    def __init__(self, library: _Library, function: _Function) -> None:
        self._library, self._function, self._out = library, function, FunctionText(library.text)
        self._slots = {name: self._out.stack_slot("i64") for name in function.__code__.co_varnames}
        self._held: dict[tuple[str, str], str] = {}  # by block and slot, what a variable is known to hold
        self._loops: list[tuple[str, str]] = []  # where `continue` and `break` go
        *self._params, self._result = _types(function)

    def write(self) -> None:
        function, linkage = self._function, LINKAGES[self._function]
        params = list(zip(self._params, self._slots, strict=False))
        for type, name in params:
            self._put_in(self._slots[name], self._to_word(f"%{name}.given", type))
        definition = self._library.definitions(function.__code__.co_filename)[function.__name__]
        self._statements(definition.body[bool(function.__doc__) :])
        self._out.do("ret void" if self._result == "void" else "unreachable")
        signature = f"{_symbol(function)}({', '.join(f'{type} %{name}.given' for type, name in params)})"
        words = ["internal" * (not linkage.is_public), linkage.convention, self._result, signature, linkage.attributes]
        self._out.finish(" ".join(filter(None, words)), function.__module__)

    def _visit(self, node: ast.AST) -> Any:
        if (method := _method_for(type(node))) is None:
            raise InternalError(f"{self._function.__name__} cannot be native: {ast.unparse(node)}")
        return method(self, node)

    def _to_word(self, value: str, type: str) -> str:
        return value if type == "i64" else self._out.value(f"{_TO_WORD.get(type, 'sext')} {type} {value} to i64")

    def _from_word(self, value: str, type: str) -> str:
        return value if type == "i64" else self._out.value(f"{_FROM_WORD.get(type, 'trunc')} i64 {value} to {type}")

    def _global(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._global(node.value), node.attr)
        name = known_as(ast.Name, node).id
        return _BUILTINS.get(name) or self._function.__globals__[name]

    # Statements

    def _statements(self, body: Iterable[ast.stmt]) -> None:
        for statement in body:
            self._visit(statement)

    def _jump(self, label: str, following: str | None = None) -> None:
        self._out.do(f"br label %{label}")
        self._out.start(following or self._out.label())

    def _expr(self, node: ast.Expr) -> None:
        self._visit(node.value)

    def _assign(self, node: ast.Assign) -> None:
        values = [self._visit(each) for each in getattr(node.value, "elts", [node.value])]
        for target in node.targets:
            for each, value in zip(getattr(target, "elts", [target]), values, strict=True):
                self._store(each, value)

    def _augassign(self, node: ast.AugAssign) -> None:
        self._store(node.target, self._binop(ast.BinOp(node.target, node.op, node.value)))

    def _store(self, target: ast.expr, value: str) -> None:
        if isinstance(target, ast.Name):
            return self._put_in(self._slots[target.id], value)
        assert isinstance(target, ast.Subscript)
        type, address = self._place(target)
        self._out.do(f"store {type} {self._from_word(value, type)}, ptr {address}")

    def _put_in(self, slot: str, value: str) -> None:
        self._out.do(f"store i64 {value}, ptr {slot}")
        self._held[self._out.block, slot] = value

    def _return(self, node: ast.Return) -> None:
        value = self._from_word(self._visit(node.value), self._result) if node.value else ""
        self._out.do(f"ret {self._result} {value}")
        self._out.start(self._out.label())

    def _if(self, node: ast.If) -> None:
        self._either(node.test, lambda: self._statements(node.body), lambda: self._statements(node.orelse))

    def _either(self, test: ast.expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        yes, no, after = self._out.label(), self._out.label(), self._out.label()
        self._branch(test, yes, no, yes)
        then()
        self._jump(after, no)
        otherwise()
        self._jump(after, after)

    def _while(self, node: ast.While, step: Sequence[ast.stmt] = ()) -> None:
        head, body, following, after = (self._out.label() for _ in range(4))
        self._jump(head, head)
        self._branch(node.test, body, after, body)
        self._loops.append((following, after))
        self._statements(node.body)
        self._loops.pop()
        self._jump(following, following)
        self._statements(step)
        self._jump(head, after)

    def _for(self, node: ast.For) -> None:
        assert isinstance(node.iter, ast.Call)
        start, stop = [ast.Constant(0), *node.iter.args][-2:]
        end = ast.Name(self._out.label())
        self._slots[end.id] = self._out.stack_slot("i64")
        self._assign(ast.Assign([ast.Tuple([node.target, end])], ast.Tuple([start, stop])))
        step = ast.AugAssign(known_as(ast.Name, node.target), ast.Add(), ast.Constant(1))
        self._while(ast.While(ast.Compare(node.target, [ast.Lt()], [end]), node.body, []), [step])

    def _continue(self, node: ast.Continue) -> None:
        self._jump(self._loops[-1][0])

    def _break(self, node: ast.Break) -> None:
        self._jump(self._loops[-1][1])

    def _branch(self, test: ast.expr, yes: str, no: str, following: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return self._branch(operand, no, yes, following)
            case ast.BoolOp(operator, [*firsts, last]):
                for each in firsts:
                    rest = self._out.label()
                    self._branch(each, *((rest, no) if isinstance(operator, ast.And) else (yes, rest)), rest)
                return self._branch(last, yes, no, following)
        holds = self._holds(test) if isinstance(test, ast.Compare) else f"icmp ne i64 {self._visit(test)}, 0"
        self._out.do(f"br i1 {self._out.value(holds)}, label %{yes}, label %{no}")
        self._out.start(following)

    def _holds(self, node: ast.Compare) -> str:
        values = [self._visit(each) for each in (node.left, *node.comparators)]
        tests = [f"icmp {_COMPARISONS[type(op)]} i64 {values[at]}, {values[at + 1]}" for at, op in enumerate(node.ops)]
        return tests[0] if len(tests) == 1 else f"and i1 {', '.join(map(self._out.value, tests))}"

    # Expressions

    def _constant(self, node: ast.Constant) -> str:
        if isinstance(node.value, str):
            symbol = f"@text.{node.value.encode().hex()}"
            self._library.text.declare(f"{symbol} = private constant {c_string(node.value)}")
            return self._to_word(symbol, "ptr")
        assert isinstance(node.value, int)
        return _literal(node.value)

    def _name(self, node: ast.Name) -> str:
        if slot := self._slots.get(node.id):
            here = self._out.block, slot
            return self._held.get(here) or self._held.setdefault(here, self._out.value(f"load i64, ptr {slot}"))
        if isinstance(value := self._global(node), Storage):
            self._library.text.declare(f"@{node.id} = internal global [{value} x i64] zeroinitializer")
            return self._to_word(f"@{node.id}", "ptr")
        return _literal(value) if isinstance(value, int) else self._constant(ast.Constant(value))

    def _attribute(self, node: ast.Attribute) -> str:
        return _literal(self._global(node))

    def _place(self, node: ast.Subscript) -> tuple[str, str]:
        """The type and the address of some memory."""
        base, *index = [self._visit(each) for each in getattr(node.slice, "elts", [node.slice])]
        type, address = f"i{self._global(node.value).bits}", self._from_word(base, "ptr")
        return type, self._out.value(f"getelementptr {type}, ptr {address}, i64 {index[0]}") if index else address

    def _subscript(self, node: ast.Subscript) -> str:
        type, address = self._place(node)
        return self._to_word(self._out.value(f"load {type}, ptr {address}"), type)

    def _namedexpr(self, node: ast.NamedExpr) -> str:
        self._store(node.target, value := self._visit(node.value))
        return value

    def _binop(self, node: ast.BinOp) -> str:
        return self._out.value(f"{_ARITHMETIC[type(node.op)]} i64 {self._visit(node.left)}, {self._visit(node.right)}")

    def _unaryop(self, node: ast.UnaryOp) -> str:
        if isinstance(node.op, ast.Not):
            return self._boolop(node)
        return self._binop(ast.BinOp(ast.Constant(-isinstance(node.op, ast.Invert)), ast.Sub(), node.operand))

    def _compare(self, node: ast.Compare) -> str:
        return self._to_word(self._out.value(self._holds(node)), "i1")

    def _boolop(self, node: ast.expr) -> str:
        return self._ifexp(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))

    def _ifexp(self, node: ast.IfExp) -> str:
        slot = self._out.stack_slot("i64")

        def storing(side: ast.expr) -> Callable[[], None]:
            return lambda: self._out.do(f"store i64 {self._visit(side)}, ptr {slot}")

        self._either(node.test, storing(node.body), storing(node.orelse))
        return self._out.value(f"load i64, ptr {slot}")

    def _call(self, node: ast.Call) -> str:
        callee, out = self._global(node.func), self._out
        if callee is dialect.address_of:
            return self._to_word(self._library.symbol(self._global(node.args[0])), "ptr")
        args = [self._visit(arg) for arg in node.args]
        if callee not in LINKAGES:
            return self._intrinsic(callee, args)
        *params, result = _types(callee)
        passed = ", ".join(f"{type} {self._from_word(arg, type)}" for type, arg in zip(params, args, strict=True))
        call = f"call {LINKAGES[callee].convention} {result} {self._library.symbol(callee)}({passed})"
        if result == "void":
            out.do(call)
            return "poison"
        return self._to_word(out.value(call), result)

    def _intrinsic(self, callee: _Function, args: list[str]) -> str:
        out, words = self._out, [f"i64 {arg}" for arg in args]
        match callee:
            case dialect.scratch:
                return self._to_word(out.stack_slot(f"[{args[0]} x i64]"), "ptr")
            case dialect.call_at:
                return out.value(f"call i64 {self._from_word(args[0], 'ptr')}({', '.join(words[1:])})")
            case dialect.exchange:
                pair = out.value(
                    f"cmpxchg ptr {self._from_word(args[0], 'ptr')}, {', '.join(words[1:])} acq_rel acquire"
                )
                return self._to_word(out.value(f"extractvalue {{i64, i1}} {pair}, 1"), "i1")
            case dialect.as_float32:
                narrow = out.value(f"fptrunc double {self._from_word(args[0], 'double')} to float")
                return out.value(f"zext i32 {out.value(f'bitcast float {narrow} to i32')} to i64")
        return out.value(f"call i64 @llvm.s{callee.__name__}.i64({', '.join(words)})")  # `min` or `max`
