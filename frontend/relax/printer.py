"""Print a module as TVMScript in the dialect of TVM 0.27. `reader.py` reads it back to an equal module."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import known_as
from ...base.names import NameSupply
from ...base.ordering import dependencies_first
from ...ir import expr
from ...ir.dtypes import FLOATS, INDEX, NAMES, is_float
from ...ir.expr import Binding, Block, Expr, Flow, Function, Var, tail_binding
from ...ir.limits import deep_recursion
from ...ir.module import Module
from ...ir.script_text import script_constructor, script_type, tuple_text
from ...ir.symbolic import Size, Symbol, Symbolic, size_text
from ...ir.traversal import children, globals_used, nodes_in, walk
from ...ir.types import ANY, BOOL, UNIT, PrimType, Type
from ...ops.calls.relax_calls import written_call
from .kernel_printer import kernel_lines
from .metadata import KEY, metadata_text
from .python_syntax import indented, literal_text

IMPORTS = [
    f"from tvm.script import {module} as {short}" for module, short in (("ir", "I"), ("relax", "R"), ("tirx", "T"))
]
_RESERVED = [*keyword.kwlist, "I", "R", "T", "tvm", "cls", "Module", "metadata", "WEIGHTS", "float", "__debug__"]
MAX_INLINE_ELEMENTS = 64


def print_relax(module: Module, definitions: Sequence[str] = (), stored: Mapping[int, str] | None = None) -> str:
    """`definitions` are lines that stand before the class. `stored` has the text for some arrays, by their `id`."""
    with deep_recursion():
        printer = _ModulePrinter(module, stored)
        body = printer.members()
    return "\n".join(
        [
            *printer.preamble(),
            *[f"\n{line}" for line in definitions],
            "",
            "",
            "@I.ir_module",
            "class Module:",
            *indented(body or ["pass"]),
            "",
        ]
    )


def print_function(module: Module, name: str) -> str:
    with deep_recursion():
        return "\n".join([*_ModulePrinter(module).member(name), ""])


def print_signature(module: Module, name: str) -> str:
    return _FunctionPrinter(_ModulePrinter(module)).signature(name, module.functions[name])


def parameter_names(function: Function) -> list[str]:
    supply = NameSupply(_RESERVED)
    return [supply.fresh(identifier(param.name, "v")) for param in function.params]


def member_names(module: Module) -> dict[str, str]:
    """The name in the script of each function and kernel. One that Python can take as it is stays."""
    members = sorted([*module.functions, *module.kernels])
    kept = {name for name in members if identifier(name, "f") == name and name not in _RESERVED}
    supply = NameSupply([*_RESERVED, *kept])
    return {name: name if name in kept else supply.fresh(identifier(name, "f")) for name in members}


def chained_if(block: Block) -> tuple[Expr, expr.If] | None:
    """The condition and the `if` that are all of this branch, so that it can be written `elif`."""
    last = tail_binding(block)
    if not last or not isinstance(inner := last.value, expr.If) or len(block.bindings) > 2:
        return None
    if (first := block.bindings[0]) is last:
        return inner.condition, inner
    is_test = (
        first.var is inner.condition and not first.var.name and first.flow is Flow.ORDINARY and first.var.type is BOOL
    )
    is_read_again = any(node is first.var for branch in (inner.then, inner.otherwise) for node in walk(branch))
    return (first.value, inner) if is_test and isinstance(first.value, expr.Apply) and not is_read_again else None


def identifier(hint: str, fallback: str) -> str:
    """A name that Python reads as it stands: it rewrites some that are not ASCII or start with `__`."""
    name = re.sub(r"^_+(?=_)", "", re.sub(r"\W", "_", hint, flags=re.ASCII)) or fallback
    return f"{fallback}{name}" if name[0].isdigit() else name


class _ModulePrinter:
    def __init__(self, module: Module, stored: Mapping[int, str] | None = None) -> None:
        self.module, self._stored = module, stored or {}
        self._constants: dict[int, tuple[int, np.ndarray]] = {}
        self.names = member_names(module)

    def preamble(self) -> list[str]:
        if not self._constants:
            return IMPORTS
        table = metadata_text([array for _, array in self._constants.values()])
        return ["import tvm", *IMPORTS, "", f"metadata = tvm.ir.load_json('''{table}''')"]

    def members(self) -> list[str]:
        """TVM reads in order, and needs a callee first to know its result."""
        uses = {name: globals_used(function) for name, function in self.module.sorted_functions()}
        lines = [f"I.module_attrs({literal_text(self.module.attrs)})", ""] if self.module.attrs else []
        for name in [*sorted(self.module.kernels), *dependencies_first(uses, uses)]:
            lines += [*self.member(name), ""]
        return lines[:-1]

    def member(self, name: str) -> list[str]:
        if name in self.module.kernels:
            return kernel_lines(self.names[name], self.module.kernels[name])
        return _FunctionPrinter(self).global_function(self.names[name], self.module.functions[name])

    def constant(self, array: np.ndarray) -> str:
        if id(array) in self._stored:
            return self._stored[id(array)]
        is_exact = (
            not is_float(array)
            or np.where(np.isnan(array), np.nan, array).astype(array.dtype).tobytes() == array.tobytes()
        )
        if 0 < array.size <= MAX_INLINE_ELEMENTS and is_exact:
            return f'R.const({literal_text(_shortest(array))}, "{NAMES[array.dtype]}")'
        return f'metadata["{KEY}"][{self._constants.setdefault(id(array), (len(self._constants), array))[0]}]'


@np.errstate(all="ignore")
def _shortest(array: np.ndarray) -> Any:
    """The numbers with the fewest digits that read back exactly."""
    if not is_float(array):
        return array.tolist()
    short = np.array([float(str(number)) for number in array.flat]).reshape(array.shape)
    return (short if short.astype(array.dtype).tobytes() == array.tobytes() else array).tolist()


def _own_symbol(param: Var) -> Symbol | None:
    """Of a parameter that is a symbol."""
    value = param.type.value if isinstance(param.type, PrimType) else None
    return value if isinstance(value, Symbol) and value.name == param.name else None


def _as_list_call(reference: Any) -> expr.CallHost:
    name = {expr.RefNew: expr.LIST_NEW, expr.RefRead: expr.LIST_GET, expr.RefWrite: expr.LIST_SET}[type(reference)]
    args = [known_as(Expr, each) for each in children(reference)]
    args[1:1] = [] if name == expr.LIST_NEW else [expr.PrimValue(PrimType(INDEX, 0))]
    return expr.CallHost(name, pvector(args), ANY, False)


class _FunctionPrinter:
    """For one global function, with those inside it."""

    def __init__(self, owner: _ModulePrinter) -> None:
        self._owner, self._supply = owner, NameSupply(_RESERVED)
        self._names: dict[Var | Symbol, str] = {}
        self._declared: dict[Symbol, None] = {}  # those that stand outside quotes
        self._numbers: dict[Var | Symbol, Var] = {}  # the parameters that are symbols
        self._used: set[object] = set()
        self._uses_class = False

    def global_function(self, name: str, function: Function) -> list[str]:
        self._used = set(nodes_in(function, Var))
        for param in function.params:  # first, as `parameter_names` presumes
            self._name(param)
        head, body = self._function(name, function)
        declarations = [f"{self._name(symbol)} = T.int64()" for symbol in self._declared if symbol not in self._numbers]
        return head + indented([*declarations, *["cls = Module"] * self._uses_class, *body])

    def signature(self, name: str, function: Function) -> str:
        self._numbers.update((symbol, param) for param in function.params if (symbol := _own_symbol(param)))
        params = [
            f"{self._name(param)}: {'T.int64' if _own_symbol(param) else self._type(param.type, is_quoted=True)}"
            for param in function.params
        ]
        return f"def {name}({', '.join(params)}) -> {self._type(function.result_type, is_quoted=True)}"

    def _function(self, name: str, function: Function) -> tuple[list[str], list[str]]:
        options = ", ".join(["private=True"] * function.is_private + ["pure=False"] * (not function.is_pure))
        head = [f"@R.function({options})" if options else "@R.function", f"{self.signature(name, function)}:"]
        attrs = [f"R.func_attr({literal_text(function.attrs)})"] if function.attrs else []
        return head, [*attrs, *self._bindings(function.body.bindings), f"return {self._expr(function.body.result)}"]

    # Names and types

    def _name(self, named: Var | Symbol, fallback: str = "v") -> str:
        named = self._numbers.get(named, named)
        if named not in self._names:
            self._names[named] = self._supply.fresh(identifier(named.name, fallback))
        return self._names[named]

    def _size(self, size: Size) -> str:
        return size_text(size, lambda symbol: self._name(self._declared.setdefault(symbol) or symbol))

    def _type(self, type: Type, is_quoted: bool = False) -> str:
        def quoted(size: Size) -> str:
            return f'"{size_text(size, self._name)}"' if isinstance(size, Symbolic) else str(size)

        return script_type(type, quoted if is_quoted else self._size)

    def _global(self, name: str) -> str:
        self._uses_class = True
        return f"cls.{self._owner.names[name]}"

    # Statements

    def _bindings(self, bindings: Iterable[Binding]) -> list[str]:
        lines = []
        for is_ordinary, run in groupby(bindings, lambda binding: binding.flow is Flow.ORDINARY):
            members = list(run)
            statements = [line for binding in members for line in self._binding(binding)]
            outputs = ", ".join(self._name(binding.var) for binding in members if binding.flow is Flow.OUTPUT)
            lines += (
                statements if is_ordinary else ["with R.dataflow():", *indented([*statements, f"R.output({outputs})"])]
            )
        return lines

    def _binding(self, binding: Binding) -> list[str]:
        var, value = binding.var, binding.value
        if (
            not var.name
            and var.type is UNIT
            and var not in self._used
            and isinstance(value, expr.CallHost | expr.CallKernel)
        ):
            return [self._expr(value)]
        name = self._name(var, "lv" if binding.flow is Flow.LOCAL else "gv")
        if isinstance(value, Function):
            head, body = self._function(name, value)
            return head + indented(body)
        if isinstance(value, expr.If):
            return self._if(name, value)
        if isinstance(value, expr.Match):
            cases = [line for clause in value.clauses for line in self._case(name, clause)]
            return [f"match {self._expr(value.value)}:", *indented(cases)]
        text = self._expr(value)
        says_its_type = getattr(value, "type", None) is var.type and not isinstance(
            value, (*expr.ATOMS, *expr.LITERALS)
        )
        return [f"{name} = {text}" if says_its_type else f"{name}: {self._type(var.type)} = {text}"]

    def _if(self, name: str, value: expr.If) -> list[str]:
        """Python allows only 100 levels of indentation, so a chain of conditions must use `elif`."""
        lines = [f"if {self._expr(value.condition)}:", *indented(self._branch(name, value.then))]
        while chained := chained_if(value.otherwise):
            condition, value = chained
            lines += [f"elif {self._expr(condition)}:", *indented(self._branch(name, value.then))]
        return [*lines, "else:", *indented(self._branch(name, value.otherwise))]

    def _case(self, name: str, clause: Any) -> list[str]:
        pattern, text = clause.pattern, "_"
        if isinstance(pattern, expr.ConstructorPattern):
            fields = [self._name(each.var) if isinstance(each, expr.VarPattern) else "_" for each in pattern.fields]
            text = f"{script_constructor(pattern.constructor.name)}({', '.join(fields)})"
        return [f"case {text}:", *indented(self._branch(name, clause.body))]

    def _branch(self, name: str, block: Block) -> list[str]:
        if (last := tail_binding(block)) and last.flow is Flow.ORDINARY:
            self._names[last.var] = name
            return self._bindings(block.bindings)
        return [*self._bindings(block.bindings), f"{name} = {self._expr(block.result)}"]

    # Expressions

    def _expr(self, value: Any) -> str:
        match value:
            case Var():
                return self._name(value)
            case expr.Global(name):
                return self._global(name)
            case expr.Constant(array):
                return self._owner.constant(array)
            case expr.ShapeExpr(type):
                return f"R.shape({self._argument(list(type.sizes))})"
            case expr.PrimValue(type, real):
                return f"R.prim_value({self._primitive(type.dtype, real if type.dtype in FLOATS else type.value)})"
            case expr.Text(text):
                return "R.null_value()" if text is None else f"R.str({literal_text(text)})"
            case expr.Tuple(fields):
                return self._tuple(fields) if fields else "R.tuple()"
            case expr.Projection(whole, index):
                return (
                    f"{self._expr(whole)}[{index}]"
                    if isinstance(whole, Var)
                    else f"R.TupleGetItem({self._strict(whole)}, {index})"
                )
            case expr.Apply():
                name, args, named = written_call(value)
                return self._call(f"R.{name}", args, named)
            case expr.Call(callee, args):
                return f"{self._expr(callee)}({', '.join([self._strict(arg) for arg in args])})"
            case expr.Construct(constructor, args):
                return self._call(script_constructor(constructor.name), args)
            case expr.MatchCast(operand, type):
                return f"R.match_cast({self._strict(operand)}, {self._type(type)})"
            case expr.RefNew() | expr.RefRead() | expr.RefWrite():
                return self._host_call(_as_list_call(value))
            case expr.MakeClosure(function, captured):
                return f"R.make_closure({self._expr(function)}, {self._tuple(captured)})"
            case expr.InvokeClosure(closure, args, type, is_pure):
                word = "R.invoke_pure_closure" if is_pure else "R.invoke_closure"
                return f"{word}({self._expr(closure)}, {self._tuple(args)}, ty_args={self._returned(type)})"
            case expr.CallKernel():
                return self._kernel_call(value)
        return self._host_call(value)

    def _primitive(self, dtype: str, value: Any) -> str:
        text = self._argument(bool(value) if dtype == "bool" and isinstance(value, int) else value)
        return text if dtype in (INDEX, "bool") else f"T.{dtype}({text})"

    def _argument(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join([self._argument(item) for item in value])}]"
        if isinstance(value, Type):
            return self._type(value)
        return (
            self._expr(value)
            if isinstance(value, Expr)
            else self._size(value)
            if isinstance(value, Symbolic)
            else literal_text(value)
        )

    def _tuple(self, fields: Iterable[Expr]) -> str:
        return tuple_text([self._strict(field) for field in fields])

    def _strict(self, value: Expr) -> str:
        """For where TVM does not take a tuple of Python's."""
        if not isinstance(value, expr.Tuple):
            return self._expr(value)
        return f"R.tuple({', '.join([self._strict(field) for field in value.fields])})"

    def _call(self, callee: str, args: Sequence[Any], named: Mapping[str, Any] | None = None) -> str:
        keywords = [f"{name}={self._argument(value)}" for name, value in (named or {}).items()]
        return f"{callee}({', '.join([*[self._argument(arg) for arg in args], *keywords])})"

    def _returned(self, type: Type) -> str:
        return "R.Any()" if type is ANY else self._type(type)

    def _host_call(self, call: expr.CallHost) -> str:
        if call.function in (expr.PRINT, expr.ASSERT):
            format, *values = call.args
            args = values if call.function == expr.PRINT else [values[0], *[values[1:]] * bool(values[1:])]
            return self._call("R.print" if call.function == expr.PRINT else "R.assert_op", args, {"format": format})
        text = self._call("R.call_pure_packed" if call.is_pure else "R.call_packed", [call.function, *call.args])
        return f"{text[:-1]}, ty_args={self._returned(call.type)})"

    def _kernel_call(self, call: expr.CallKernel) -> str:
        if not call.shapes and isinstance(call.args, expr.Tuple):
            return self._call(self._global(call.kernel), call.args.fields)
        if not call.shapes:  # lowered
            fields = range(len(self._owner.module.type_of(call.args).parts))
            return self._call(self._global(call.kernel), [expr.Projection(call.args, index) for index in fields])
        types = [
            f'R.Tensor({self._shape(shape)}, dtype="{dtype}")'
            for shape, dtype in zip(call.shapes, call.dtypes, strict=True)
        ]
        words = [self._expr(call.args), f"out_ty={types[0] if len(types) == 1 else '[' + ', '.join(types) + ']'}"]
        if call.kernel not in self._owner.module.kernels:
            return f"R.call_dps_packed({', '.join([literal_text(call.kernel), *words])})"
        if call.is_inplace:
            words.append(f"inplace_indices={list(call.inplace)}")
        if call.sizes:
            is_shape = len(call.sizes) == 1 and isinstance(self._owner.module.type_of(call.sizes[0]), expr.ShapeType)
            words.append(f"tir_vars={self._expr(call.sizes[0]) if is_shape else self._tuple(call.sizes)}")
        return f"R.call_tir{'_inplace' * call.is_inplace}({', '.join([self._global(call.kernel), *words])})"

    def _shape(self, shape: Expr) -> str:
        return (
            tuple_text([self._argument(size) for size in shape.type.sizes])
            if isinstance(shape, expr.ShapeExpr)
            else self._expr(shape)
        )
