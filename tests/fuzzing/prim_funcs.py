"""Random `T.prim_func`s, aimed at the proofs that drop checks and zeroing. Their floats are never rounded."""

from dataclasses import dataclass
from itertools import count

from batonvm.ir.dtypes import FLOATS
from samples import chance, random_dtype, random_size, weighted


@dataclass(frozen=True)
class Buffer:
    name: str
    shape: tuple
    sizes: tuple  # as the kernel writes them
    dtype: str


class PrimFunc:
    """Reads `arrays`. In place it overwrites the first, and may have a new result too."""

    def __init__(self, random, name, arrays, is_inplace, may_fail):
        self._random, self._name, self._is_inplace, self._may_fail = random, name, is_inplace, may_fail
        self._numbers, self._symbols, self._lines, self._depth = count(), {}, [], 1
        self._vagueness = random.choice((0, 0.6, 1))
        self._variables = []  # of the enclosing loops, each with its extent
        inputs = [self._input(array) for array in arrays]
        new = [self._buffer_like(inputs) for _ in range(random.choice((0, 0, 1) if is_inplace else (1, 1, 1, 2)))]
        scratch = [self._buffer_like(inputs) for _ in range(chance(random, 0.3))]
        self._results = inputs[:is_inplace] + new
        self._readable = inputs + (new + scratch) * chance(random, 0.3)
        for target in [*scratch, *self._results, *[random.choice(inputs + new)] * chance(random, 0.15)]:
            if target in inputs[is_inplace:] and is_inplace:
                continue
            weighted(random, {self._map: 5, self._reduction: 2, self._scatter: 2, self._countdown: 1})(target)
            self._readable.append(target)
        self.text = self._definition(inputs + new, scratch)

    def call(self, arguments, size_text):
        types = [f"R.Tensor([{', '.join(map(size_text, each.shape))}], '{each.dtype}')" for each in self._results]
        out = types[0] if len(types) == 1 else f"[{', '.join(types)}]"
        start = f"Module.{self._name}, ({', '.join(arguments)},)"
        if self._is_inplace:
            return f"R.call_tir_inplace({start}, {[0, -1][: len(types)]}, {out})"
        return f"R.call_tir({start}, {out})"

    def _definition(self, params, scratch):
        header = [f"{name} = T.int64()" for name in self._symbols]
        header += [f"{x.name} = T.match_buffer({x.name.lower()}, {_shape(x.sizes)}, '{x.dtype}')" for x in params]
        header += [f"{x.name} = T.alloc_buffer({_shape(x.sizes)}, '{x.dtype}')" for x in scratch]
        signature = ", ".join(f"{x.name.lower()}: T.handle" for x in params)
        return "\n".join(
            ["@T.prim_func", f"def {self._name}({signature}):", *[f"    {x}" for x in header], *self._lines]
        )

    def _fresh(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _input(self, array):
        return Buffer(self._fresh("B"), array.shape, tuple(map(self._size, array.shape)), array.dtype.name)

    def _size(self, size):
        if not chance(self._random, self._vagueness):
            return str(size)
        same = [name for name, value in self._symbols.items() if value == size]
        name = same[0] if same and chance(self._random, 0.7) else self._fresh("m")
        self._symbols[name] = size
        return name

    def _buffer_like(self, inputs):
        random, model = self._random, self._random.choice(inputs)
        axes = list(zip(model.shape, model.sizes, strict=True))
        if chance(random, 0.4):
            axes = random.sample(axes, random.randint(0, len(axes)))
        if len(axes) < 2 and chance(random, 0.3):
            axes.append((size := random_size(random), str(size)))
        dtype = model.dtype if chance(random, 0.7) else random_dtype(random)
        return Buffer(self._fresh("B"), tuple(size for size, _ in axes), tuple(text for _, text in axes), dtype)

    # Statements

    def _write(self, line):
        self._lines.append("    " * self._depth + line)

    def _open(self, line):
        self._write(line)
        self._depth += 1

    def _loop(self, extent):
        name, kind = self._fresh("i"), self._random.choice(("range", "range", "T.serial", "T.parallel", "T.unroll"))
        bounds = weighted(self._random, {extent: 12, f"1, {extent}": 1, f"{extent} - 1": 1, f"{extent} // 2": 1})
        self._open(f"for {name} in {kind}({bounds}):")
        self._variables.append((name, extent))
        return name

    def _close(self):
        self._depth, self._variables = 1, []

    def _map(self, target):
        at = [self._loop(size) for size in target.sizes]
        if chance(self._random, 0.25):
            self._open(f"if {self._condition()}:")
            self._store(target, at)
            self._depth -= 1
            if chance(self._random, 0.5):
                return self._close()
            self._open("else:")
        if self._may_fail and chance(self._random, 0.15):
            self._write(f"assert {self._condition()}, 'it does not hold'")
        self._store(target, at)
        return self._close()

    def _reduction(self, target):
        at, name = [self._loop(size) for size in target.sizes], self._fresh("r")
        extent = self._random.choice([size for each in self._readable for size in each.sizes] or ["3"])
        variable = self._loop(extent)
        self._open(f"with T.block('{name}'):")
        self._write(f"{name} = T.axis.reduce({extent}, {variable})")
        self._variables[-1] = name, extent
        if chance(self._random, 0.7):
            self._open("with T.init():")
            self._write(f"{_element(target, at)} = {self._constant(target.dtype)}")
            self._depth -= 1
        self._store(target, at, accumulates=True)
        self._close()

    def _scatter(self, target):
        for size in self._random.choice(self._readable).sizes:
            self._loop(size)
        self._guard_against_empty(target)
        self._store(target, [self._index(size) for size in target.sizes], accumulates=chance(self._random, 0.5))
        self._close()

    def _countdown(self, target):
        at, counter = [self._loop(size) for size in target.sizes[1:]], self._fresh("C")
        self._lines.insert(0, f"    {counter} = T.alloc_buffer((), 'int64')")
        self._write(f"{counter}[()] = {target.sizes[0] if target.sizes else 2}")
        self._open(f"while {counter}[()] > 0:")
        self._write(f"{counter}[()] = {counter}[()] - 1")
        self._store(target, [f"{counter}[()]", *at][: len(target.sizes)])
        self._close()

    def _guard_against_empty(self, buffer):
        if 0 in buffer.shape and not self._may_fail:
            self._open(f"if {buffer.sizes[buffer.shape.index(0)]} > 0:")

    def _store(self, target, at, accumulates=False):
        value, place = self._value(target.dtype, 2), _element(target, at)
        if chance(self._random, 0.15):
            self._write(f"{(local := self._fresh('t'))} = {value}")
            value = local
        if accumulates:
            value = (
                f"{place} or {value}"
                if target.dtype == "bool"
                else self._random.choice(("{} + {}", "T.max({}, {})")).format(place, value)
            )
        self._write(f"{place} = {value}")

    # Expressions

    def _index(self, size):
        """Mostly within `size`."""
        random = self._random
        own = [name for name, extent in self._variables if extent == size]
        anything = random.choice([name for name, _ in self._variables] or ["1"])
        if self._may_fail and chance(random, 0.15):
            return random.choice((anything, f"{anything} + 1", f"{anything} - 1", f"{anything} * 2"))
        if own and chance(random, 0.85):
            forms = {"{i}": 8, "{n} - 1 - {i}": 2, "{i} // 2": 1, "T.min({i} + 1, {n} - 1)": 1, "T.max({i} - 1, 0)": 1}
            return weighted(random, forms).format(i=random.choice(own), n=size)
        if chance(random, 0.2):
            anything = f"T.Cast('int64', {self._load()[0]})"
        return random.choice(("0", f"{size} - 1", *[f"({anything} + {random.randint(-2, 3)}) % T.max({size}, 1)"] * 3))

    def _load(self):
        buffer = self._random.choice(self._readable)
        text = _element(buffer, [self._index(size) for size in buffer.sizes])
        own = [name for name, extent in self._variables if buffer.sizes[:1] == (extent,)]
        if own and chance(self._random, 0.15):
            shifted = _element(buffer, [f"{own[0]} + 1", *[self._index(size) for size in buffer.sizes[1:]]])
            text = f"T.if_then_else({own[0]} + 1 < {buffer.sizes[0]}, {shifted}, {text})"
        if 0 in buffer.shape and not self._may_fail:
            text = f"T.if_then_else({buffer.sizes[buffer.shape.index(0)]} > 0, {text}, {self._constant(buffer.dtype)})"
        return text, buffer.dtype

    def _constant(self, dtype):
        number = self._random.randint(0, 1) if dtype == "bool" else self._random.randint(1, 3)
        return f"T.{dtype}({bool(number) if dtype == 'bool' else number})"

    def _leaf(self, dtype):
        if chance(self._random, 0.2):
            return self._constant(dtype)
        if self._variables and chance(self._random, 0.15):
            return f"T.Cast('{dtype}', {self._random.choice(self._variables)[0]})"
        text, own = self._load()
        return text if own == dtype else f"T.Cast('{dtype}', {text})"

    def _condition(self):
        random, comparison = self._random, self._random.choice(("<", "<=", "==", "!=", ">"))
        if self._variables and chance(random, 0.5):
            name, extent = random.choice(self._variables)
            return f"{random.choice((name, f'{name} % 2'))} {comparison} {random.choice(('1', f'{extent} - 1'))}"
        text, dtype = self._load()
        simple = text if dtype == "bool" else f"{text} {comparison} {self._leaf(dtype)}"
        return f"({simple} {random.choice(('and', 'or'))} {self._condition()})" if chance(random, 0.2) else simple

    def _value(self, dtype, depth):
        if not depth or chance(self._random, 0.25):
            return self._leaf(dtype)
        if dtype == "bool":
            return f"({self._condition()})"
        forms = [
            "({a} + {b})",
            "({a} - {b})",
            "({a} * {k})",
            "T.min({a}, {b})",
            "T.max({a}, {b})",
            "T.Select({c}, {a}, {b})",
        ]
        if dtype in FLOATS:
            forms += ["T.floor({a})", "T.abs({a})"]
        else:
            forms += [
                "({a} * {b})",
                "({a} // {k})",
                "T.truncmod({a}, {k})",
                "({a} ^ {b})",
                "({a} << {b})",
                "({a} >> {b})",
            ]
            forms += ["({a} // {b})", "({a} % {b})"] * self._may_fail
        a, b = self._value(dtype, depth - 1), self._value(dtype, depth - 1)
        return self._random.choice(forms).format(a=a, b=b, c=self._condition(), k=self._constant(dtype))


def _shape(sizes):
    return f"({''.join(f'{size}, ' for size in sizes)})"


def _element(buffer, at):
    return f"{buffer.name}[{', '.join(at) or '()'}]"
