"""Writes Python functions as source. A hole such as `{int}` in a template takes any expression of that sort.

`{list_}` takes only a variable. Nothing here keeps a function from running for ever or an int from growing, since
`python_checks.py` leaves out the calls that do so.
"""

import re
from random import Random

from samples import Program, chance, weighted

FUNCTIONS = 10  # in one program, since much of the cost of compiling is the same for any size
_CALLS = 3

_PRELUDE = """\
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Leaf:
    value: int


@dataclass(frozen=True)
class Fork:
    left: "Leaf | Fork"
    right: "Leaf | Fork"


class Pair(NamedTuple):
    first: int
    second: float


@dataclass
class Box:
    count: int
    items: list

    def bump(self, by=1):
        self.count += by
        return self.count


def total(tree):
    match tree:
        case Leaf(value):
            return value
        case Fork(left, right):
            return total(left) + 2 * total(right)
"""
_PARAMETERS = {
    "n": "int",
    "m": "int",
    "x": "float",
    "s": "str",
    "xs": "list",
    "a": "array",
    "g": "grid",
    "t": "tree",
    "o": "option",
    "b": "box",
}


def _options(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ; ")]


_LITERALS = {
    "int": _options("0 ; 1 ; 2 ; 3 ; (-1) ; (-4) ; 7"),
    "index": _options("0 ; 0 ; 1 ; -1 ; -2"),
    "bound": _options("1 ; 2 ; -1 ; 9 ; None"),
    "float": _options("0.5 ; 2.0 ; (-1.25) ; 0.1 ; 0.0"),
    "bool": _options("True ; False"),
    "scalar": _options("np.int64(3) ; np.int32(-2) ; np.float32(1.5) ; np.float64(0.25)"),
    "str": _options("'a' ; '' ; 'b c' ; 'ab'"),
    "list": _options("[] ; [1, 2] ; [3, 0, 3]"),
    "rows": _options("[[1], [2, 3]] ; ([[0] * 2] * 2) ; [[], []]"),
    "tuple": _options("() ; (1, 2) ; (4, 0, 1)"),
    "pair": _options("(1, 0.5) ; Pair(2, 1.5)"),
    "option": _options("None ; 2"),
    "tree": _options("Leaf(1) ; Fork(Leaf(0), Leaf(2))"),
    "box": _options("Box(0, [1])"),
    "array": _options("np.arange(4) ; np.array([2, -1, 5])"),
    "grid": _options("np.ones((2,3))"),
    "dict": _options("{} ; {1: 2, 0: 5}"),
}
_EXPRESSIONS = {
    "int": _options("""
        ({int} + {int}) ; ({int} - {int}) ; ({int} * {int}) ; ({int} // ({int} or 2)) ; ({int} % ({int} or -3))
        ({int} // {int}) ; (-{int}) ; abs({int}) ; ({int} & {int}) ; ({int} ^ {int}) ; ({int} >> 1) ; ({int} ** 2)
        ({int} + {bool}) ; int({float}) ; round({float}) ; int({scalar}) ; math.floor({float}) ; len({sized})
        min({int}, {int}) ; max({list}, default={int}) ; sum({ints}) ; {list}[{index}] ; {pair}[0] ; {list_}.pop()
        total({tree}) ; {box}.count ; {box}.bump({int}) ; ({option} or {int}) ; {list}.count({int}) ; ({int} and {int})
        sum({int:1} for {1} in {ints} if {bool:1}) ; next(({1} for {1} in {ints} if {bool:1}), {int})
        (lambda {1}: {int:1})({int}) ; {dict}.get({int}, {int}) ; {str}.find({str}) ; {rows}[{index}][{index}]
        min([{int}, *{list}], key=lambda {1}: {int:1})
    """),
    "index": _options("{int} % 2 ; {int} % 3 - 1 ; -({int} % 2) ; {int}"),
    "bound": _options("{int} ; {option}"),
    "float": _options("""
        ({float} + {float}) ; ({float} - {int}) ; ({int} * {float}) ; ({float} / ({float} or 2.0)) ; ({int} / {int})
        ({float} // 0.75) ; ({float} % -1.5) ; (-{float}) ; abs({float}) ; float({scalar}) ; math.sqrt(abs({float}))
        max({float}, {float}) ; {pair}[1] ; float({int}) ; sum(({float:1} for {1} in {ints}), 0.0)
    """),
    "bool": _options("""
        ({int} < {int}) ; ({int} == {int}) ; ({int} >= {int}) ; ({float} > {int}) ; ({int} < {int} <= {int})
        (not {any}) ; ({bool} and {bool}) ; ({bool} or {bool}) ; ({option_} is None) ; ({int} in {ints}) ; bool({sized})
        ({str} < {str}) ; ({str} in {str}) ; ({list} == {list}) ; ({tuple} < {tuple}) ; ({tree} == {tree})
        ({pair} != {pair}) ; isinstance({tree}, Leaf) ; isinstance({any}, (int, str)) ; bool({scalar} > {int})
        any({bool:1} for {1} in {ints}) ; all({bool:1} for {1} in {ints}) ; ({int} not in {dict}) ; ({option} == {int})
    """),
    "scalar": _options("""
        {array}[{index}] ; {grid}[{index}, {index}] ; {grid}[{index}][{index}] ; ({scalar} + {int}) ; {array}.sum()
        ({float} * {scalar}) ; ({scalar} - {scalar}) ; abs({scalar}) ; np.float32({float}) ; np.int32({int})
        ({scalar} // 2) ; (-{scalar})
    """),
    "str": _options("""
        ({str} + {str}) ; str({int}) ; {str}[{bound}:{bound}] ; {str}[{index}] ; ({str} * ({int} % 3)) ; {str}.upper()
        f"{{int_}}:{{float_}:.2f}" ; '-'.join(str({1}) for {1} in {ints}) ; repr({any}) ; {str}[::-1]
    """),
    "list": _options("""
        [{int}, {int}] ; ({list} + {list}) ; {list}[{bound}:{bound}] ; {list}[::-1] ; ([{int}] * ({int} % 4))
        [{int:1} for {1} in {ints}] ; [{int:1} for {1} in {ints} if {bool:1}] ; sorted({ints}) ; list({ints})
        sorted({list}, key=lambda {1}: {int:1}, reverse={bool}) ; {box}.items ; {rows}[{index}] ; [*{ints}, {int}]
        ({list} or {list}) ; {array}.tolist() ; [{int:2} for {1} in {ints} for {2} in range({1} % 3)]
        [{int:2} for {1}, {2} in zip({ints}, {ints})] ; list({dict}.values())
    """),
    "rows": _options("""
        [{list}, {list}] ; ([{list}] * 2) ; [{list:1} for {1} in {ints}] ; ({rows} + {rows}) ; {rows}[{bound}:]
    """),
    "tuple": _options("({int}, {int}) ; ({tuple} + ({int},)) ; tuple({ints}) ; {tuple}[{bound}:] ; (*{tuple}, {int})"),
    "pair": _options("({int}, {float}) ; Pair({int}, second={float}) ; max({pair}, {pair})"),
    "option": _options("{int} ; ({int} if {bool} else None) ; {dict}.get({int})"),
    "tree": _options("Leaf({int}) ; Fork({tree}, {tree}) ; Fork(right={tree}, left=Leaf({int}))"),
    "box": _options("Box({int}, {list}) ; replace({box}, count={int})"),
    "array": _options("""
        {array}[{bound}:{bound}] ; {array}[::-1] ; {array}[::2] ; {array}[1:] ; ({array} + {int}) ; {array}.copy()
        np.array([{int}, {int}, 1]) ; np.zeros({int} % 3 + 2, np.int64)
    """),
    "grid": _options("{grid}.T ; {grid}[::-1] ; {grid}[:, 1:] ; ({grid} * {float}) ; {grid}.copy()"),
    "dict": _options("{{int}: {int}} ; {{1}: {int:1} for {1} in {ints}} ; dict({dict})"),
}
_CHOICES = {  # the sorts that stand for one of several templates, at any depth
    "any": _options("{int} ; {float} ; {bool} ; {str} ; {list} ; {tuple} ; {option} ; {tree} ; {pair} ; {box}"),
    "sized": _options("{list} ; {str} ; {tuple} ; {rows} ; {dict}"),
    "ints": _options("{list} ; {list} ; {tuple} ; range({int} % 5) ; range({int} % 6, 0, -2) ; reversed({list})"),
}
_STATEMENTS = _options("""
    {int_} += {int} ; {int_} -= {int} ; {float_} *= {float} ; {str_} += {str} ; {list_} += {ints} ; {tuple_} += {tuple}
    {list_}.append({int}) ; {list}.append({int}) ; {list_}[{index}] = {int} ; {list_}[{index}] += {int} ; {list_}.sort()
    {list_}.insert({int}, {int}) ; {list_}[{bound}:{bound}] = {list} ; del {list_}[{index}] ; {list_}.reverse()
    {rows_}[{index}].append({int}) ; {rows_}.append({list}) ; {rows_}[{index}][{index}] = {int} ; {dict_}[{int}] = {int}
    {array_}[{index}] = {int} ; {array}[{index}] += {int} ; {array_}[{bound}:{bound}] = {int} ; {array_} += {int}
    {grid_}[{index}, {index}] = {float} ; {grid}[{index}][{index}] -= {scalar} ; {grid_}[{index}] *= 2
    {box_}.count = {int} ; {box}.count += {int} ; {box_}.items = {list} ; {box_}.bump() ; {dict_}.pop({int}, None)
    {int_}, {int_} = {int}, {int} ; {int_}, {float_} = {pair} ; {int_}, *{list_} = {ints} ; print({any}, {scalar})
    {list_}[0], {list_}[-1] = {int}, {int} ; print({any}) ; assert {bool} or {bool}, {str}
""")
# A header, and the sorts of the names that it binds.
_LOOPS = {
    "for {1} in {ints}:": ["int"],
    "for {1} in range({int} % 4 + 1):": ["int"],
    "for {1}, {2} in enumerate({ints}):": ["int", "int"],
    "for {1}, {2} in zip({ints}, {str}):": ["int", "str"],
    "for {1} in {rows}:": ["list"],
    "for {1} in {array}:": ["scalar"],
    "for {1}, {2} in {dict}.items():": ["int", "int"],
    "for {1} in ({any}, {any}):": ["any"],
    "for {1} in ({int:2} for {2} in {ints} if {bool:2}):": ["int"],
}
_PATTERNS = {
    "tree": {
        "Leaf({1})": ["int"],
        "Leaf(0 | 1)": [],
        "Fork({1}, {2})": ["tree", "tree"],
        "Fork(Leaf({1}), {2}) | Fork({2}, Leaf({1}))": ["int", "tree"],
        "Fork(right=Fork() as {1})": ["tree"],
    },
    "list": {"[]": [], "[{1}]": ["int"], "[{1}, *{2}]": ["int", "list"], "[*_, 3 | 2]": [], "[{1}, {2}]": ["int"] * 2},
    "option": {"None": [], "0 | 2": [], "int({1})": ["int"]},
    "any": {
        "None": [],
        "True": [],
        "float({1})": ["float"],
        "'a' | ''": [],
        "str() as {1}": ["str"],
        "Leaf({1})": ["int"],
        "({1}, _)": ["int"],
        "Box(count={1})": ["int"],
    },
}
_SORTS = dict.fromkeys([*_EXPRESSIONS.keys() - {"index", "bound"}, "any"], 1) | {"int": 4, "list": 3, "array": 2}
_SORTS = dict(sorted(_SORTS.items()))
_COSTLY = {"dict": 0.15, "sort": 0.3, "rows": 0.5, "repr": 0.3}  # the share of programs whose templates have each word
_HOLE = re.compile(r"\{([a-z]+)(_?)(?::(\d))?\}|\{(\d)\}")


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Body:
    """Writes the statements of one function. `scope` has the sort of each variable, or a function's signature."""

    def __init__(self, writer, result):
        self._writer, self._random, self._result = writer, writer.random, result
        self.assigned = set()

    def expression(self, sort, scope, depth=2):
        random = self._random
        names = [name for name, own in scope.items() if own == sort]
        callees = [name for name, own in scope.items() if isinstance(own, tuple) and own[0] == sort]
        if sort in _CHOICES and not (names and chance(random, 0.5)):
            return self.filled(self._writer.pick(_CHOICES[sort]), scope, depth)
        if depth and callees and chance(random, 0.4):
            return self.call(random.choice(callees), scope, depth - 1)
        if depth and sort in _SORTS and chance(random, 0.06):
            return self.filled(f"({{{sort}}} if {{bool}} else {{{sort}}})", scope, depth - 1)
        if depth and sort in _EXPRESSIONS and chance(random, 0.6 if names or sort not in _SORTS else 0.8):
            return self.filled(self._writer.pick(_EXPRESSIONS[sort]), scope, depth - 1)
        if names and (sort not in _LITERALS or chance(random, 0.85)):
            return random.choice(names[-3:])
        return random.choice(_LITERALS[sort])

    def call(self, name, scope, depth):
        return f"{name}({', '.join(self.expression(sort, scope, depth) for sort in scope[name][1:])})"

    def filled(self, template, scope, depth=2, own=None):
        """`{1}` and `{2}` are new names. They are ints within `{int:1}` and `{int:2}`."""
        own = own or [self._writer.name(), self._writer.name()]

        def fill(hole):
            sort, is_variable, seen, number = hole.groups()
            if number:
                return own[int(number) - 1]
            if is_variable:
                names = [name for name, each in scope.items() if each == sort]
                return self._random.choice(names) if names else self.expression(sort, scope, 0)
            bound = own[int(seen) - 1 : int(seen)] if seen else []
            return self.expression(sort, scope | dict.fromkeys(bound, "int"), depth)

        return _HOLE.sub(fill, template)

    def block(self, scope, depth, in_loop=False, count=None):
        """It adds to `scope`."""
        kinds = {self._new: 4, self._assignment: 3, self._simple: 7}
        if depth:
            kinds |= {self._branch: 3, self._for: 3, self._while: 1, self._match: 2, self._closure: 1}
        count = count or self._random.randint(1, 2)
        return [line for _ in range(count) for line in weighted(self._random, kinds)(scope, depth - 1, in_loop)]

    def _arm(self, header, scope, depth, in_loop, may_leave=True):
        lines = self.block(scope := dict(scope), depth, in_loop)
        exits = {f"return {{{self._result}}}": 3, "raise ValueError({int})": 0.5, "raise KeyError({str})": 0.3}
        exits |= {"break": 4, "continue": 3} if in_loop else {}
        if may_leave and chance(self._random, 0.6 if in_loop else 0.25):
            lines.append(self.filled(weighted(self._random, exits), scope, 1))
        return [header, *_indented(lines)]

    def _new(self, scope, *_):
        sort, name = self._writer.sort(), self._writer.name()
        line, scope[name] = f"{name} = {self.expression(sort, scope)}", sort
        return [line]

    def _assignment(self, scope, *_):
        self.assigned.add(name := self._random.choice([name for name, sort in scope.items() if sort in _SORTS]))
        return [f"{name} = {self.expression(scope[name], scope)}"]

    def _simple(self, scope, *_):
        possible = [each for each in _STATEMENTS if set(re.findall(r"\{(\w+)_\}", each)) <= set(scope.values())]
        line = self.filled(self._writer.pick(possible), scope, 1)
        if targets := re.match(r"([\w, *]+) [-+*]?= ", line):
            self.assigned.update(re.findall(r"\w+", targets[1]))
        return [line]

    def _branch(self, scope, depth, in_loop):
        tests = ["if {bool}:", "if {bool}:", "if {sized}:", "if ({1} := {option}) is not None and {bool:1}:"]
        lines = self._arm(self.filled(self._random.choice(tests), scope), scope, depth, in_loop)
        for header in ("elif {bool}:", "else:"):
            lines += self._arm(self.filled(header, scope), scope, depth, in_loop) if chance(self._random, 0.25) else []
        return lines

    def _binding(self, templates, scope):
        """One of the templates, filled, and the scope after it."""
        template, own = self._writer.pick(templates), [self._writer.name(), self._writer.name()]
        return self.filled(template, scope, 1, own), scope | dict(zip(own, templates[template], strict=False))

    def _for(self, scope, depth, in_loop):
        header, inner = self._binding(_LOOPS, scope)
        lines = self._loop(header, inner, scope, depth, in_loop)
        if chance(self._random, 0.1):  # which is unbound if there was no round
            scope.update(inner)
        return lines

    def _while(self, scope, depth, in_loop):
        fuel = self._writer.name()
        header = self.filled(f"while ({fuel} := {fuel} - 1) > 0{self._random.choice(['', ' and {bool}'])}:", scope, 1)
        return [f"{fuel} = 4", *self._loop(header, scope, scope, depth, in_loop)]

    def _loop(self, header, inner, scope, depth, in_loop):
        lines = self._arm(header, inner, depth, True, may_leave=False)
        lines += _indented(self._branch(dict(inner), 0, True)) if chance(self._random, 0.4) else []
        return lines + (self._arm("else:", scope, 0, in_loop) if chance(self._random, 0.2) else [])

    def _match(self, scope, depth, in_loop):
        sort, lines = self._random.choice(list(_PATTERNS)), []
        for _ in range(self._random.randint(1, 3)):
            pattern, inner = self._binding(_PATTERNS[sort], scope)
            guard = self.filled(" if {bool}", inner, 1) * chance(self._random, 0.3)
            lines += self._arm(f"case {pattern}{guard}:", inner, 0, in_loop)
        lines += self._arm("case _:", scope, depth, in_loop) if chance(self._random, 0.3) else []
        return [f"match {self.expression(sort, scope, 1)}:", *_indented(lines)]

    def _closure(self, scope, *_):
        name, signature, lines = self._writer.helper(scope, is_local=True)
        scope[name] = signature
        return [*lines, f"print({self.call(name, scope, 0)})"]


class PythonFunctions:
    def __init__(self, seed):
        self.random, self._names = Random(f"python {seed}"), 0
        self._absent = [word for word, share in _COSTLY.items() if not chance(self.random, share)]

    def pick(self, templates):
        return self.random.choice([each for each in templates if not any(word in each for word in self._absent)])

    def sort(self):
        return weighted(self.random, {sort: weight for sort, weight in _SORTS.items() if sort not in self._absent})

    def name(self, letter="v"):
        self._names += 1
        return f"{letter}{self._names}"

    def helper(self, outer, is_local=False):
        """Its name, its signature and its lines."""
        random, name = self.random, self.name("h")
        signature = self.sort(), "int", *[self.sort() for _ in range(random.randint(0, 2))]
        params = {self.name("p"): sort for sort in signature[1:]}
        body, scope, left = _Body(self, signature[0]), outer | params, next(iter(params))
        base = [f"if {left} <= 0:", f"    return {body.expression(signature[0], scope, 1)}"]
        lines = body.block(scope, int(not is_local))
        if chance(random, 0.4):
            args = [f"{left} % 4 - 1", *[body.expression(sort, scope, 1) for sort in signature[2:]]]
            lines = [*base, *lines, f"{(inner := self.name())} = {name}({', '.join(args)})"]
            scope[inner] = signature[0]
        lines.append(f"return {body.expression(signature[0], scope)}")
        shared = sorted(body.assigned & outer.keys())
        lines[:0] = [f"nonlocal {', '.join(shared)}"] * bool(shared)
        return name, signature, [f"def {name}({', '.join(params)}):", *_indented(lines)]

    def _function(self, number):
        random, scope, lines = self.random, {}, []
        if chance(random, 0.2):
            name, signature, lines = self.helper({})
            scope[name] = signature
        params = ["n", *random.sample(list(_PARAMETERS)[1:], 3)]
        scope |= {name: _PARAMETERS[name] for name in params}
        writer = _Body(self, "any")
        body = writer.block(scope, 1 + chance(random, 0.3), count=random.randint(1, 2))
        shown = [writer.call(name, scope, 1)] if lines else []
        shown += [name for name, sort in scope.items() if sort in _SORTS and re.search(rf"\b{name}\b", "\n".join(body))]
        header = f"def f{number}({', '.join(params)}):"
        return params, [*lines, header, *_indented([*body, f"return {', '.join(shown)}".strip()]), ""]

    def _arguments(self):
        random = self.random

        def ints(least):
            return [random.randint(-3, 6) for _ in range(random.randint(least, 5))]

        def tree(depth):
            return f"Fork({tree(depth - 1)}, {tree(depth - 1)})" if chance(random, depth / 3) else f"Leaf({ints(1)[0]})"

        numbers = (
            f"{ints(1)[0]}, {ints(1)[0]}, {random.randint(-9, 9) / 4}, {random.choice(['a', 'ab c', 'xyz', ''])!r}"
        )
        arrays = f"np.array({ints(2)}), np.arange(9.0).reshape(3, 3) / {random.choice([2, -4])}"
        # `main` takes the first of each list. The others show every class, so that one compilation serves all calls.
        unions = f"[{tree(2)}, Fork(Leaf(0), Leaf(1)), Leaf(0)], [{random.choice([None, 0, 2])}, 1, None]"
        return f"({numbers}, {ints(2)}, {arrays}, {unions}, Box(1, {ints(1)}))"

    def generate(self):
        """`main` gives the result of the function that its first argument names. `CALLS` has the other arguments."""
        lines, main = (
            [_PRELUDE],
            [f"def main(which, {', '.join(_PARAMETERS)}):", "    t, o = t[0], o[0]", "    return ("],
        )
        for number in range(FUNCTIONS):
            params, own = self._function(number)
            lines += own
            main.append(f"        f{number}({', '.join(params)}) if which == {number} else None,")
        calls = ["CALLS = [", *[f"    {self._arguments()}," for _ in range(_CALLS)], "]", ""]
        return Program("\n".join([*lines, *main, "    )", "", *calls]), ".py", [])
