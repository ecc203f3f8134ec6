"""Graphs of operators in Relay, whose tensors also travel through functions, branches, data values and references."""

import json
from dataclasses import replace

from batonvm.frontend.relay.literals import number_text
from batonvm.frontend.relay.node_graph import constants_section
from batonvm.ir.types import TensorType
from graphs import Graph

# Each gives `x` back. `y` is another tensor of its type `T`, `yes` is true, and `two` is 2.
_ROUND_TRIPS = (
    "@id({x})",
    "({y}, ({x},)).1.0",
    "@nth(Cons({y}, Cons({y}, Cons({x}, Nil))), {two})",
    "@hd(@rev(Cons({y}, Cons({x}, Nil))))",
    "match (if ({yes}) {{ Some({x}) }} else {{ None }}) {{ Some(%held) => %held, None => {y} }}",
    "(let %cell: ref({T}) = ref({y}); ref_write(%cell, {x}); ref_read(%cell))",
    "@iterate(fn (%pair: ({T}, {T})) {{ (%pair.1, %pair.0) }}, {two})(({x}, {y})).0",
    "@foldl(fn (%last: {T}, %next: {T}) {{ %next }}, {y}, Cons({x}, Nil))",
)
# Each runs `body` once.
_BLOCKS = (
    "if ({yes}) {{\n{body}\n}} else {{ {y} }}",
    "if (logical_not({yes})) {{ {y} }} else {{\n{body}\n}}",
    "(fn () {{\n{body}\n}})()",
    "@hd(@map(fn (%unused: int32) {{\n{body}\n}}, Cons({two}, Nil)))",
    "match? (Some({two})) {{ Some(_) =>\n({body})\n}}",
)


class RelayGraph(Graph):
    def __init__(self, random):
        super().__init__(random)
        self._constants = []

    def literal(self, array):
        if not array.ndim and (text := number_text(array)):
            return f"({text})"
        self._constants.append(array)
        return f"meta[relay.Constant][{len(self._constants) - 1}]"

    def parameter(self, scope, type, array):
        name = self.name("%p")
        return name, f"{name}: {type}"

    def projection(self, name, index):
        return f"{name}.{index}"

    def application(self, operator, operands):
        attributes = [f"{name}={_attribute(value)}" for name, value in operator.attributes.items()]
        return self._bound(f"{operator.relay_name}({', '.join([*map(_operand, operands), *attributes])})")

    def reshaped(self, value, shape):
        text = self._bound(f"reshape({value.text}, newshape={shape})")
        shadows = tuple(shadow.reshape(shape) for shadow in value.shadows)
        moved = replace(value, array=value.array.reshape(shape), shadows=shadows)
        return self.renamed(moved, text, TensorType(tuple(shape), value.array.dtype.name))

    def _bound(self, text):
        """A `let`, or a shared node, which runs where it is first needed."""
        is_node = self.chance(0.5)
        name = self.name("%" if is_node else "%v")
        self.scope.lines.append(f"{'' if is_node else 'let '}{name} = {text};")
        return name

    def detour(self):
        self.random.choice((self._round_trip, self._block, self._call))()

    def _round_trip(self):
        value = self.pick()
        self._through(self.random.choice(_ROUND_TRIPS), value, x=value.text)

    def _block(self):
        with self.nested() as inner:
            value = self.grown()
        self._through(self.random.choice(_BLOCKS), value, body="\n".join([*inner.lines, value.text]))

    def _call(self):
        with self.nested(is_function=True) as inner:
            value = self.grown()
        params, body = ", ".join(text for text, _ in inner.params), "\n".join([*inner.lines, value.text])
        if self.chance(0.6):
            self.definitions.append(f"def {(callee := self.name('@f'))}({params}) {{\n{body}\n}}")
        else:
            callee = self._bound(f"fn ({params}) {{\n{body}\n}}")
        self._through("{call}", value, call=f"{callee}({', '.join(each.text for _, each in inner.params)})")

    def _through(self, form, value, **parts):
        name, type = self.name("%v"), TensorType(self.vague(value.array.shape), value.array.dtype.name)
        makers = {
            "y": lambda: self.like(value),
            "yes": lambda: self.known(1, "bool"),
            "two": lambda: self.known(2, "int32"),
        }
        parts |= {key: make() for key, make in makers.items() if f"{{{key}}}" in form}
        self.scope.lines.append(f"let {name}: {type} = {form.format(T=type, **parts)};")
        self.renamed(value, name, type)

    def program(self, results):
        params = ", ".join(text for text, _ in self.main.params)
        lines = [*self.definitions, f"def @main({params}) {{", *self.main.lines, _operand(tuple(results)), "}"]
        metadata = ["#[metadata]", constants_section(self._constants)] if self._constants else []
        return "\n".join([*lines, *metadata, ""])


def _operand(operand):
    return f"({''.join(f'{each.text}, ' for each in operand)})" if isinstance(operand, tuple) else operand.text


def _attribute(value):
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    return json.dumps(value) if isinstance(value, str) else f"{value}f" if isinstance(value, float) else str(value)
