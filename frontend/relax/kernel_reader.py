"""Read a `T.prim_func` into the loop IR. Blocks dissolve: an axis becomes a value, and `T.init` a condition."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import field
from functools import reduce
from typing import Any

from pyrsistent import pmap

from ...base.classes import dataclass
from ...base.errors import counted
from ...ir import loops
from ...ir.dtypes import INDEX, INTEGERS, bits
from ...ir.limits import deep_recursion
from ...ir.loops import Body, Buffer, Load, Statement, walk
from ...ir.scalar import Const, Local, Scalar
from ...ir.user_kernel import UserKernel
from . import kernel_operations as operations
from .kernel_expressions import Handle, Mutable
from .kernel_operations import OperandError, arithmetic, comparison, converted, is_number
from .kernel_signature import SignatureReader
from .script import Script

_MAX_DEPTH = 90  # of loops and branches, so that Python can parse the kernel once it is printed
_MAX_BRANCHES = 200  # of one `if`
_NEW_IMPORT = re.compile(r"^[# ]*(from|import) tvm\b.*\btirx\b", re.MULTILINE)  # TVM prints it as a comment
_LOOP_KINDS = {"range": "serial"} | {f"T.{kind}": kind for kind in ("serial", "parallel", "vectorized", "unroll")}
_AXES = {"T.axis.spatial": "S", "T.axis.S": "S", "T.axis.reduce": "R", "T.axis.R": "R"}
_AXES |= {"T.axis.scan": "S", "T.axis.opaque": "S"}
_ALLOCATIONS = ("T.alloc_buffer", "T.sblock_alloc_buffer", "T.decl_buffer")
_HINTS = ("T.reads", "T.writes", "T.block_attr", "T.sblock_attr", "T.func_name", "T.assume")  # none affects a result
_KEYWORDS = {ast.Break: "`break`", ast.Continue: "`continue`", ast.Return: "`return`"}


def read_kernel(definition: ast.FunctionDef, script: Script) -> UserKernel:
    with deep_recursion():
        return _KernelReader(definition, script).read()


@dataclass
class _Block:
    scope: object
    at_first: list[Scalar] = field(default_factory=list)  # for each reduction axis, whether it is at its first value
    has_init: bool = False


class _KernelReader(SignatureReader):
    def __init__(self, definition: ast.FunctionDef, script: Script) -> None:
        self.options = {keyword.arg: keyword for keyword in script.decorator(definition)[1]}
        super().__init__(definition, script, "s_tir" in self.options or bool(_NEW_IMPORT.search(script.source.text)))
        self.attrs: dict[str, Any] = {}
        self._block: _Block | None = None
        self._starts: dict[Scalar, Scalar] = {}  # the first value of each loop variable
        self._assigned_later: set[str] = set()  # after the current statement, within its scope

    def read(self) -> UserKernel:
        for name, keyword in self.options.items():
            if name not in ("private", "s_tir", "check_well_formed") or not is_number(self.value(keyword.value)):
                raise self.script.error(keyword, f"this `{name or '**'}` is not an option of `T.prim_func`")
        is_private = "private" in self.options and bool(self.value(self.options["private"].value))
        self.signature()
        self._statements(self.definition.body)
        params, body = self.matched_params(), tuple(self.bodies[0])
        self.require_known_sizes(params, body)
        if self.attrs.get("global_symbol") == self.definition.name:
            del self.attrs["global_symbol"]
        span = self.script.span(self.definition)
        return UserKernel(params, body, tuple(self.places), pmap(self.attrs), is_private, span)

    # Statements

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        if len(self.bodies) > _MAX_DEPTH:
            raise OperandError(f"the loops and branches nest more than {_MAX_DEPTH} deep")
        self.bodies.append([])
        with self._scope():
            yield self.bodies[-1]
        self.bodies.pop()

    def _body(self, statements: Sequence[ast.stmt]) -> Body:
        with self._nested() as body:
            self._statements(statements)
        return tuple(body)

    def _statements(self, statements: Sequence[ast.stmt]) -> None:
        assigned = [self._assigned_in(statement) for statement in statements]
        last = {name: position for position, names in enumerate(assigned) for name in names}
        for position, statement in enumerate(statements):
            declared = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
            self._assigned_later = {name for name in declared if last.get(name, -1) > position}
            with self.at(statement):
                if self._call_in(statement) == "T.where":
                    return self._where(statement, statements[position + 1 :])
                self._statement(statement)

    def _assigned_in(self, statement: ast.stmt) -> set[str]:
        targets: list[ast.expr] = []
        for node in ast.walk(statement):
            if isinstance(node, ast.AugAssign):
                targets.append(node.target)
            elif isinstance(node, ast.Assign) and not (self.callee(node.value) or "").startswith("T.axis."):
                targets += [item for target in node.targets for item in _items(target)]
        return {target.id for target in targets if isinstance(target, ast.Name)}

    def _call_in(self, statement: ast.stmt) -> str | None:
        """The function that a statement consists of, or opens."""
        if isinstance(statement, ast.With):
            return self.callee(statement.items[0].context_expr)
        return self.callee(statement.value) if isinstance(statement, ast.Expr) else None

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Call() as call):
                self._call_statement(call)
            case ast.Assign([target], value):
                self._assignment(target, value)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                self._declaration(name, annotation, value)
            case ast.AugAssign(target, op, value):
                self._assign(target, self.binary(op, self.value(target), self.value(value), statement))
            case ast.For(target, ast.Call() as call, body, []):
                self._for(target, call, body)
            case ast.While(test, body, []):
                self.emit(loops.While(self.condition(test), self._body(body)))
            case ast.If():
                self._if(statement)
            case ast.With([ast.withitem(ast.Call() as call)], body):
                self._with(call, body)
            case ast.Assert(test, message):
                self._check(self.condition(test), _assertion_text(message and self.value(message)), statement)
            case _:
                raise OperandError(f"{_KEYWORDS.get(type(statement), 'this statement')} is not supported in a kernel")

    def _check(self, condition: Scalar, text: str, node: ast.AST) -> None:
        self.emit(loops.Check(condition, text.replace("{", "{{").replace("}", "}}"), (), self.origin(node)))

    def _call_statement(self, call: ast.Call) -> None:
        name = self.callee(call)
        if name == "T.func_attr":
            attrs = self.arguments(call, ["attrs"])["attrs"]
            if not isinstance(attrs, ast.Dict):
                raise OperandError("`T.func_attr` takes a dictionary")
            self.attrs.update(self._attribute_value(attrs))
        elif name == "T.evaluate":
            self.let("unused", operations.scalar(self.value(self.arguments(call, ["value"])["value"])))
        elif name == "T.attr":
            self._pragma(call)
        elif name not in _HINTS:
            self.value(call)
            raise OperandError("the value of this call is not used")

    def _pragma(self, call: ast.Call) -> None:
        """A pragma only advises TVM's compiler. Other attributes of a statement may change what it means."""
        keys = call.args[0].keys if call.args and isinstance(call.args[0], ast.Dict) else call.args[1:2]
        for key in keys or [None]:
            name = key.value if isinstance(key, ast.Constant) else "..."
            if not isinstance(name, str) or not name.startswith("pragma_"):
                raise OperandError(f"`T.attr` is supported only for pragmas, not for `{name!s:.60}`")

    def _attribute_value(self, node: ast.expr | None) -> Any:
        if isinstance(node, ast.Dict):
            keys = [self._attribute_value(key) for key in node.keys]
            if all(isinstance(key, str) for key in keys):
                return pmap(dict(zip(keys, [self._attribute_value(value) for value in node.values], strict=True)))
        elif isinstance(node, ast.List | ast.Tuple):
            return tuple([self._attribute_value(item) for item in node.elts])
        elif node and isinstance(value := self.value(node), Const):
            return bool(value.value) if value.dtype == "bool" else value.value
        elif node and isinstance(value := self.value(node), int | float | str):
            return value
        raise OperandError("an attribute must be a constant under a string")

    def _if(self, statement: ast.If, earlier_branches: int = 0) -> None:
        if earlier_branches > _MAX_BRANCHES:
            raise OperandError(f"an `if` may have at most {_MAX_BRANCHES} branches")
        if is_number(test := self.value(statement.test)):
            return self._statements(statement.body if test else statement.orelse)
        with self.at(statement.test):
            condition = operations.condition(test)
        body = self._body(statement.body)
        if len(statement.orelse) == 1 and isinstance(following := statement.orelse[0], ast.If):
            first = len(self.bodies[-1])  # an `elif` adds no depth
            with self._scope():
                self._if(following, earlier_branches + 1)
            otherwise = tuple(self.bodies[-1][first:])
            del self.bodies[-1][first:]
        else:
            otherwise = self._body(statement.orelse)
        self.emit(loops.When(condition, body, otherwise))

    # Assignments

    def _assignment(self, target: ast.expr, node: ast.expr) -> None:
        callee = self.callee(node)
        if isinstance(node, ast.Call) and callee == "T.axis.remap":
            self._remap(_items(target), node)
        elif isinstance(target, ast.Name) and (declared := self._declared(target.id, node)) is not None:
            self.names[target.id] = declared
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpacking(target.elts, node)
        else:
            self._assign(target, self.value(node))

    def _unpacking(self, targets: Sequence[ast.expr], node: ast.expr) -> None:
        if isinstance(node, ast.Tuple | ast.List) and any(map(self._declares, node.elts)):
            for target, item in _paired(targets, node.elts):
                self._assignment(target, item)
            return
        if not isinstance(values := self.value(node), tuple):
            raise OperandError("only a tuple can be unpacked")
        # All are read before any is assigned, as a swap needs.
        held = [self.let(getattr(target, "id", "item"), value) for target, value in _paired(targets, values)]
        for target, value in zip(targets, held, strict=True):
            self._assign(target, value)

    def _declares(self, node: ast.expr) -> bool:
        return bool(self._symbol_dtype(node)) or self.callee(node) in ("T.match_buffer", *_ALLOCATIONS, *_AXES)

    def _symbol_dtype(self, node: ast.expr) -> str | None:
        """The dtype of the size that `node` declares, if it does."""
        callee = self.callee(node) or ""
        if not isinstance(node, ast.Call) or any(keyword.arg == "expr" for keyword in node.keywords):
            return None
        if callee in ("tvm.te.var", "tvm.te.size_var"):
            given = self.arguments(node, [], ["name", "dtype"])
            return self.dtype(given["dtype"]) if "dtype" in given else "int32"
        if callee == "T.var":
            return self.dtype(self.arguments(node, ["dtype"], ["name"])["dtype"])
        return callee[2:] if callee[2:] in INTEGERS and not node.args else None

    def _declared(self, name: str, call: ast.expr) -> Any:
        """What `name = call` stands for, if the call is one that may stand nowhere else."""
        callee = self.callee(call)
        if dtype := self._symbol_dtype(call):
            return self.new_symbol(name, dtype)
        if not isinstance(call, ast.Call):
            return None
        if callee == "T.match_buffer":
            return self.match_buffer(name, call)
        if callee in _ALLOCATIONS:
            buffer = self.buffer(name, call, is_param=False)
            self.emit(loops.Allocate(buffer, self.origin(call), is_zeroed=True))
            return buffer
        if callee in _AXES:
            return self._axis(name, _AXES[callee], call)
        return self.value(call) if callee == "T.meta_var" else None

    def _declaration(self, name: str, annotation: ast.expr, node: ast.expr) -> None:
        if (declared := self._declared(name, node)) is not None:
            self.names[name] = declared
        elif self.dotted(annotation) == "T.let":
            self.names[name] = self.let(name, operations.scalar(self.value(node)))
        else:
            if isinstance(annotation, ast.Subscript) and self.dotted(annotation.value) == "T.let":
                annotation = annotation.slice
            self._define(name, converted(self.value(node), self.dtype(annotation)))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            return self._assign_name(target.id, value)
        if not isinstance(target, ast.Subscript) or not isinstance(self.value(target.value), Buffer):
            raise OperandError("only a name or an element of a buffer can be assigned")
        element: Load = self.value(target)
        self.emit(loops.Store(element.buffer, element.index, converted(value, element.dtype), element.origin))

    def _assign_name(self, name: str, value: Any) -> None:
        old, is_own = self.names.get(name), name in self.names.maps[0]
        if isinstance(old, Mutable):
            # Before 0.27 each assignment made a new variable, which could have another dtype.
            if self.is_new_dialect or not is_own or getattr(value, "dtype", None) == old.cell.dtype:
                return self.emit(loops.Store(old.cell, (), converted(value, old.cell.dtype)))
        elif isinstance(old, Buffer) and not isinstance(value, Buffer):
            raise OperandError(f"`{name}` is a buffer, so an assignment to it needs an index")
        elif name in self.names and not is_own and not isinstance(old, Handle):
            raise OperandError(f"`{name}` cannot be changed from within a loop, a branch or a block", "use a new name")
        self._define(name, value)

    def _define(self, name: str, value: Any) -> None:
        if name in self._assigned_later and (is_number(value) or isinstance(value, Scalar)):
            value = operations.scalar(value)
            cell = Buffer((), value.dtype, name)
            self.emit(loops.Allocate(cell, 0, is_zeroed=True))
            self.emit(loops.Store(cell, (), value))
            self.names[name] = Mutable(cell)
        else:
            self.names[name] = self.let(name, value)

    # Loops

    def _for(self, target: ast.expr, call: ast.Call, statements: Sequence[ast.stmt]) -> None:
        callee = self.callee(call) or ""
        with self.at(call):
            if callee == "T.grid" and not call.keywords:
                ranges = [_range_of(extent) for extent in self.values(call.args)]
            elif callee in _LOOP_KINDS:
                ranges = [self._range(call)]
            elif callee:
                raise self.unsupported(call, callee)
            else:
                raise OperandError("a loop must run over `range`, `T.grid`, `T.serial` or the like")
        names_all = isinstance(target, ast.Name) and len(ranges) > 1  # as a tuple
        with ExitStack() as nest:
            variables = [
                nest.enter_context(self._loop(_name_of(name), bounds, _LOOP_KINDS.get(callee, "serial"), call))
                for name, bounds in _paired([target] * len(ranges) if names_all else _items(target), ranges)
            ]
            if names_all:
                self.names[_name_of(target)] = tuple(variables)
            self._statements(statements)

    def _range(self, call: ast.Call) -> tuple[Any, Any, Any]:
        given = self.arguments(call, ["start"], ["stop", "step"], ["annotations"])
        values = {name: self.value(node) for name, node in given.items()}
        start, stop = (0, values["start"]) if values.get("stop") is None else (values["start"], values["stop"])
        return start, stop, 1 if values.get("step") is None else values["step"]

    @contextmanager
    def _loop(self, name: str, bounds: Sequence[Any], kind: str, call: ast.Call) -> Iterator[Scalar]:
        widest = operations.common_dtype(*[operations.integer(bound, "a loop's bound") for bound in bounds])
        dtype = "int32" if widest == "int32" or bits(widest) < 32 else INDEX
        start, stop, step = [converted(bound, dtype) for bound in bounds]
        if any(isinstance(part, Load) for part in walk(start)):
            start = self.let("start", start)  # `T.init` compares with it later
        if isinstance(step, Const) and step.value == 1:
            counter = Local(dtype, name)
            value, first, limit = counter, start, stop
        else:
            counter = Local(INDEX, f"{name}_round")
            value, first, limit = self._strided(counter, start, stop, step, call)
        with self._nested() as body:
            self.names[name] = variable = self.let(name, value)
            self._starts[variable] = start
            yield variable
        self.emit(loops.For(counter, first, limit, tuple(body), kind))

    def _strided(self, counter: Local, start: Scalar, stop: Scalar, step: Scalar, call: ast.Call) -> tuple[Scalar, ...]:
        """The variable in terms of a count of the rounds, and the bounds of that count."""
        dtype = start.dtype
        start, stop, step = [converted(bound, INDEX) for bound in (start, stop, self.let("step", step))]
        if not isinstance(step, Const):
            self._check(comparison("ne", step, 0), "the step of a loop cannot be 0", call)
        elif step.value == 0:
            raise OperandError("the step of a loop cannot be 0")
        backwards = operations.division("floordiv", self.origin(call), arithmetic("sub", start, stop), step)
        value = arithmetic("add", start, arithmetic("mul", counter, step))
        return converted(value, dtype), Const(0, INDEX), operations.negative(backwards)

    # Blocks

    def _with(self, call: ast.Call, statements: Sequence[ast.stmt]) -> None:
        callee = self.callee(call)
        if callee in ("T.block", "T.sblock"):
            outer = self._block
            with self._scope():
                self._block = _Block(self.names.maps[0])
                self._statements(self._in_running_order(statements))
            self._block = outer
        elif callee == "T.attr":
            self._pragma(call)
            with self._scope():
                self._statements(statements)
        elif callee == "T.init":
            block = self._open_block(callee)
            block.has_init = True
            is_first = reduce(operations.both, block.at_first) if block.at_first else operations.TRUE
            self.emit(loops.When(is_first, self._body(statements)))
        else:
            raise self.unsupported(call, callee) if callee else OperandError("`with` must open a block or `T.init`")

    def _in_running_order(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Wherever they are written, `T.where` and then `T.init` come before the block's work."""
        header = next((n for n, statement in enumerate(statements) if self._is_work(statement)), len(statements))
        ranks = {"T.where": 1, "T.init": 2}
        ranked = [(ranks.get(self._call_in(s) or "", 0 if n < header else 3), n) for n, s in enumerate(statements)]
        return [statements[position] for _, position in sorted(ranked)]

    def _is_work(self, statement: ast.stmt) -> bool:
        """Whether it may touch memory, as opposed to declaring something."""
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            return not isinstance(statement, ast.Expr) and self._call_in(statement) != "T.init"
        if (callee := self.callee(statement.value) or "").startswith("T.axis.") or callee in _ALLOCATIONS:
            return False
        return any(isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) for node in ast.walk(statement))

    def _open_block(self, name: str) -> _Block:
        if self._block is None:
            raise OperandError(f"`{name}` must be inside a block")
        if self._block.has_init:
            raise OperandError(f"`{name}` cannot follow the block's `T.init`")
        return self._block

    def _where(self, statement: ast.stmt, rest: Sequence[ast.stmt]) -> None:
        self._open_block("T.where")
        if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
            raise OperandError("`T.where` is a statement of its own")
        condition = self.condition(self.arguments(statement.value, ["predicate"])["predicate"])
        self.emit(loops.When(condition, self._body(rest)))

    def _axis(self, name: str, kind: str, call: ast.Call) -> Scalar:
        given = self.arguments(call, ["dom", "binding"], ["dtype"])
        start, stop, _ = [operations.integer(end, "an axis's bound") for end in _range_of(self.value(given["dom"]))]
        value = self.integer(given["binding"], "an axis")
        axis = self.let(name, converted(value, operations.common_dtype(value, stop)))
        self._add_axis(kind, axis, start)
        self._starts.setdefault(axis, start)  # for an inner block that remaps it
        return axis

    def _add_axis(self, kind: str, axis: Scalar, start: Scalar) -> None:
        block = self._open_block("T.axis")
        if block.scope is not self.names.maps[0]:
            raise OperandError("an axis must be declared at the start of its block")
        if kind == "R":
            block.at_first.append(comparison("eq", axis, start))

    def _remap(self, targets: Sequence[ast.expr], call: ast.Call) -> None:
        given = self.arguments(call, ["kinds", "bindings"], ["dtype"])
        kinds, variables = self.value(given["kinds"]), self.value(given["bindings"])
        if not isinstance(kinds, str) or set(kinds) - set("SR"):
            raise OperandError("the kinds of the axes must be a string of S and R")
        if not isinstance(variables, tuple) or not all(isinstance(v, Local) and v in self._starts for v in variables):
            raise OperandError("`T.axis.remap` needs a list of loop variables")
        for target, (kind, variable) in _paired(targets, _paired(kinds, variables)):
            self._add_axis(kind, variable, self._starts[variable])
            self.names[_name_of(target)] = variable


def _items(target: ast.expr) -> list[ast.expr]:
    return target.elts if isinstance(target, ast.Tuple | ast.List) else [target]


def _name_of(target: ast.expr) -> str:
    if not isinstance(target, ast.Name):
        raise OperandError("only plain names can be bound here")
    return target.id


def _paired(names: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(names) != len(values) or not names:
        raise OperandError(f"{counted(len(values), 'value')} cannot be given {counted(len(names), 'name')}")
    return list(zip(names, values, strict=True))


def _range_of(extent: Any) -> tuple[Any, Any, Any]:
    return (*extent, 1) if isinstance(extent, tuple) and len(extent) == 2 else (0, extent, 1)


def _assertion_text(message: Any) -> str:
    match message:
        case None:
            return "the assertion failed"
        case str():
            return message
        case (str(), tuple(pieces)) if all(isinstance(piece, str) for piece in pieces):  # as 0.27 prints it
            return "".join(pieces)
    raise OperandError("the message of an assertion must be a string")
