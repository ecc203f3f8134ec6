"""Random Relay types and data types, and values of them."""

from functools import cache
from pathlib import Path

import batonvm
from batonvm.api import unwrap
from batonvm.frontend.relay.literals import number_text
from batonvm.ir.dtypes import DTYPES
from batonvm.ir.types import BOOL, DataType, FuncType, RefType, TensorType, TupleType, TypeVar, substitute
from samples import chance, random_array, weighted

INT = TensorType((), "int32")
_LENGTH = 3  # of every vector, so that any two fit


@cache
def _prelude():
    return unwrap(batonvm.parse((Path(batonvm.__file__).parent / "adt" / "prelude.rly").read_text()))


def prelude_functions():
    return {name: function.type for name, function in _prelude().sorted_functions()}


def matched(pattern, type, variables, found=None):
    """Values for `variables` that turn `pattern` into `type`, or None."""
    found = {} if found is None else found
    if pattern in variables:
        return found if found.setdefault(pattern, type) is type else None
    if not pattern.parts or len(pattern.parts) != len(type.parts):
        return found if pattern is type else None
    fits = pattern.with_parts(type.parts) is type and all(
        matched(ours, theirs, variables, found) is not None
        for ours, theirs in zip(pattern.parts, type.parts, strict=True)
    )
    return found if fits else None


class Types:
    """A program keeps to a few tensor types and data types, so that its values meet."""

    def __init__(self, random):
        self._random = random
        self._scalars = [INT, TensorType((), random.choice([each for each in DTYPES if each != "bool"]))]
        self._vectors = [TensorType((random.choice((_LENGTH, _LENGTH, None)),), self.scalar().dtype)] * chance(
            random, 0.4
        )
        # The parameters and the constructors of each. The first constructor needs no value of the type itself.
        self._data = {
            each.name: (
                each.params,
                sorted([(c.name, tuple(c.fields)) for c in each.constructors], key=lambda c: len(c[1])),
            )
            for each in _prelude().sorted_types()
        }
        self._favourites, self._own = ["List", random.choice(list(self._data))], []
        for name in ("Shape", "Term")[: random.randint(0, 2)]:
            self._declare(name)

    def _declare(self, name):
        random, params = self._random, (TypeVar("A"),) * chance(self._random, 0.3)
        itself, is_enum = DataType(name, params), chance(random, 0.15)
        constructors = [
            (f"{name}0", tuple(self.plain(params, 0) for _ in range(random.choice((0, 0, 1)) * (not is_enum))))
        ]
        for number in range(1, random.randint(2, 4)):
            kinds = {itself: 8, RefType(itself): 0.7, DataType("List", (itself,)): 0.5, TupleType((itself, INT)): 0.5}
            fields = [
                weighted(random, kinds) if chance(random, 0.45) else self.plain(params, 1)
                for _ in range(random.randint(0, 3) * (not is_enum))
            ]
            constructors.append((f"{name}{number}", tuple(fields)))
        self._data[name] = params, constructors
        self._own.append(name)
        self._favourites += [name] * 2

    def definitions(self):
        for name in self._own:
            params, constructors = self._data[name]
            listed = ", ".join(f"{each}({', '.join(map(str, fields))})" for each, fields in constructors)
            yield f"type {DataType(name, params)} {{ {listed} }}"

    def constructors(self, type):
        params, constructors = self._data[type.name]
        instance = dict(zip(params, type.args, strict=True))
        return [(name, tuple(substitute(field, instance) for field in fields)) for name, fields in constructors]

    def scalar(self):
        return self._random.choice(self._scalars)

    def tensor(self):
        return self._random.choice([*self._scalars, *self._scalars, BOOL, *self._vectors * 2])

    def data(self, variables=(), depth=1, part=None):
        name = self._random.choice(self._favourites)
        return DataType(name, tuple((part or self.any)(variables, depth - 1) for _ in self._data[name][0]))

    def plain(self, variables=(), depth=2):
        """One that holds no function and no reference, so that Python can make and compare its values."""
        while not self.is_plain(type := self._structure(variables, depth, self.plain)):
            pass
        return type

    def any(self, variables=(), depth=2):
        if depth > 0 and chance(self._random, 0.15):
            params = tuple(self.any(variables, depth - 1) for _ in range(self._random.choice((0, 1, 1, 1, 2, 6))))
            return FuncType(params, self.any(variables, depth - 1))
        if depth > 0 and chance(self._random, 0.08):
            return RefType(self.plain((), depth - 1))
        return self._structure(variables, depth, self.any)

    def _structure(self, variables, depth, part):
        if variables and chance(self._random, 0.4):
            return self._random.choice(variables)
        if depth <= 0 or chance(self._random, 0.35):
            return self.tensor()
        if chance(self._random, 0.25):
            return TupleType(tuple(part(variables, depth - 1) for _ in range(self._random.choice((0, 1, 2, 2, 2, 3)))))
        return self.data(variables, depth, part)

    def is_plain(self, type):
        if isinstance(type, DataType) and any(
            isinstance(field, RefType) for _, fields in self._data[type.name][1] for field in fields
        ):
            return False
        return not isinstance(type, FuncType | RefType) and all(map(self.is_plain, type.parts))

    def literal(self, type):
        number = f"({number_text(random_array(self._random, (), type.dtype))})"
        if type.shape:
            return f'full({number}, shape=[{_LENGTH}], dtype="{type.dtype}")'
        return number

    def host_value(self, type, depth=4):
        if isinstance(type, TensorType):
            return random_array(self._random, (_LENGTH,) * len(type.shape), type.dtype, chance(self._random, 0.6))
        if isinstance(type, TupleType):
            return tuple(self.host_value(field, depth) for field in type.fields)
        constructors = self.constructors(type)
        name, fields = constructors[0] if depth <= 0 else self._random.choice(constructors + constructors[1:] * 2)
        return batonvm.ADT(name, tuple(self.host_value(field, depth - 1) for field in fields))
