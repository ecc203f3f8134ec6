"""Graphs of operators in Relax, with dataflow blocks, symbols, casts, functions, open types and the user's kernels."""

import textwrap
from dataclasses import replace

import batonvm
import numpy as np
import rounding
from batonvm.ir.expr import Apply, PrimValue, ShapeExpr, Tuple, Var
from batonvm.ir.types import TensorType, tensor_type
from batonvm.ops.application import map_tensors
from batonvm.ops.calls.relax_calls import bind_call, written_call
from graphs import Graph, UnfitError, Value
from prim_funcs import PrimFunc
from pyrsistent import pvector
from samples import random_array, random_dtype, random_size, weighted

_LARGEST_KERNEL_OPERAND = 100  # `debug` interprets kernels


class RelaxGraph(Graph):
    is_relax, suffix = True, ".py"

    def __init__(self, random):
        super().__init__(random)
        self._is_in_dataflow, self._is_pure = False, True
        self._likes_kernels = self.chance(0.35)
        self._declared = {}  # the symbols of each function

    def step(self):
        self._kernel_call() if self._likes_kernels and self.chance(0.6) else super().step()

    # Text

    def literal(self, array):
        is_writable = array.size and np.isfinite(array).all()
        return f"R.const({array.tolist()}, '{array.dtype}')" if is_writable else None

    def parameter(self, scope, type, array):
        name = self.name("p")
        return name, f"{name}: {self._annotation(scope, type, array, quote=repr)}"

    def _annotation(self, scope, type, array, quote=str):
        """An unknown size is left unknown, or is a symbol of the scope that has its value, or a new one."""
        if type.is_open:
            return "R.Tensor(" + (
                f"dtype='{type.dtype}')" if type.dtype else f"ndim={array.ndim})" if type.shape is not None else ")"
            )
        if type.shape and set(type.shape) == {None} and self.chance(0.2):
            return f"R.Tensor(ndim={array.ndim}, dtype='{type.dtype}')"
        sizes = [
            quote(self._symbol(scope, real)) if size is None else str(size)
            for size, real in zip(type.shape, array.shape, strict=True)
        ]
        return f"R.Tensor([{', '.join(sizes)}], '{type.dtype}')"

    def _symbol(self, scope, size):
        same = [name for name, value in scope.symbols.items() if value == size]
        if same and self.chance(0.7):
            return self.random.choice(same)
        scope.symbols[name := self._declare(scope)] = size
        return name

    def _declare(self, scope):
        name = self.name("n")
        while not scope.is_function:
            scope = scope.outer
        self._declared.setdefault(scope, []).append(name)
        return name

    def _size(self, size):
        """At times an expression over a symbol."""
        if not self.scope.symbols or not 0 <= size < 1000 or self.chance(0.4):
            return str(size)
        name, value = self.random.choice(list(self.scope.symbols.items()))
        forms = [f"{name} + {size - value}", f"{name} * 2 + {size - 2 * value}", f"{name} // 2 + {size - value // 2}"]
        return (
            name
            if value == size
            else self.random.choice([*forms, f"T.{'min' if value > size else 'max'}({name}, {size})"])
        )

    def projection(self, name, index):
        return f"{name}[{index}]"

    def type_of_result(self, operator, operands):
        if bind_call(*self._written(operator, operands))[0] != operator:  # it has an attribute that only Relay gives
            raise UnfitError
        type = super().type_of_result(operator, operands)
        return self._blurred(type) if any(isinstance(each, ShapeExpr) for each in operands) else type

    def _blurred(self, type):
        """What is certain of a type whose sizes are written by `_size`."""
        if not (self.scope.symbols and isinstance(type, TensorType) and type.shape):
            return type
        return tensor_type((None,) * len(type.shape), type.dtype)

    def disguised(self, operands):
        return [map_tensors(operand, self._with_new_symbols) for operand in operands]

    def _with_new_symbols(self, value):
        if not isinstance(value, Value) or value.type.is_open or None not in value.type.shape:
            return value
        sizes = [self._declare(self.scope) if size is None else str(size) for size in value.type.shape]
        annotation = f"R.Tensor([{', '.join(sizes)}], '{value.type.dtype}')"
        return replace(value, text=self._bound(f"R.match_cast({value.text}, {annotation})"))

    def _written(self, operator, operands):
        return written_call(Apply(operator, pvector(map(self._expression, operands))))

    def application(self, operator, operands):
        name, positional, named = self._written(operator, operands)
        arguments = [*map(self._argument, positional), *[f"{key}={self._argument(x)}" for key, x in named.items()]]
        return self._bound(f"R.{name}({', '.join(arguments)})")

    def _expression(self, operand):
        if isinstance(operand, tuple):
            return Tuple(pvector(map(self._expression, operand)))
        return Var(operand.text, operand.type) if isinstance(operand, Value) else operand

    def _argument(self, value):
        if isinstance(value, Tuple):
            return _tuple(map(self._argument, value.fields))
        if isinstance(value, ShapeExpr):
            # To R.reshape, a 0 that is written out means another thing than a size that turns out to be 0.
            return f"R.shape([{', '.join(self._size(size) if size else '0' for size in value.type.sizes)}])"
        if isinstance(value, PrimValue):
            return f"R.prim_value(T.{value.type.dtype}({value.as_constant().value.item()}))"
        return value.name if isinstance(value, Var) else repr(value)

    def reshaped(self, value, shape):
        text = self._bound(f"R.reshape({value.text}, R.shape([{', '.join(map(self._size, shape))}]))")
        shadows = tuple(shadow.reshape(shape) for shadow in value.shadows)
        moved = replace(value, array=value.array.reshape(shape).copy(), shadows=shadows)
        return self.renamed(moved, text, self._blurred(tensor_type(tuple(shape), value.type.dtype)))

    def _bound(self, text):
        self.scope.lines.append(f"{(name := self.name())} = {text}")
        return name

    def _function(self, name, scope, result, decorator="@R.function", extra=()):
        symbols = [f"{symbol} = T.int64()" for symbol in self._declared.get(scope, ())]
        params = ", ".join([*[text for text, _ in scope.params], *extra])
        return f"{decorator}\ndef {name}({params}):\n" + _indented([*symbols, *scope.lines, f"return {result}"])

    def program(self, results):
        decorator = "@R.function" if self._is_pure else "@R.function(pure=False)"
        main = self._function("main", self.main, _tuple(value.text for value in results), decorator)
        return _module([*self.definitions, main])

    # Detours

    def detour(self):
        weights = {self._cast: 4, self._opened: 2, self._hidden: 2, self._sizes: 2, self._call: 3, self._loop: 1}
        if not self._is_in_dataflow:
            weights |= {self._dataflow: 5, self._branch: 3, self._closure: 2}
        if self.scope is self.main:
            weights |= {self._assertion: 1, self._alias: 1}
        weighted(self.random, weights)()

    def _cast(self, value=None, text=None):
        value = value or self.pick()
        type, promised = TensorType(self.vague(value.array.shape), value.array.dtype.name), value.array
        annotation = self._annotation(self.scope, type, promised)
        self.renamed(value, self._bound(f"R.match_cast({text or value.text}, {annotation})"), type)

    def _opened(self, value=None, text=None):
        """Operators on the result are compiled when they are met."""
        value = value or self.pick()
        shape, dtype = (None,) * value.array.ndim, value.array.dtype.name
        type = tensor_type(*self.random.choice(((None, dtype), (None, dtype), (shape, None), (None, None))))
        annotation = self._annotation(self.scope, type, value.array)
        if self.scope is self.main and not text and not value.shadows and self.chance(0.5):
            argument = replace(value, array=value.array.copy())
            self.define(self._passed(self.main, argument, type, replace(value, array=value.array.copy())))
        else:
            hidden = self._bound(f"R.match_cast({text or value.text}, R.Any)")
            self.renamed(value, self._bound(f"R.match_cast({hidden}, {annotation})"), type)

    def _hidden(self):
        """Through a tuple of which nothing is known."""
        value, size = self.pick(), self._size(random_size(self.random))
        hidden = self._bound(f"R.match_cast((R.shape([{size}]), {value.text}, R.prim_value({size})), R.Any)")
        last = "R.Shape(ndim=1)" if self.may_fail and self.chance(0.3) else "R.Prim('int64')"
        fields = self._bound(f"R.match_cast({hidden}, R.Tuple(R.Shape(ndim=1), R.Any, {last}))")
        self._cast(value, f"{fields}[1]")

    def _sizes(self):
        """A shape or a primitive value, as a result or as the source of a symbol."""
        value = self.pick()
        shape = self._bound(f"R.shape_of({value.text})")
        if self.chance(0.6):
            sizes = [self._symbol(self.scope, size) for size in value.array.shape]
            if sizes and self.may_fail and self.chance(0.3):
                sizes[-1] = f"{sizes[-1]} * {sizes[0]}" if sizes[-1] in sizes[:-1] else sizes[-1]
                shape = self._bound(f"R.match_cast({shape}, R.Any)")  # or the misfit may be seen before the run
            shape = self._bound(f"R.match_cast({shape}, R.Shape([{', '.join(sizes)}]))")
        number = self._bound(f"R.prim_value({self._size(random_size(self.random))})")
        self.scope.unread += [Value(name, None) for name in (shape, number)]

    def _dataflow(self):
        self._is_in_dataflow = True
        with self.nested() as inner:
            self.grown()
            self.step()
            outputs = [self.renamed(value, self._bound(value.text), value.type) for value in self._leaving(inner)]
        self._is_in_dataflow = False
        names = ", ".join(value.text for value in outputs)
        self.scope.lines.append("with R.dataflow():\n" + _indented([*inner.lines, f"R.output({names})"]))
        for value in outputs:
            self.define(value)

    def _leaving(self, scope):
        return [value for value in scope.unread if value.array is not None] or scope.values[-1:]

    def _branch(self):
        is_taken = self.chance(0.5)
        condition, name = self._condition(is_taken), self.name()
        with self.nested() as inner:
            value = self.grown()
        other = (
            self.like(value) if self.chance(0.7) else self.random.choice((self.scope.values[0].text, "R.shape([1])"))
        )
        branches = [_indented([*inner.lines, f"{name} = {value.text}"]), _indented([f"{name} = {other}"])]
        self.scope.lines.append("if {}:\n{}\nelse:\n{}".format(condition, *branches[:: 1 if is_taken else -1]))
        self._cast(value, name)

    def _condition(self, holds):
        if self.scope.symbols and self.chance(0.5):
            name, value = self.random.choice(list(self.scope.symbols.items()))
            return f"R.prim_value({name} {'<=' if holds else '>'} {value})"
        return self.known(holds, self.random.choice(("bool", "bool", "int32")))

    def _call(self):
        was_in_dataflow, self._is_in_dataflow = self._is_in_dataflow, False
        with self.nested(is_function=True) as inner:
            value = self.grown()
        self._is_in_dataflow = was_in_dataflow
        name, arguments = self.name("f"), [each.text for _, each in inner.params]
        decorator = self.random.choice(("@R.function", "@R.function(private=True)"))
        self.definitions.append(self._function(name, inner, value.text, decorator))
        if self.chance(0.7):
            return self._cast(value, self._bound(f"Module.{name}({', '.join(arguments)})"))
        cut = self.random.randint(0, len(arguments))
        closure = self._bound(f"R.make_closure(Module.{name}, {_tuple(arguments[cut:])})")
        return self._cast(
            value, self._bound(f"R.invoke_pure_closure({closure}, {_tuple(arguments[:cut])}, ty_args=R.Any)")
        )

    def _closure(self):
        """A local function, which captures tensors and symbols."""
        with self.nested() as inner:
            value = self.grown()
        self.scope.lines.append(self._function(name := self.name("f"), inner, value.text))
        callee = f"({name},)[0]" if self.chance(0.3) else name
        self._cast(value, self._bound(f"{self._bound(callee)}()"))

    def _loop(self):
        """Tail calls that rotate their arguments until each is back in its place."""
        value, name, count = self.pick(), self.name("f"), self.random.randint(1, 7)
        rank, dtype = value.array.ndim, value.array.dtype.name
        type = self.random.choice(("R.Any", f"R.Tensor(dtype='{dtype}')", f"R.Tensor(ndim={rank}, dtype='{dtype}')"))
        names = [f"x{number}" for number in range(count)]
        self.definitions.append(
            f"@R.function\ndef {name}(left: R.Tensor((), 'int32'), {', '.join(f'{x}: {type}' for x in names)}) -> {type}:\n"
            f"    if left > R.const(0):\n"
            f"        out = Module.{name}(left - R.const(1), {', '.join([*names[1:], names[0]])})\n"
            f"    else:\n        out = x0\n    return out"
        )
        arguments = [self.known(count, "int32"), value.text, *[self.like(value)] * (count - 1)]
        self._cast(value, self._bound(f"Module.{name}({', '.join(arguments)})"))

    def _assertion(self):
        self._is_pure = False
        condition = self.known(not (self.may_fail and self.chance(0.5)), "bool")
        self.scope.lines.append(f"R.assert_op({condition}, {self.known(7, 'int8')}, format='it is {{}}')")

    def _alias(self):
        """The caller passes one array twice."""
        for declaration, argument in self.main.params:
            for value in self.main.values:
                if declaration.startswith(f"{value.text}:"):
                    self.define(self._passed(self.main, argument, inside=value))
                    return

    # Kernels

    def _kernel_call(self):
        operands = [self._kernel_operand() for _ in range(self.random.randint(1, 2))]
        is_inplace = self.chance(0.5)
        kernel = PrimFunc(self.random, self.name("k"), [x.array for x in operands], is_inplace, self.may_fail)
        outcome = _tried(kernel, [value.array for value in operands])
        if not (self.may_fail if outcome is None else all(map(rounding.is_coarse, outcome))):
            return
        self.definitions.append(kernel.text)
        name = self._bound(kernel.call([self.use(value).text for value in operands], self._size))
        if outcome is None:
            self.scope.unread.append(Value(name, None))
            return
        if is_inplace and operands[0].array.flags.writeable:
            operands[0].array[...] = outcome[0]
            outcome[0] = operands[0].array
        for index, array in enumerate(outcome):
            text = self.projection(name, index) if len(outcome) > 1 else name
            self.define(Value(text, self._blurred(TensorType(array.shape, array.dtype.name)), array))

    def _kernel_operand(self):
        fitting = [
            value
            for value in self.scope.values
            if not (value.shadows or value.type.is_open or value.array.ndim > 3)
            and np.prod(np.maximum(value.array.shape, 1)) <= _LARGEST_KERNEL_OPERAND
        ]
        if fitting and self.chance(0.85):
            return self.random.choice(fitting[-3:])
        shape = [random_size(self.random) for _ in range(self.random.randint(0, 2))]
        return self.fresh(random_array(self.random, shape, random_dtype(self.random)), self.chance(0.25))


def _tried(kernel, arrays):
    """The kernel's results by `debug`, or None if it fails."""
    names = [f"x{number}" for number in range(len(arrays))]
    params = ", ".join(f"{name}: R.Tensor({x.shape}, '{x.dtype}')" for name, x in zip(names, arrays, strict=True))
    text = _module([kernel.text, f"@R.function\ndef main({params}):\n    return {kernel.call(names, str)}"])
    copies = {id(array): array.copy() if array.flags.writeable else array for array in arrays}
    try:
        result = batonvm.create_executor(batonvm.parse(text), "debug")["main"](*[copies[id(x)] for x in arrays])
    except batonvm.ExecutionError:
        return None
    return [np.array(each) for each in (result if isinstance(result, tuple) else [result])]


def _module(definitions):
    return f"@I.ir_module\nclass Module:\n{_indented(definitions)}\n"


def _indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def _tuple(texts):
    return f"({''.join(f'{text}, ' for text in texts)})"
