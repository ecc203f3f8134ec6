"""What Python's ints and floats do beyond the four operations, and the rest of `math`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..functions.builtin import index, is_constant, refuse
from ..functions.maths import checked
from ..table import implements, outlined


@implements((int, "__pow__"), (float, "__pow__"))
def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, (int, float)):
        return NotImplemented
    if isinstance(base, float) or isinstance(exponent, float) or exponent < 0:
        return _real_power(float(base), float(exponent))
    if is_constant(exponent) and exponent == 2:
        return base * base
    return _whole_power(int(base), int(exponent))


def _real_power(base: float, exponent: float) -> float:
    if exponent < 0 and base == 0:
        raise ZeroDivisionError("0.0 cannot be raised to a negative power")
    if exponent % 1 != 0 and -math.inf < base < 0 and math.isfinite(exponent):
        raise ValueError("a negative number to a fractional power is complex, which compiled code cannot hold")
    return checked("pow", base, exponent)


@outlined
def _whole_power(base: int, exponent: int) -> int:
    result = 1
    while True:
        if exponent & 1:
            result *= base
        exponent //= 2
        if not exponent:
            return result
        base *= base


@implements(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else _modular_power(index(base), index(exp), index(mod))


@outlined
def _modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus <= 0 or exponent < 0:
        raise ValueError("in compiled code, pow() needs a positive modulus and an exponent that is not negative")
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = _modular_product(result, base, modulus)
        base, exponent = _modular_product(base, base, modulus), exponent // 2
    return result


def _modular_product(a: int, b: int, modulus: int) -> int:
    if modulus < 1 << 31:
        return a * b % modulus
    total = 0
    while b:
        if b & 1:
            total = (total - (modulus - a)) % modulus
        a, b = (a - (modulus - a)) % modulus, b // 2
    return total


@implements((int, "__lshift__"))
def _shift_left(number: int, count: Any) -> Any:
    if not isinstance(count, int):
        return NotImplemented
    if count < 0:
        raise ValueError("negative shift count")
    shifted = np.int64(number) << count
    if shifted >> count != number:
        raise OverflowError("an int has left 64 bits, which compiled code cannot hold")
    return int(shifted)


@implements((int, "__rshift__"))
def _shift_right(number: int, count: Any) -> Any:
    if not isinstance(count, int):
        return NotImplemented
    if count < 0:
        raise ValueError("negative shift count")
    return int(np.int64(number) >> count)


@implements((int, "__neg__"), (float, "__neg__"))
def _negative(number: Any) -> Any:
    return float(-np.float64(number)) if isinstance(number, float) else 0 - number


@implements((int, "__pos__"), (float, "__pos__"))
def _positive(number: Any) -> Any:
    return number if isinstance(number, float) else int(number)


@implements((int, "__invert__"), (bool, "__invert__"))  # a bool has its own from Python 3.12
def _inverted(number: int) -> int:
    return -1 ^ number


@implements((int, "__abs__"), (float, "__abs__"))
def _absolute(number: Any) -> Any:
    return math.fabs(number) if isinstance(number, float) else 0 - number if number < 0 else int(number)


@implements((int, "bit_length"))
def _bit_length(number: int) -> int:
    length, rest = 0, abs(number)
    while rest:
        length, rest = length + 1, rest >> 1
    return length


@implements((int, "bit_count"))
def _bit_count(number: int) -> int:
    count, rest = 0, abs(number)
    while rest:
        count, rest = count + 1, rest & rest - 1
    return count


@implements((float, "is_integer"))
def _is_integer(number: float) -> bool:
    return number % 1 == 0


@implements(divmod)
def _divmod(a: Any, b: Any, /) -> tuple[Any, Any]:
    return a // b, a % b


@implements(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return int(number if isinstance(number, (int, np.integer)) else np.rint(number))
    if isinstance(number, np.number):
        return np.round(number, ndigits)
    if isinstance(number, int):
        return int(number) if ndigits >= 0 else _rounded_whole(number, _whole_power(10, -ndigits))
    if ndigits < 0:
        raise ValueError("in compiled code, round() of a float needs a number of digits that is not negative")
    return float(f"{number:.{ndigits}f}")  # which goes by the exact decimal, as Python does


def _rounded_whole(number: int, unit: int) -> int:
    count, rest = divmod(number, unit)
    return (count + (2 * rest > unit or (2 * rest == unit and count % 2 == 1))) * unit


@implements(math.pow)
def _math_pow(x: Any, y: Any, /) -> float:
    if y < 0 and x == 0:
        raise ValueError("math domain error")
    return checked("pow", x, y)


@implements(math.log)
def _log(x: Any, base: Any = None, /) -> float:
    return checked("log", x) if base is None else checked("log", x) / checked("log", base)


@implements(math.hypot)
def _hypot(*coordinates: Any) -> float:
    length = 0.0
    for each in coordinates:
        length = float(np.hypot(length, float(each)))
    return length


@implements(math.dist)
def _distance(p: Any, q: Any, /) -> float:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        length = float(np.hypot(length, float(a) - float(b)))
    return length


@implements(math.erfc)
def _complementary_error(x: Any, /) -> float:
    return refuse("`math.erfc` is not supported", "write `1 - math.erf(x)`, which is less exact for a large `x`")


@implements(math.isclose)
def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    gap = abs(a - b)
    return a == b or (math.isfinite(gap) and (gap <= abs(rel_tol * a) or gap <= abs(rel_tol * b) or gap <= abs_tol))


@implements(math.gcd)
def _gcd(*integers: Any) -> int:
    divisor = 0
    for each in integers:
        rest = abs(index(each))
        while rest:
            divisor, rest = rest, divisor % rest
    return divisor


@implements(math.lcm)
def _lcm(*integers: Any) -> int:
    multiple = 1
    for each in integers:
        multiple = multiple and multiple // math.gcd(multiple, each) * abs(index(each))
    return multiple


@implements(math.isqrt)
def _whole_root(n: Any, /) -> int:
    if (n := index(n)) < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - (root * root > n)


@implements(math.factorial)
def _factorial(n: Any, /) -> int:
    return math.perm(n, n)


@implements(math.perm)
def _arrangements(n: Any, k: Any = None, /) -> int:
    n, k = index(n), index(n if k is None else k)
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    return math.prod(range(n - k + 1, n + 1)) if k <= n else 0


@implements(math.comb)
def _choices(n: Any, k: Any, /) -> int:
    n, k, count = index(n), index(k), 1
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    for step in range(1, min(k, n - k) + 1):
        common = math.gcd(count, step)
        count = count // common * ((n - step + 1) // (step // common))
    return count if k <= n else 0


@implements(math.prod)
def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@implements(math.fsum)
def _exact_sum(iterable: Any, /) -> float:
    """With the error of each addition carried along."""
    total = lost = 0.0
    for item in iterable:
        term = float(item)
        rounded = total + term
        lost += total - rounded + term if abs(total) >= abs(term) else term - rounded + total
        total = rounded
    return total + lost if math.isfinite(total) else total
