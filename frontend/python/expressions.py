"""Read expressions. Each kind of syntax has a method of its name."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from types import GeneratorType
from typing import Any

from . import lists, operations
from .calls import Closure, call, lifted
from .instances import MAX_FIXED_KEYS, is_foreign
from .iteration import as_stream, draws_on_stream, iterable, known_items, lasting, spread
from .kinds import Kind, Static
from .names import Comprehension, assigned_in
from .numbers import negation
from .operations import OPERATIONS, attribute, may_be_false, may_be_true, truth
from .records import Unfinished, all_fields, is_record, new_dict
from .rewriting import CONSUMERS, ENDED, FIRST, PUSH, START, as_function, as_step
from .scopes import FinalError, here, refusal, within
from .table import function_for, public_class
from .values import Display, End, Parts, each, entering, forked, is_known, merged, narrowed
from .variables import Variables

_MAX_DEPTH = 1200  # each level takes some of the C stack
_UNSUPPORTED = {
    ast.Yield: ("a `yield` that has a value", "let it be a statement of its own"),
    ast.YieldFrom: ("a `yield from` that has a value", "let it be a statement of its own"),
    ast.Try: ("`try`", "test for the case before it fails"),
    ast.Global: ("assigning a global", "return the new value, or keep it in an array or a list"),
    ast.ClassDef: ("a class within a compiled function", "define it outside"),
    ast.Starred: ("`*` here", "write the items out"),
}
_TAKE_LAZILY = (zip, enumerate, map, filter, iter, itertools.islice, as_stream)
_TAKE_UNFINISHED = ("__init__", "__post_init__", "__setattr__", "setattr")
_HARMLESS: dict[Any, Any] = {each.__name__: each for each in (len, abs, min, max, int, float, str, bool, round)}


class Expressions(Variables):
    def visit(self, node: ast.AST) -> Any:
        reading = here()
        outer = reading.span, reading.site
        self.at(node)
        if self.is_library:  # whose nodes all have one span
            reading.site = reading.site, node
        if (method := getattr(self, f"_{type(node).__name__.lower()}", None)) is None:
            what, advice = _UNSUPPORTED.get(
                type(node), (f"Python's {type(node).__name__}", "do it outside the compiled function")
            )
            raise refusal(f"{what} is not supported", advice)
        if reading.depth > _MAX_DEPTH:
            raise FinalError("the code and its calls nest too deeply to be compiled", reading.span)
        reading.depth += 1
        try:
            result = method(node)
        finally:
            reading.depth -= 1
        reading.span, reading.site = outer
        return result

    def value(self, node: ast.expr) -> Any:
        """As it may be kept."""
        value, outer = self.visit(node), here().span
        self.at(node)
        with within(node):
            value, here().span = lists.stored(value), outer
        return value

    def _constant(self, node: ast.Constant) -> Any:
        return lifted(node.value)

    def _name(self, node: ast.Name) -> Any:
        return value.whole() if isinstance(value := self.look_up(node.id), Unfinished) else value

    def owner(self, node: ast.expr) -> Any:
        """Of an attribute. It may be an instance that is not yet made."""
        is_unfinished = isinstance(node, ast.Name) and isinstance(self.env.get(node.id), Unfinished)
        return self.env[getattr(node, "id", "")] if is_unfinished else self.visit(node)

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target.id, value := lasting(self.value(node.value)), node)
        return value

    def _attribute(self, node: ast.Attribute) -> Any:
        return each(partial(attribute, name=self.unmangled(node.attr)), self.owner(node.value))

    def unmangled(self, name: str) -> str:
        """Within a class, Python puts its name before a private one."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        *outer, _ = self.closure.function.__code__.co_qualname.split(".")
        classes = [
            each for each, inner in zip(outer, [*outer[1:], ""], strict=False) if "<locals>" not in (each, inner)
        ]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def _subscript(self, node: ast.Subscript) -> Any:
        return operations.get_item(self.visit(node.value), self.visit(node.slice))

    def _slice(self, node: ast.Slice) -> Any:
        return Parts(slice, tuple([each and self.visit(each) for each in (node.lower, node.upper, node.step)]))

    def _lambda(self, node: ast.Lambda | ast.FunctionDef) -> Any:
        return self.new_closure(node, [self.value(each) for each in self.definition.inner(node).defaults])

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        return call(function_for(str, "joined"), *map(self.visit, node.values))

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        value = self.visit(node.value)
        value = call({"s": str, "r": repr, "a": ascii}[chr(node.conversion)], value) if node.conversion > 0 else value
        return call(format, value, self.visit(node.format_spec) if node.format_spec else "")

    # Operators

    def _binop(self, node: ast.BinOp) -> Any:
        return operations.binary(OPERATIONS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        is_test = isinstance(node.op, ast.Not)
        return (
            negation(self.test(node.operand)) if is_test else operations.unary(type(node.op), self.visit(node.operand))
        )

    def _compare(self, node: ast.Compare, at: int = 0, left: Any = NotImplemented) -> Any:
        left = self.visit(node.left) if left is NotImplemented else left
        result = _compared(type(node.ops[at]), left, right := self.visit(node.comparators[at]))
        if at + 1 == len(node.ops):
            return result
        return self.choose(node, truth(result), partial(self._compare, node, at + 1, right), lambda: result)

    def test(self, node: ast.expr) -> Any:
        """The truth of an expression."""
        if isinstance(node, ast.BoolOp):
            return self._boolop(node, is_test=True)
        value, outer = self.visit(node), here().span
        self.at(node)
        holds, here().span = truth(value), outer
        return holds

    def _boolop(self, node: ast.BoolOp, at: int = 0, is_test: bool = False) -> Any:
        operand, goes_on_if = node.values[at], isinstance(node.op, ast.And)
        first = self.test(operand) if is_test else self.value(operand)
        if at + 1 == len(node.values):
            return first

        def go_on() -> Any:
            self.assume(operand, goes_on_if)
            return self._boolop(node, at + 1, is_test)

        def stop() -> Any:
            return not goes_on_if if is_test else narrowed(first, may_be_false if goes_on_if else may_be_true)

        then, otherwise = (go_on, stop) if goes_on_if else (stop, go_on)
        return self.choose(node, truth(first), then, otherwise)

    def _ifexp(self, node: ast.IfExp) -> Any:
        def side(holds: bool) -> Any:
            self.assume(node.test, holds)
            return self.value(node.body if holds else node.orelse)

        return self.choose(node, self.test(node.test), partial(side, True), partial(side, False))

    def choose(
        self,
        node: ast.AST,
        condition: Any,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        kept: Sequence[str] = (),
    ) -> Any:
        """`kept` are the variables that the arms assign beside those of `node`."""
        root, before, ends = here().scope, self.env, []
        names = sorted(assigned_in(node).union(kept) - self.names.cells)
        for arm, holds in forked(condition):
            with entering(arm):
                self.env = dict(before)
                value = lists.stored((then if holds else otherwise)())
                ends.append(End(here().scope, {"": value, **self.captured(names)}))
        with within(node):
            values: dict[Any, Any] = dict(merged(root, ends))
        value, self.env = values.pop(""), before | values
        return value

    def assume(self, test: ast.expr, holds: bool) -> None:
        """Narrow the variables of which a test tells, now that it is known how it went."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.assume(operand, not holds)
            case ast.BoolOp(op, operands) if isinstance(op, ast.And) == holds:
                for operand in operands:
                    self.assume(operand, holds) if not assigned_in(test) else None
            case ast.Name(name) | ast.NamedExpr(ast.Name(name)):
                self.narrow(name, may_be_true if holds else may_be_false)
            case ast.Compare(
                ast.Name(name) | ast.NamedExpr(ast.Name(name)), [ast.Is() | ast.IsNot() as op], [ast.Constant(marker)]
            ) if marker is None or marker is ENDED:
                self.narrow(name, lambda kind: (kind == Static(marker)) == (isinstance(op, ast.Is) == holds))
            case ast.Call(ast.Name("isinstance") as callee, [ast.Name(name), classes]) if (
                self.visit(callee) is isinstance
            ):
                if not assigned_in(classes) and is_known(wanted := self.visit(classes)):
                    self.narrow(name, lambda kind: is_instance(kind, wanted) == holds)

    # Collections

    def _tuple(self, node: ast.Tuple | ast.List | ast.Set) -> Any:
        whole: Any = ()
        for item in node.elts:
            value = self._items(item.value) if isinstance(item, ast.Starred) else (self.visit(item),)
            if isinstance(whole, tuple) and isinstance(value, tuple):
                whole += tuple(value)
            else:
                with within(item):
                    whole = operations.binary(OPERATIONS[ast.Add], whole, value)
        return whole

    def _items(self, node: ast.expr) -> Any:
        """As a tuple."""
        if isinstance(node, Comprehension) and not isinstance(node, ast.SetComp | ast.DictComp):
            return self._comprehension(node, tuple)
        return known if (known := spread(value := self.visit(node))) is not None else call(tuple, value)

    def _list(self, node: ast.List) -> Any:
        return Display(items) if isinstance(items := self._tuple(node), tuple) else call(list, items)

    def _set(self, node: ast.Set) -> Any:
        return call(set, self._tuple(node))

    def _dict(self, node: ast.Dict) -> Any:
        pairs: list[Any] = []
        for key, value in zip(node.keys, node.values, strict=True):
            pairs += [(self.visit(key), self.value(value))] if key else self._keywords(value).items()
        return dict_of(tuple(pairs))

    def _keywords(self, node: ast.expr) -> dict[str, Any]:
        if not is_record(value := self.visit(node), dict):
            raise refusal("`**` needs a dict whose keys are strings that are known before the run", "use `update`")
        return dict(zip(value.kind.of.fields, all_fields(value), strict=True))

    def _listcomp(self, node: ast.ListComp) -> Any:
        return self._comprehension(node, list)

    def _setcomp(self, node: ast.SetComp) -> Any:
        return call(set, self._comprehension(node, list, in_any_order=True))

    def _dictcomp(self, node: ast.DictComp) -> Any:
        return dict_of(self._comprehension(node, tuple))

    def _generatorexp(self, node: ast.GeneratorExp) -> Any:
        if changing := sorted(self.names.assigned_after(node) - self.names.cells - self.names.nonlocals):
            message = f"this generator reads `{changing[0]}`, which may be assigned before it has run"
            raise refusal(message, "assign the generator to a variable first, or write a list comprehension")
        return self.iterated(node)

    def _generator(self, node: ast.GeneratorExp, source: Any) -> Any:
        return self._inlined(node, GeneratorType, call(as_stream, source), None)

    def _comprehension(
        self, node: Comprehension, consumer: Any, start: Callable[[], Any] = lambda: None, in_any_order: bool = False
    ) -> Any:
        """Where the order of its results does not matter and it has no effects, it may go through a set."""
        return self._from_source(node, self.iterated(node.generators[0].iter), consumer, start, in_any_order)

    def _from_source(
        self, node: Comprehension, source: Any, consumer: Any, start: Callable[[], Any], in_any_order: bool
    ) -> Any:
        if (
            in_any_order
            and isinstance(source, Parts)
            and issubclass(source.python_class, set)
            and self._is_harmless(node)
        ):
            source = call(attribute(source, "members"))
        first = iterable(source)
        known = known_items(first, with_ranges=True) if consumer is tuple and not node.generators[1:] else None
        if consumer is tuple and known is None:
            return call(tuple, self._inlined(node, list, first, None))
        return self._inlined(node, consumer, first if known is None else known, start())

    def _is_harmless(self, node: Comprehension) -> bool:
        outer = set(ast.walk(node.generators[0].iter))
        callees = [each.func for each in ast.walk(node) if isinstance(each, ast.Call) and each not in outer]
        names = [getattr(each, "id", "") for each in callees]
        return all(
            name in _HARMLESS and name not in self.env and self.global_value(name) is _HARMLESS[name] for name in names
        )

    def step_of(self, node: ast.GeneratorExp, item: Any) -> Any:
        """What it yields for one item, or UNBOUND."""
        return self._inlined(node, next, (item,), Parts(partial, (function_for(next, "nothing"), (), (), ())))

    def _inlined(self, node: Comprehension, consumer: Any, first: Any, start: Any) -> Any:
        key: Any = node, consumer
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
            self._require_private_names(node)
        definition = self.definition.inner(key, partial(as_function, node, consumer))
        values = self.captured(definition.names.free) | {FIRST: first, START: start, PUSH: function_for(list, "push")}
        with within(key):
            return here().program.frame(Closure(definition, self.closure.function), values).result()

    def _require_private_names(self, node: Comprehension) -> None:
        """What `:=` assigns within a comprehension stays within it here, so nothing else may use the name."""
        inside = set(ast.walk(node))
        names = {each.target.id for each in inside if isinstance(each, ast.NamedExpr)}
        outside = [each for statement in self.definition.body for each in ast.walk(statement) if each not in inside]
        used = {each.id for each in outside if isinstance(each, ast.Name)}.union(self.names.params, self.env)
        if shared := sorted(names & used):
            raise refusal(
                f"`{shared[0]}` is assigned within a comprehension and used outside it", "give it another name"
            )

    def iterated(self, node: ast.expr) -> Any:
        """An iterable that is used up here, so that a generator needs no check of its variables."""
        if not isinstance(node, ast.GeneratorExp):
            return self.visit(node)
        return self._generator(node, self.iterated(node.generators[0].iter))

    def _taken_at_once(self, node: ast.GeneratorExp) -> Any:
        """For a function that takes all its items before anything else happens."""
        if draws_on_stream(source := self.iterated(node.generators[0].iter)):
            return self._generator(node, source)
        return self._from_source(node, source, list, lambda: None, in_any_order=False)

    # Calls

    def _call(self, node: ast.Call) -> Any:
        callee = self.visit(node.func)
        if callee is super:
            return self._super(node.args)
        match node.args:
            case [ast.GeneratorExp() as generator, *others] if is_known(callee) and not node.keywords:
                if callee in CONSUMERS:
                    return self._consumed(generator, callee, others)
                if callee in (sorted, min, max, set) and not others:
                    return call(callee, self._comprehension(generator, list, in_any_order=True))
        args = [value for each in node.args for value in self._argument(each, callee)]
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            if keyword.arg:
                named[keyword.arg] = self.visit(keyword.value)
            else:
                named |= self._keywords(keyword.value)
        if not (self.is_library or _is_builtin(callee)):  # the user's code may use an iterator more than once
            args, named = list(map(lasting, args)), {name: lasting(value) for name, value in named.items()}
        return call(callee, *args, **named)

    def _super(self, args: Sequence[ast.expr]) -> Parts:
        if args:
            return Parts(super, (self.visit(args[0]), self.owner(args[-1])))
        if not self.names.params:
            raise refusal("`super()` cannot find its instance here", "write `super(Class, self)`")
        held = self.env[name := self.names.params[0]]
        instance = held if isinstance(held, Unfinished) else self.look_up(name)
        return Parts(super, (self.global_value("__class__"), instance))

    def _argument(self, node: ast.expr, callee: Any) -> Sequence[Any]:
        if isinstance(node, ast.Name) and getattr(callee, "__name__", "") in _TAKE_UNFINISHED:
            return [self.owner(node)]
        if isinstance(node, ast.GeneratorExp):
            return [self._generator_for(callee, node)]
        if not isinstance(node, ast.Starred):
            return [self.visit(node)]
        if not isinstance(items := self._items(node.value), tuple):
            if callee is zip or callee is print:
                return [Parts(ast.Starred, (items,))]
            raise refusal(
                "the number of arguments after `*` must be known before the run", "pass them one by one, or as a list"
            )
        return items

    def _generator_for(self, callee: Any, node: ast.GeneratorExp) -> Any:
        """One without a condition is a `map`, and so runs only as far as it is taken."""
        is_builtin = _is_builtin(callee)
        is_lazy = not is_builtin or _function_of(callee) in _TAKE_LAZILY
        match node.generators:
            case [ast.comprehension(_, items, [])] if is_lazy:
                step = self.definition.inner((node, map), partial(as_step, node)).node
                return call(map, self.new_closure(step, ()), self.iterated(items))
        if is_lazy and is_builtin:
            return self.iterated(node)
        return self._taken_at_once(node) if is_builtin else self.visit(node)

    def _consumed(self, generator: ast.GeneratorExp, consumer: Any, others: Sequence[ast.expr]) -> Any:
        def start() -> Any:
            given = [self.value(each) for each in others]
            if consumer is next:
                return Parts(partial, (function_for(next, "default"), tuple(given), (), ()))
            return given[0] if given else 0

        return self._comprehension(generator, consumer, start, in_any_order=consumer in (sum, any, all))


def _function_of(callee: Any) -> Any:
    return callee.parts[0] if isinstance(callee, Parts) else callee


def _is_builtin(callee: Any) -> bool:
    function = _function_of(callee)
    return is_known(function) and is_foreign(function) and not hasattr(type(function), "compiled_callee")


def _compared(op: type[ast.cmpop], left: Any, right: Any) -> Any:
    if op in OPERATIONS:
        return operations.binary(OPERATIONS[op], left, right)
    holds = operations.contains(right, left) if op in (ast.In, ast.NotIn) else operations.is_identical(left, right)
    return negation(holds) if op in (ast.NotIn, ast.IsNot) else holds


def is_instance(kind: Kind, classes: Any) -> bool:
    return issubclass(public_class(kind.python_class), classes)


def dict_of(pairs: Any) -> Any:
    """A record, if its keys are strings that are known."""
    is_fixed = (
        isinstance(pairs, tuple)
        and 0 < len(pairs) <= MAX_FIXED_KEYS
        and all(isinstance(pair, tuple) and type(pair[0]) is str for pair in pairs)
    )
    if is_fixed and tuple(dict(pairs)) not in changing_keys():
        return new_dict(dict(pairs))
    return call(function_for(dict, "table"), pairs)


def changing_keys() -> set[tuple[str, ...]]:
    """A dict that starts with one of these has been seen to get or lose keys, so it is a table from the start."""
    return here().program.once(changing_keys, set)
