"""Random programs over trees, tuples and closures, which stress matches and reference counts."""

import random

import batonvm
import pytest
from batonvm.tools.literals import result_text

TYPES = {"int": "int64", "tree": "T", "pair": "(T, int64)", "fn": "fn(T) -> T", "vec": "Tensor[(2), int64]"}
HEADER = """type T { Leaf, Bud, One(T), Two(T, int64, T), Held((T, int64), Tensor[(2), int64]) }
def @count(%t: T) -> int64 {
  match (%t) { Two(%l, %n, %r) => @count(%l) + %n + @count(%r), One(%u) => @count(%u) + 1i64, Held((%u, _), %v) => @count(%u) + sum(%v), _ => 1i64 }
}
"""
FIELDS = {"Leaf": [], "Bud": [], "One": ["tree"], "Two": ["tree", "int", "tree"], "Held": ["pair", "vec"]}
FORMS = {
    "int": ["@count({tree})", "({int} + {int})", "({pair}).1", "sum({vec})"],
    "tree": ["One({tree})", "Two({tree}, {int}, {tree})", "Held({pair}, {vec})", "({pair}).0", "({fn})({tree})"],
    "pair": ["({tree}, {int})"],
    "fn": ["@compose({fn}, {fn})"],
    "vec": ["({vec} * {int})", "({vec} + {vec})"],
}
LEAVES = {"int": "2i64", "tree": "Bud", "pair": "(Leaf, 3i64)", "fn": "One", "vec": 'ones(shape=[2], dtype="int64")'}


class Writer:
    def __init__(self, seed):
        self.random, self.names, self.functions = random.Random(seed), 0, []

    def variable(self, kind, scope):
        self.names += 1
        scope.append((f"%v{self.names}", kind))
        return scope[-1][0]

    def pattern(self, kind, scope, depth):
        if depth and kind == "tree" and self.random.random() < 0.8:
            name = self.random.choice(list(FIELDS))
            return f"{name}({', '.join(self.pattern(field, scope, depth - 1) for field in FIELDS[name])})"
        if depth and kind == "pair":
            return f"({self.pattern('tree', scope, depth - 1)}, {self.pattern('int', scope, 0)})"
        return self.variable(kind, scope) if self.random.random() < 0.7 else "_"

    def clause(self, matched, kind, scope, depth, pattern_depth):
        scope = list(scope)
        return f"{self.pattern(matched, scope, pattern_depth)} => {self.expression(kind, scope, depth)}"

    def expression(self, kind, scope, depth):
        def part(kind, scope=scope):
            return self.expression(kind, scope, depth - 1)

        choice = self.random.randrange(9) if depth > 0 else 0
        if choice == 0:
            return self.random.choice([name for name, type in scope if type == kind][-3:] or [LEAVES[kind]])
        if choice == 1:
            other, inner = self.random.choice(list(TYPES)), list(scope)
            return f"(let {self.variable(other, inner)} = {part(other)}; {part(kind, inner)})"
        if choice == 2:
            return f"if (mod({part('int')}, 2i64) == 0i64) {{ {part(kind)} }} else {{ {part(kind)} }}"
        if choice in (3, 4):
            matched = self.random.choice(["tree", "tree", "pair"])
            clauses = [self.clause(matched, kind, scope, depth - 1, nesting) for nesting in (3, 2, 1, 0)]
            return f"match ({self.expression(matched, scope, depth - 3)}) {{ {', '.join(clauses)} }}"
        if choice == 5 and (fitting := [each for each in self.functions if each[2] == kind]):
            name, params, _ = self.random.choice(fitting)
            return f"{name}({', '.join(map(part, params))})"
        if choice == 6 and kind == "fn":
            inner = list(scope)
            return f"fn ({self.variable('tree', inner)}: T) {{ {part('tree', inner)} }}"
        if choice == 6:
            return f"@id({part(kind)})"
        form = self.random.choice(FORMS[kind])
        return form.format(**{each: part(each) for each in TYPES if f"{{{each}}}" in form})

    def definition(self, name, params, result):
        scope = []
        signature = ", ".join(f"{self.variable(kind, scope)}: {TYPES[kind]}" for kind in params)
        text = f"def {name}({signature}) -> {TYPES[result]} {{ {self.expression(result, scope, 4)} }}\n"
        self.functions.append((name, params, result))
        return text

    def program(self):
        kinds = list(TYPES)
        helpers = [
            self.definition(f"@f{n}", ["tree", *self.random.choices(kinds, k=2)], self.random.choice(kinds))
            for n in range(3)
        ]
        entry = "def @main(%t: T, %n: int64) { let %own = Two(One(%t), %n, Held((One(%t), %n), %n * " + LEAVES["vec"]
        return (
            HEADER
            + "".join(helpers)
            + self.definition("@top", ["tree", "tree"], "pair")
            + entry
            + ")); (@top(%own, One(%own)), @top(Two(%own, %n, Bud), %t)) }"
        )


@pytest.mark.parametrize("seed", range(12))
def test_executors_agree(seed):
    module = batonvm.parse(Writer(seed).program())
    assert batonvm.parse(module.astext()) == module
    results = set()
    for kind in ("debug", "bytecode", "vm"):
        main = batonvm.create_executor(module, kind)["main"]
        results.add(tuple(result_text(main(batonvm.ADT(leaf), n)) for leaf in ("Leaf", "Bud") for n in (1, 2)))
    assert len(results) == 1
