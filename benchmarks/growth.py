"""How the time from text to result grows with the length of a program."""

import batonvm
import numpy as np

SHORT, LONG, TARGET = 1_000, 10_000, 15
OPERATORS = ("add", "subtract", "multiply", "bitwise_xor")
START = np.arange(1, 5, dtype="int32")


def steps(count, reach):
    """(operator, left operand, right operand) for each binding. The first two values are the parameters."""
    random = np.random.default_rng(count)
    return [(random.choice(OPERATORS), n - 1, max(0, n - 2 - random.integers(reach))) for n in range(2, count + 2)]


def program(plan, as_graph):
    def name(number):
        return f"%{number}" if as_graph and number > 1 else f"%v{number}"

    keyword = "" if as_graph else "let "
    lines = [f"{keyword}{name(n)} = {op}({name(a)}, {name(b)});" for n, (op, a, b) in enumerate(plan, 2)]
    return "\n".join(
        ["def @main(%v0: Tensor[(4), int32], %v1: Tensor[(4), int32]) {", *lines, name(len(plan) + 1), "}"]
    )


def best_time(seconds, count, as_graph):
    plan = steps(count, reach=5 if as_graph else 1)
    text, values = program(plan, as_graph), [START, START + 2]
    for operator, left, right in plan:
        values.append(getattr(np, operator)(values[left], values[right]))

    def text_to_result():
        np.testing.assert_array_equal(batonvm.compile(batonvm.parse(text))["main"](*values[:2]), values[-1])

    return min(seconds(text_to_result) for _ in range(3))


def run(seconds):
    print(f"\n{'bindings':31}{f'{SHORT:,}: s':>9}{f'{LONG:,}: s':>11}{'ratio':>6}")
    holds = True
    for label, as_graph in (("as lets", False), ("as a shared graph", True)):
        short, long = best_time(seconds, SHORT, as_graph), best_time(seconds, LONG, as_graph)
        holds &= long / short < TARGET
        verdict = "holds" if long / short < TARGET else "MISSED"
        print(f"{label:31}{short:9.2f}{long:9.2f}{long / short:8.2f}  under {TARGET}: {verdict}")
    return holds
