"""Relay programs that update and append to tensors, of which some are still held elsewhere and some are not.

`@main` takes a state and gives the next, so that calls can follow one another.
"""

import numpy as np
from batonvm import ADT
from samples import Program, chance, random_array, recent

# A form makes a tensor from `{a}` and `{b}`, and from the number `%k`.
_UPDATES = (
    'scatter_nd({a}, reshape(floor_mod(%k, 1), newshape=[1, 1]) * ones(shape=[2, 1], dtype="int32"), expand_dims(sum({b}, axis=[0, 1]), axis=0), mode="{mode}")',
    'scatter({a}, zeros(shape=[1, 1, 1], dtype="int32"), reshape(max({b}), newshape=[1, 1, 1]), axis={any_axis})',
    'scatter_add({a}, zeros(shape=[1, 1, 2], dtype="int32"), full(cast(%k, dtype="{dtype}"), shape=[1, 1, 2], dtype="{dtype}"), axis={any_axis})',
    'strided_set({a}, sum({b}, axis=[{axis}], keepdims=True), zeros(shape=[3], dtype="int32"), {one_step}, ones(shape=[3], dtype="int32"))',
)
_APPENDS = (
    "concatenate(({a}, max({b}, axis=[{axis}], keepdims=True)), axis={axis})",
    "concatenate(({a}, min({b}, axis=[{axis}], keepdims=True), sum({a}, axis=[{axis}], keepdims=True)), axis={axis})",
)
_OTHERS = (
    '{a} + cast(%k, dtype="{dtype}")',
    "negative({a}) - min({b})",
    "{a} * {a}",
    "reverse({a}, axis={any_axis})",
    "reshape(reshape({a}, newshape=[-1]), newshape={open_shape})",
    "copy({a})",
    "if (floor_mod(%k, 2) == 0) {{ {a} }} else {{ {b} }}",
    "({a}, {b}).0",
    "@hd(Cons({a}, Cons({b}, Nil)))",
    "match (Some({a})) {{ Some(%inner) => %inner, None => {b} }}",
)


class Updates:
    def __init__(self, random):
        self._random, self._helpers, self._count = random, [], 0
        self._axis, self._dtype = random.randrange(3), random.choice(["int32", "int64", "int16"])
        self._sizes = [random.choice([1, 2, 3]), random.choice([1, 2, 3]), random.choice([2, 3, 90])]
        self._type = f"Tensor[({', '.join(self._shape('?'))}), {self._dtype}]"

    def _shape(self, length):
        return [str(length if axis == self._axis else size) for axis, size in enumerate(self._sizes)]

    def generate(self):
        random, type = self._random, self._type
        lines, tensors = self._bindings(["%state.0", "%state.1", "@hd(%state.2)"], random.randint(2, 9), depth=2)
        rest = random.choice(["%state.2", "@tl(%state.2)", "Nil"])
        picks = [recent(random, tensors) for _ in range(4)]
        state = f"({picks[0]}, {picks[1]}, Cons({picks[2]}, {rest}))"
        main = f"def @main(%state: ({type}, {type}, List[{type}]), %k: int32) {{"
        text = "\n".join([*self._helpers, main, *lines, f"  ({state}, sum({picks[3]}), 6 / %k)", "}", ""])
        calls = [(self._state(), np.array(k, "int32")) for k in (1, 2, random.choice([0, 3]))]
        return Program(text, ".rly", calls, may_fail=True, gives_a_state=True)

    def _state(self):
        shapes = [tuple(map(int, self._shape(self._random.randint(2, 4)))) for _ in range(3)]
        first, second, third = [random_array(self._random, shape, self._dtype) for shape in shapes]
        return first, first if chance(self._random, 0.3) else second, ADT("Cons", (third, ADT("Nil")))

    def _bindings(self, tensors, count, depth):
        lines, tensors = [], list(tensors)
        for _ in range(count):
            self._count += 1
            name, operands = f"%t{self._count}", (recent(self._random, tensors), self._random.choice(tensors))
            writers = [self._operator] * 4 + [self._loop, self._closure, self._reference] * bool(depth)
            lines.append(f"  let {name}: {self._type} = {self._random.choice(writers)(*operands, depth - 1)};")
            tensors.append(name)
        return lines, tensors

    def _block(self, tensors, depth):
        lines, tensors = self._bindings(tensors, self._random.randint(1, 3), depth)
        return "\n".join(lines), tensors

    def _operator(self, a, b, depth):
        random = self._random
        forms = random.choice([_UPDATES[self._axis == 2 :], _APPENDS, _OTHERS])
        steps = ", ".join(f"reshape({size}, newshape=[1])" for size in self._shape(1))
        return random.choice(forms).format(
            a=a,
            b=b,
            axis=self._axis,
            any_axis=random.randrange(3),
            dtype=self._dtype,
            mode=random.choice(["update", "add"]),
            one_step=f"concatenate(({steps}))",
            open_shape=f"[{', '.join(self._shape(-1))}]",
        )

    def _loop(self, a, b, depth):
        body, tensors = self._block(["%other", "%carried"], depth)
        name, type = f"@loop{len(self._helpers)}", self._type
        again = f"{name}({tensors[-1]}, {self._random.choice(tensors)}, %k - 1)"
        self._helpers.append(
            f"def {name}(%carried: {type}, %other: {type}, %k: int32) -> {type} {{\n"
            f"  if (%k <= 0) {{ %carried }} else {{\n{body}\n  {again}\n  }}\n}}"
        )
        return f"{name}({a}, {b}, {self._random.randint(0, 5)})"

    def _closure(self, a, b, depth):
        self._count += 1
        function, given = f"%f{self._count}", f"%given{self._count}"
        body, tensors = self._block([b, given], depth)
        calls = f"{function}({function}({a}))" if chance(self._random, 0.5) else f"{function}({a})"
        return f"(let {function} = fn ({given}: {self._type}) -> {self._type} {{\n{body}\n  {tensors[-1]} }}; {calls})"

    def _reference(self, a, b, depth):
        self._count += 1
        cell, old = f"%cell{self._count}", f"%old{self._count}"
        write = f"ref_write({cell}, {self._operator(old, b, depth)})"
        result = self._random.choice([f"ref_read({cell})"] * 3 + [old])
        return f"(let {cell}: ref({self._type}) = ref({a}); let {old} = ref_read({cell}); {write}; {result})"
