"""The patterns of `match`. A value is first tested against the whole of one, and only then taken apart."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .calls import call
from .kinds import Kind
from .numbers import at_most, equal
from .operations import OPERATIONS, attribute, binary, contains, get_item, is_identical, length_of, truth
from .records import as_tuple
from .scopes import failure, refusal
from .table import public_class
from .values import Parts, each, either, is_among, narrowed

_MATCH_THEMSELVES = (bool, int, float, str, list, tuple, dict, set)
_Part = tuple[ast.pattern, Callable[[], Any]]


class Patterns:
    def __init__(self, evaluate: Callable[[ast.expr], Any]) -> None:
        self._evaluate = evaluate

    def fits(self, pattern: ast.pattern, value: Any) -> Any:
        match pattern:
            case ast.MatchAs(inner):
                return inner is None or self.fits(inner, value)
            case ast.MatchStar():
                return True
            case ast.MatchOr([first, *others]):
                rest = partial(self.fits, ast.MatchOr(others), value)
                return either(self.fits(first, value), lambda: True, rest) if others else self.fits(first, value)
            case ast.MatchSingleton(known):
                return is_identical(value, known)
            case ast.MatchValue(literal):
                return truth(binary(OPERATIONS[ast.Eq], value, self._evaluate(literal)))
        holds = self.kind_test(pattern)
        return either(
            is_among(value, holds), lambda: each(partial(self._fits_parts, pattern), narrowed(value, holds)), bool
        )

    def kind_test(self, pattern: Any) -> Callable[[Kind], bool]:
        """Of a class, a sequence or a mapping."""
        wanted = {ast.MatchSequence: (list, tuple, range, deque), ast.MatchMapping: dict}.get(
            type(pattern)
        ) or self._evaluate(pattern.cls)
        return lambda kind: issubclass(public_class(kind.python_class), wanted)

    def _fits_parts(self, pattern: ast.pattern, value: Any) -> Any:
        def all_fit(tests: Sequence[Callable[[], Any]]) -> Any:
            return either(tests[0](), partial(all_fit, tests[1:]), bool) if tests[1:] else tests[0]() if tests else True

        parts = [(inner, get) for inner, get in self._parts(pattern, value) if not is_irrefutable(inner)]
        return all_fit(
            [*self._size_tests(pattern, value), *[lambda p=inner, get=get: self.fits(p, get()) for inner, get in parts]]
        )

    def _size_tests(self, pattern: ast.pattern, value: Any) -> list[Callable[[], Any]]:
        if isinstance(pattern, ast.MatchMapping):
            return [partial(contains, value, self._evaluate(key)) for key in pattern.keys]
        if not isinstance(pattern, ast.MatchSequence):
            return []
        count, has_star = len(pattern.patterns), any(isinstance(each, ast.MatchStar) for each in pattern.patterns)
        return [lambda: at_most(count - 1, length_of(value)) if has_star else equal(length_of(value), count)]

    def _parts(self, pattern: Any, value: Any) -> list[_Part]:
        if isinstance(pattern, ast.MatchSequence):
            return _items(pattern.patterns, as_tuple(value))
        if isinstance(pattern, ast.MatchMapping):
            if pattern.rest:
                raise refusal("`**` in a pattern is not supported", "take the other keys with a comprehension")
            return [
                (inner, partial(get_item, value, self._evaluate(key)))
                for key, inner in zip(pattern.keys, pattern.patterns, strict=True)
            ]
        kind = self._evaluate(pattern.cls)
        if kind in _MATCH_THEMSELVES and len(pattern.patterns) == 1:
            return [(pattern.patterns[0], lambda: value)]
        if len(pattern.patterns) > len(names := getattr(kind, "__match_args__", ())):
            raise failure(TypeError, f"{kind.__name__}() accepts {len(names)} positional sub-patterns")
        pairs = [
            *zip(pattern.patterns, names, strict=False),
            *zip(pattern.kwd_patterns, pattern.kwd_attrs, strict=True),
        ]
        return [(inner, partial(attribute, value, name)) for inner, name in pairs]

    def captures(self, pattern: ast.pattern, value: Any, names: Sequence[str]) -> tuple[Any, ...]:
        """The values of the names that it binds, given that it fits."""
        if not names:
            return ()
        match pattern:
            case ast.MatchAs(None, _) | ast.MatchStar():
                return (value,)
            case ast.MatchAs(inner, name) if inner:
                found = self._by_name(inner, value) | {name: self.narrowed(inner, value)}
                return tuple([found[each] for each in names])
            case ast.MatchOr([first, *others]):
                own, rest = [partial(self.captures, each, value, names) for each in (first, ast.MatchOr(others))]
                return either(self.fits(first, value), own, rest) if others else own()
        return each(partial(self._captures_of_parts, pattern, names), narrowed(value, self.kind_test(pattern)))

    def _captures_of_parts(self, pattern: ast.pattern, names: Sequence[str], value: Any) -> tuple[Any, ...]:
        found: dict[Any, Any] = {}
        for inner, get in self._parts(pattern, value):
            found |= self._by_name(inner, get()) if names_in(inner) else {}
        return tuple([found[name] for name in names])

    def _by_name(self, pattern: ast.pattern, value: Any) -> dict[Any, Any]:
        return dict(zip(names := names_in(pattern), self.captures(pattern, value, names), strict=True))

    def narrowed(self, pattern: ast.pattern, value: Any) -> Any:
        return narrowed(value, self.may_fit(pattern))

    def may_fit(self, pattern: ast.pattern) -> Callable[[Kind], bool]:
        match pattern:
            case ast.MatchAs(inner) if inner:
                return self.may_fit(inner)
            case ast.MatchOr(options):
                return lambda kind: any(self.may_fit(option)(kind) for option in options)
            case ast.MatchClass() | ast.MatchSequence() | ast.MatchMapping():
                return self.kind_test(pattern)
        return lambda kind: True

    def may_miss(self, pattern: ast.pattern) -> Callable[[Kind], bool]:
        match pattern:
            case ast.MatchAs(inner) if inner:
                return self.may_miss(inner)
            case ast.MatchOr(options):
                return lambda kind: all(self.may_miss(option)(kind) for option in options)
            case ast.MatchClass(_, positional, _, named) if all(map(is_irrefutable, [*positional, *named])):
                return lambda kind: not self.kind_test(pattern)(kind)
            case ast.MatchSingleton(None):
                return lambda kind: kind.python_class is not type(None)
        return lambda kind: True


def _items(patterns: Sequence[ast.pattern], value: Any) -> list[_Part]:
    star = next((at for at, each in enumerate(patterns) if isinstance(each, ast.MatchStar)), len(patterns))

    def item(at: int) -> Any:
        if at != star:
            return get_item(value, at if at < star else at - len(patterns))
        return call(list, get_item(value, Parts(slice, (star, star + 1 - len(patterns) or None, None))))

    return [(pattern, partial(item, at)) for at, pattern in enumerate(patterns)]


def is_irrefutable(pattern: ast.pattern) -> bool:
    return isinstance(pattern, ast.MatchStar) or (isinstance(pattern, ast.MatchAs) and pattern.pattern is None)


def names_in(pattern: ast.pattern) -> list[str]:
    return sorted(
        {node.name for node in ast.walk(pattern) if isinstance(node, ast.MatchAs | ast.MatchStar) and node.name}
    )
