"""Functional Relay programs, written from the types down: data, patterns, closures, references and recursion.

Every program ends: recursion is on a field or on a small count, and a reference holds a function only in `_knot`.
"""

from dataclasses import dataclass, replace
from itertools import count

from batonvm.ir.types import (
    BOOL,
    UNIT,
    DataType,
    FuncType,
    RefType,
    TensorType,
    TupleType,
    TypeVar,
    substitute,
    type_text,
)
from relay_types import INT, Types, matched, prelude_functions
from samples import Program, chance, recent, weighted

_NEVER_DRAWN = ("iterate", "unfoldl", "unfoldr")  # they need arguments that make them end
_PARTIAL = ("hd", "tl", "nth", "update", "foldr1", "nat_nth", "nat_update")
_INTEGER_FORMS = (
    *("({a} + {b})", "({a} - {b})", "({a} * {b})", "maximum({a}, {b})", "bitwise_xor({a}, {b})", "negative({a})"),
    "where({a} < {b}, {a}, {b})",
)
_FLOAT_FORMS = ("maximum({a}, {b})", "negative({a})", "floor({a})", "abs({a})")  # which never round


@dataclass(frozen=True)
class Context:
    """What an expression may use, and how deep it may still nest."""

    variables: tuple = ()  # each a text with its type
    type_params: tuple = ()
    depth: int = 3

    def having(self, *variables):
        return replace(self, variables=(*self.variables, *variables))

    @property
    def deeper(self):
        return replace(self, depth=self.depth - 1)


class RelayFunctions:
    def __init__(self, random):
        self._random, self._numbers, self._types = random, count(), Types(random)
        self._may_fail = chance(random, 0.25)
        self._functions, self._definitions = {}, []
        self._prelude = {
            f"@{name}": type
            for name, type in prelude_functions().items()
            if name not in _NEVER_DRAWN and (self._may_fail or name not in _PARTIAL)
        }
        self._fuel = 0  # bounds the size of a function

    def generate(self):
        random, types = self._random, self._types
        for _ in range(random.randint(0, 2)):
            weighted(random, {self._plain_function: 2, self._structural_function: 3, self._looping_functions: 2})()
        params = self._variables([INT, BOOL, *[types.plain() for _ in range(random.randint(1, 2))]])
        self._define("@main", (), params, None, self._main_body(Context(params)))
        calls = [tuple(types.host_value(type) for _, type in params) for _ in range(3)]
        return Program("\n".join([*types.definitions(), *self._definitions, ""]), ".rly", calls, self._may_fail)

    def _main_body(self, context):
        """Each function is called, and what the references hold at the end is part of the result."""
        self._fuel, lines = 14, []
        if chance(self._random, 0.3):
            (cell,) = self._variables([RefType(self._types.plain())])
            lines.append(f"let {cell[0]}: {cell[1]} = ref({self._expression(cell[1].content, context.deeper)});")
            context = context.having(cell)
        first = len(context.variables)
        for name, signature in self._functions.items():
            instance = substitute(
                replace(signature, type_params=()), {x: self._type(context) for x in signature.type_params}
            )
            (variable,) = self._variables([instance.result])
            lines.append(
                f"let {variable[0]}: {variable[1]} = {name}({self._arguments(instance.params, context.deeper)});"
            )
            context = context.having(variable)
        self._fuel = max(self._fuel, 8)
        results = [self._expression(self._types.plain(), context)]
        results += [name for name, type in context.variables[first:] if self._types.is_plain(type)]
        results += [f"ref_read({name})" for name, type in context.variables[:first] if isinstance(type, RefType)]
        return "\n".join([*lines, _tuple(results)])

    def _name(self, prefix="%v"):
        return f"{prefix}{next(self._numbers)}"

    def _variables(self, types):
        return tuple((self._name(), type) for type in types)

    def _type(self, context):
        """Mostly one that the context has a value of."""
        if context.variables and chance(self._random, 0.55):
            return recent(self._random, context.variables)[1]
        return self._types.any(context.type_params)

    # Global functions

    def _define(self, name, type_params, params, result, body):
        generic = f"[{', '.join(map(str, type_params))}]" if type_params else ""
        self._definitions.append(f"def {name}{generic}{_signature(params, result)} {{\n{body}\n}}")

    def _new_context(self, most_params):
        """A generic function has a parameter of each of its type variables, so that it can make any type."""
        self._fuel = 9
        type_params = tuple(TypeVar(name) for name in "AB"[: self._random.choice((0, 0, 1, 1, 2))])
        others = [self._types.any(type_params) for _ in range(self._random.randint(0, most_params))]
        return Context(self._variables([*type_params, *others]), type_params)

    def _publish(self, name, context, params, result):
        self._functions[name] = FuncType(tuple(type for _, type in params), result, context.type_params)

    def _plain_function(self):
        name, context = self._name("@f"), self._new_context(3)
        result = self._type(context)
        self._define(name, context.type_params, context.variables, result, self._expression(result, context))
        self._publish(name, context, context.variables, result)

    def _structural_function(self):
        """Recursion on the fields of a data value. If it builds one of that type, it can use the cells again."""
        name, context = self._name("@f"), self._new_context(1)
        (subject,) = self._variables([data := self._types.data(context.type_params)])
        result = data if chance(self._random, 0.6) else self._type(context)
        others, clauses = "".join(f", {each}" for each, _ in context.variables), []
        for constructor, fields in self._types.constructors(data):
            bound = self._variables(fields)
            inner = context.having(*[subject] * chance(self._random, 0.2), *bound)
            inner = inner.having(*[(f"{name}({field}{others})", result) for field, type in bound if type is data])
            self._fuel = 4
            rebuilds = result is data and chance(self._random, 0.6)
            body = (
                f"{constructor}({self._arguments(fields, replace(inner, depth=1))})"
                if rebuilds
                else self._expression(result, inner.deeper)
            )
            clauses.append(f"{constructor}({', '.join(field for field, _ in bound)}) => {body}")
        params = (subject, *context.variables)
        self._define(name, context.type_params, params, result, _match("match", subject[0], clauses))
        self._publish(name, context, params, result)

    def _looping_functions(self):
        """One or two that call each other with a falling count, mostly in tail position and with many arguments."""
        context, names = self._new_context(8), [self._name("@f") for _ in range(self._random.randint(1, 2))]
        result, (counter,) = self._type(context), self._variables([INT])
        params, inner = (
            (counter, *context.variables),
            replace(context, variables=(counter, *context.variables), depth=1),
        )
        for name, following in zip(names, names[::-1], strict=True):
            self._fuel = 6
            types = [type for _, type in context.variables]
            again = f"{following}(minimum({counter[0]}, 4) - 1, {self._arguments(types, inner)})"
            if chance(self._random, 0.25):
                (value,) = self._variables([result])
                again = f"let {value[0]} = {again};\n{self._expression(result, inner.having(value))}"
            body = _if(f"{counter[0]} <= 0", self._expression(result, inner), again)
            self._define(name, context.type_params, params, result, body)
        self._publish(names[0], context, params, result)

    # Expressions

    def _expression(self, type, context):
        if context.depth <= 0 or self._fuel <= 0:
            return self._leaf(type, context)
        self._fuel -= 1
        forms = {self._leaf: 2, self._built: 6, self._let: 3, self._shared: 2, self._conditional: 2, self._matching: 5}
        forms |= {
            self._call: 5,
            self._taken_apart: 5,
            self._write: 2,
            self._local_loop: 0.5,
            self._knot: 0.3,
            self._unfolded: 0.6,
        }
        return weighted(self._random, forms)(type, context.deeper) or self._built(type, context.deeper)

    def _arguments(self, types, context):
        return ", ".join([self._expression(type, context) for type in types])

    def _leaf(self, type, context):
        fitting = [text for text, own in context.variables if own is type]
        if fitting and (isinstance(type, TypeVar) or chance(self._random, 0.9)):
            return recent(self._random, fitting)
        if isinstance(type, TensorType):
            return self._types.literal(type)
        return self._built(type, replace(context, depth=min(context.depth, 0) - 1))

    def _built(self, type, context):
        match type:
            case TupleType(fields):
                return _tuple([self._expression(field, context) for field in fields])
            case RefType(content):
                return f"ref({self._expression(content, context)})"
            case FuncType():
                return self._function_value(type, context)
            case DataType():
                constructors = self._types.constructors(type)
                name, fields = constructors[0] if context.depth < -1 else self._random.choice(constructors)
                return f"{name}({self._arguments(fields, context if self._fuel > 0 else context.deeper)})"
            case TensorType():
                return self._computed(type, context)
        return self._leaf(type, context)

    def _function_value(self, type, context):
        named = [
            name
            for name, own in self._callables(type.result).items()
            if matched(replace(own, type_params=()), type, own.type_params) is not None
        ]
        if named and chance(self._random, 0.5):
            return self._random.choice(named)
        params = self._variables(type.params)
        return f"fn {_signature(params, type.result)} {{\n{self._expression(type.result, context.having(*params))}\n}}"

    def _computed(self, type, context):
        random = self._random
        if type is BOOL:
            other = self._types.scalar()
            return f"({self._expression(other, context)} {random.choice(('<', '==', '>=', '!='))} {self._expression(other, context)})"
        if type.shape and chance(random, 0.3):
            whole, part = self._expression(type, context), self._expression(TensorType((), type.dtype), context)
            return f"maximum({whole}, {part})"
        if not type.shape and chance(random, 0.25):
            other = self._types.tensor()
            value = self._expression(other, context)
            return f'cast({f"max({value})" if other.shape else value}, dtype="{type.dtype}")'
        forms = (
            _FLOAT_FORMS
            if "float" in type.dtype
            else _INTEGER_FORMS + ("({a} / {b})", "mod({a}, {b})") * self._may_fail
        )
        return random.choice(forms).format(a=self._expression(type, context), b=self._leaf(type, context))

    def _let(self, type, context):
        (variable,) = self._variables([self._type(context)])
        value = self._expression(variable[1], context)
        return f"(let {variable[0]}: {variable[1]} = {value};\n{self._expression(type, context.having(variable))})"

    def _shared(self, type, context):
        """A node that may have any number of uses, in any scopes."""
        name, own = self._name("%"), self._type(context)
        value = self._expression(own, replace(context, depth=context.depth + 1))
        return f"({name} = {value};\n{self._expression(type, replace(context.having((name, own)), depth=context.depth + 1))})"

    def _conditional(self, type, context):
        return f"({_if(*[self._expression(each, context) for each in (BOOL, type, type)])})"

    def _matching(self, type, context):
        subjects = [each for each in context.variables if isinstance(each[1], DataType | TupleType)]
        if subjects and chance(self._random, 0.7):
            text, subject = recent(self._random, subjects)
        else:
            subject = self._types.data(context.type_params)
            subject = TupleType((subject, self._type(context))) if chance(self._random, 0.3) else subject
            text = self._expression(subject, context)
        is_partial, clauses = self._may_fail and chance(self._random, 0.3), []
        for depth in [
            *sorted(self._random.choices((1, 2, 3), k=self._random.randint(1, 3)))[::-1],
            *[0] * (not is_partial),
        ]:
            bound = []
            pattern = self._pattern(subject, depth, bound)
            clauses.append(f"{pattern} => {self._expression(type, context.having(*bound))}")
        return f"({_match('match?' if is_partial else 'match', text, clauses)})"

    def _pattern(self, type, depth, bound):
        if depth and isinstance(type, DataType):
            name, fields = self._random.choice(self._types.constructors(type))
            return f"{name}({', '.join([self._pattern(field, depth - 1, bound) for field in fields])})"
        if depth and isinstance(type, TupleType):
            return _tuple([self._pattern(field, depth - chance(self._random, 0.5), bound) for field in type.fields])
        if chance(self._random, 0.2):
            return "_"
        bound += self._variables([type])
        # An operator needs the type of its operand, which a subject such as `Nil` does not give.
        return bound[-1][0] + f": {type_text(type)}" * (isinstance(type, TensorType) or chance(self._random, 0.2))

    def _callables(self, result):
        constructors = self._types.constructors(result) if isinstance(result, DataType) else []
        return (
            self._prelude
            | self._functions
            | {name: FuncType(fields, result) for name, fields in constructors if fields}
        )

    def _call(self, type, context):
        known = self._functions if self._functions and chance(self._random, 0.5) else self._prelude
        fitting = {
            name: found
            for name, own in known.items()
            if (found := matched(own.result, type, own.type_params)) is not None
        }
        if not fitting:
            return None
        name = self._random.choice(list(fitting))
        instance = {each: fitting[name].get(each) or self._type(context) for each in known[name].type_params}
        call = f"{name}({self._arguments([substitute(param, instance) for param in known[name].params], context)})"
        if known[name].type_params and self._may_fail:  # nothing else tells the type of `@hd(Nil)`
            return f"(let {(variable := self._name())}: {type_text(type)} = {call}; {variable})"
        return call

    def _taken_apart(self, type, context):
        """A field of a tuple, the content of a reference, or the result of a function."""
        holders = [(text, own) for text, own in context.variables if type in _given_by(own)]
        if holders:
            text, holder = recent(self._random, holders)
        else:
            other = self._type(context)
            holder = self._random.choice((TupleType((other, type)), FuncType((other,), type)))
            (variable,) = self._variables([holder])
            text = f"(let {variable[0]}: {holder} = {self._expression(holder, context)}; {variable[0]})"
        if isinstance(holder, TupleType):
            return f"({text}).{holder.fields.index(type)}"
        return (
            f"ref_read({text})"
            if isinstance(holder, RefType)
            else f"({text})({self._arguments(holder.params, context)})"
        )

    def _write(self, type, context):
        if not (cells := [each for each in context.variables if isinstance(each[1], RefType)]):
            return None
        text, cell = recent(self._random, cells)
        write = (
            f"ref_write({text}, {self._expression(cell.content, context.having((f'ref_read({text})', cell.content)))})"
        )
        return write if type is UNIT else f"({write};\n{self._expression(type, context)})"

    def _count(self, context):
        return f"minimum({self._leaf(INT, context)}, 3)"

    def _stepping(self, type, context, callee):
        """A function of a count and a state, which calls `callee` with a lower count."""
        counter, state = params = self._variables([INT, type])
        again = f"{callee}({counter[0]} - 1, {self._expression(type, context.having(*params))})"
        return f"fn {_signature(params, type)} {{\n{_if(f'{counter[0]} <= 0', state[0], again)}\n}}"

    def _local_loop(self, type, context):
        name = self._name()
        return f"(let {name} = {self._stepping(type, context, name)};\n{name}({self._count(context)}, {self._leaf(type, context)}))"

    def _knot(self, type, context):
        """Recursion through a reference, which is a cycle on the heap."""
        cell, params = self._name(), self._variables([INT, type])
        start = f"let {cell} = ref(fn {_signature(params, type)} {{ {params[1][0]} }})"
        tie = f"ref_write({cell}, {self._stepping(type, context, f'ref_read({cell})')})"
        return f"({start};\n{tie};\nref_read({cell})({self._count(context)}, {self._leaf(type, context)}))"

    def _unfolded(self, type, context):
        if not (isinstance(type, DataType) and type.name == "List"):
            step = self._expression(FuncType((type,), type), context)
            return f"@iterate({step}, {self._count(context)})({self._leaf(type, context)})"
        (counter,) = params = self._variables([INT])
        more = f"Some(({counter[0]} - 1, {self._expression(type.args[0], context.having(counter))}))"
        step = f"fn {_signature(params, None)} {{\n{_if(f'{counter[0]} <= 0', 'None', more)}\n}}"
        return f"@unfold{self._random.choice('lr')}({step}, {self._count(context)})"


def _given_by(type):
    return (type.result,) if isinstance(type, FuncType) else type.parts if isinstance(type, TupleType | RefType) else ()


def _signature(params, result):
    listed = ", ".join(f"{name}: {type_text(type)}" for name, type in params)
    return f"({listed})" + (f" -> {type_text(result)}" if result else "")


def _tuple(texts):
    return f"({''.join(f'{text}, ' for text in texts)})"


def _if(condition, then, otherwise):
    return f"if ({condition}) {{\n{then}\n}} else {{\n{otherwise}\n}}"


def _match(keyword, subject, clauses):
    return "\n".join([f"{keyword} ({subject}) {{", *[f"{clause}," for clause in clauses], "}"])
