"""Draw a module as a Graphviz graph: a cluster for each scope, a node for each binding, an edge for each use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count, groupby

from ..base.names import NameSupply
from ..frontend.notation import notation_of
from ..frontend.relay.literals import number_text
from ..ir import expr
from ..ir.expr import Binding, Block, Expr, Flow, Function, Pattern, Var
from ..ir.graphs import bound_variables
from ..ir.limits import deep_recursion
from ..ir.module import Module
from ..ir.script_text import tuple_text
from ..ir.traversal import children, walk
from ..ir.types import Type, type_text
from ..ir.user_kernel import UserKernel

_MAX_LINE = 100  # characters of a label
_MAX_INDENT = 20  # levels
_WORDS = {
    expr.RefNew: "ref",
    expr.RefRead: "ref_read",
    expr.RefWrite: "ref_write",
    expr.MatchCast: "match_cast",
    expr.MakeClosure: "make_closure",
    expr.InvokeClosure: "invoke_closure",
}


def module_graph(module: Module) -> str:
    """The text for `dot`, of a module in normal form."""
    with deep_recursion():
        return _Drawing(module).text()


def _label(lines: Iterable[str]) -> str:
    return 'label="' + "\\n".join(map(_escaped, lines)) + '"'


def _escaped(line: str) -> str:
    """Graphviz reads its own escapes and HTML's entities in a label. Unprintable characters show as in Python."""
    short = line if len(line) <= _MAX_LINE else line[: _MAX_LINE - 3] + "..."
    visible = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in short)
    return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


class _Graph:
    """Nodes and clusters are numbered, so a user's words occur only in labels."""

    def __init__(self) -> None:
        self._lines = ["digraph module {", "  newrank=true; labeljust=l;", "  node [shape=box];"]
        self._edges: list[str] = []  # written last: an edge inside a cluster would pull both its ends into that
        self._numbers = count()
        self._depth = 1

    def text(self) -> str:
        return "\n".join([*self._lines, *dict.fromkeys(self._edges), "}", ""])

    def new_node(self) -> str:
        return f"n{next(self._numbers)}"

    def describe(self, node: str, lines: Iterable[str], shape: str = "") -> None:
        self._write(f"{node} [{_label(lines)}{f', shape={shape}' if shape else ''}];")

    def edge(self, tail: str, head: str, is_data: bool = True) -> None:
        self._edges.append(f"  {tail} -> {head}{'' if is_data else ' [style=dashed]'};")

    @contextmanager
    def cluster(self, title: str, style: str = "solid") -> Iterator[None]:
        self._write(f"subgraph cluster{next(self._numbers)} {{")
        self._depth += 1
        self._write(f"{_label([title])}; style={style};")
        yield
        self._depth -= 1
        self._write("}")

    def _write(self, line: str) -> None:
        self._lines.append("  " * min(self._depth, _MAX_INDENT) + line)


class _Drawing:
    def __init__(self, module: Module) -> None:
        self._module, self._graph = module, _Graph()
        self._kernel_nodes = {name: self._graph.new_node() for name in sorted(module.kernels)}
        self._begin_function()

    def text(self) -> str:
        for name in self._kernel_nodes:
            self._kernel(name, self._module.kernels[name])
        for name, function in self._module.sorted_functions():
            self._begin_function()
            self._function(self._global_name(name), function)
        return self._graph.text()

    def _begin_function(self) -> None:
        self._supply = NameSupply()
        self._nodes: dict[Var, str] = {}
        self._names: dict[Var, str] = {}

    def _declare(self, var: Var) -> str:
        self._names[var] = notation_of(self._module).local_mark + self._supply.fresh(var.name or "t")
        self._nodes[var] = self._graph.new_node()
        return self._nodes[var]

    # Nodes and clusters

    def _kernel(self, name: str, kernel: UserKernel) -> None:
        params = zip(kernel.param_names, kernel.param_types, strict=True)
        lines = [f"prim_func {name}", *[f"{param}: {self._type(type)}" for param, type in params]]
        self._graph.describe(self._kernel_nodes[name], lines, "component")

    def _function(self, title: str, function: Function) -> str:
        with self._graph.cluster(title, "bold" if function.is_primitive else "solid"):
            for param in function.params:
                self._declare(param)
                self._input(param)
            return self._block(function.body, "return ", self._type(function.result_type))

    def _input(self, var: Var) -> None:
        self._graph.describe(self._nodes[var], [self._names[var], self._type(var.type)], "ellipse")

    def _block(self, block: Block, word: str = "", *notes: str) -> str:
        """Gives the node of its result."""
        for is_dataflow, bindings in groupby(block.bindings, lambda binding: binding.flow is not Flow.ORDINARY):
            with self._graph.cluster("dataflow", "dashed") if is_dataflow else nullcontext():
                for binding in bindings:
                    self._binding(binding)
        node = self._graph.new_node()
        self._graph.describe(node, [word + self._value(block.result), *notes], "plaintext")
        self._read(block.result, node)
        return node

    def _binding(self, binding: Binding) -> None:
        var, value, node = binding.var, binding.value, self._declare(binding.var)
        self._graph.describe(node, [f"{self._names[var]} = {self._value(value)}", self._type(var.type)])
        match value:
            case Function():
                title = f"{'primitive' if value.is_primitive else 'fn'} {self._names[var]}"
                self._graph.edge(self._function(title, value), node)
            case expr.If():
                self._read(value.condition, node)
                for title, branch in (("then", value.then), ("else", value.otherwise)):
                    with self._graph.cluster(title, "rounded"):
                        self._graph.edge(self._block(branch), node)
            case expr.Match():
                self._read(value.value, node)
                for clause in value.clauses:
                    self._graph.edge(self._clause(clause, value.value), node)
            case _:
                self._read(value, node)

    def _clause(self, clause: expr.Clause, matched: Expr) -> str:
        bound = {var: self._declare(var) for var in bound_variables(clause.pattern)}
        with self._graph.cluster(self._pattern(clause.pattern), "rounded"):
            for var, node in bound.items():
                self._input(var)
                self._read(matched, node)
            return self._block(clause.body)

    def _read(self, value: Expr, reader: str) -> None:
        for part in walk(value):
            if isinstance(part, Var):
                self._graph.edge(self._nodes[part], reader)
            elif isinstance(part, expr.CallKernel):
                self._graph.edge(self._kernel_nodes[part.kernel], reader, is_data=False)

    # Labels

    def _global_name(self, name: str) -> str:
        return notation_of(self._module).global_mark + name

    def _type(self, type: Type) -> str:
        return notation_of(self._module).type(type, budget=_MAX_LINE)

    def _pattern(self, pattern: Pattern) -> str:
        if isinstance(pattern, expr.VarPattern):
            return self._names[pattern.var]
        if not isinstance(pattern, expr.TuplePattern | expr.ConstructorPattern):
            return "_"
        fields = [self._pattern(field) for field in pattern.fields]
        return tuple_text(fields) if isinstance(pattern, expr.TuplePattern) else _built(pattern.constructor, fields)

    def _value(self, value: Expr) -> str:
        match value:
            case Var():
                return self._names[value]
            case expr.Global(name):
                return self._global_name(name)
            case expr.Constant(array):
                return (array.ndim == 0 and number_text(array)) or f"constant {type_text(value.type)}"
            case expr.ShapeExpr(type) | expr.PrimValue(type):
                return str(value.real) if isinstance(value, expr.PrimValue) and value.real else self._type(type)
            case expr.Text(text):
                return repr(text)
            case Function():
                return "fn"
            case expr.If(condition):
                return f"if {self._value(condition)}"
            case expr.Match(matched, _, complete):
                return f"match{'' if complete else '?'} {self._value(matched)}"
        return self._operation(value, [self._value(part) for part in children(value) if isinstance(part, Expr)])

    def _operation(self, value: Expr, operands: list[str]) -> str:
        match value:
            case expr.Apply(operator):
                name = notation_of(self._module).operator(operator)
                return _call(name, [*operands, *[f"{key}={each!r}" for key, each in operator.attributes.items()]])
            case expr.Call():
                return _call(operands[0], operands[1:])
            case expr.Tuple():
                return tuple_text(operands)
            case expr.Projection(_, index):
                return f"{operands[0]}.{index}"
            case expr.Construct(constructor):
                return _built(constructor, operands)
            case expr.CallKernel(kernel):
                return _call("call_tir", [kernel, operands[0]])
            case expr.CallHost(function):
                return _call("call_packed", [repr(function), *operands])
        return _call(_WORDS[type(value)], operands)


def _call(name: str, operands: list[str]) -> str:
    return f"{name}({', '.join(operands)})"


def _built(constructor: expr.Constructor, fields: list[str]) -> str:
    return _call(constructor.name, fields) if fields else constructor.name
