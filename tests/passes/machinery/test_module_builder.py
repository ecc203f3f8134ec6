import batonvm
from batonvm.api import unwrap
from batonvm.ir.equality import structurally_equal
from batonvm.ir.module import Module
from batonvm.passes.machinery.module_builder import ModuleBuilder
from hypothesis import given
from hypothesis import strategies as st
from support import script

BODIES = ["{x} + {x}", "{x} * {x}", "{x} + R.const(1.0)", "{x} + R.const(2.0)", "R.shape(['{n}'])"]


def spelling(body, x, n):
    text = f'@R.function(private=True)\ndef f({x}: R.Tensor(("{n}",), "float32")): return {body.format(x=x, n=n)}'
    return unwrap(batonvm.parse(script(text))).functions["f"]


FUNCTIONS = [[spelling(body, x, n) for x, n in ("xn", "ym")] for body in BODIES]
NAMES, KINDS = st.sampled_from(["a", "a1", "b", "c"]), st.integers(0, len(BODIES) - 1)


@given(
    st.dictionaries(NAMES, KINDS),
    st.lists(st.tuples(st.sampled_from(["add", "update", "remove"]), NAMES, KINDS, st.integers(0, 1)), max_size=30),
)
def test_the_builder_agrees_with_a_plain_model(model, steps):
    builder = ModuleBuilder(
        Module(is_relax=True).with_functions({name: FUNCTIONS[kind][0] for name, kind in model.items()})
    )

    def first_of(kind):
        return min((name for name in model if model[name] == kind), default=None)

    for action, name, kind, variant in steps:
        if action == "add":
            expected = first_of(kind) or next(
                new for new in [name, *[f"{name}{n}" for n in range(1, 99)]] if new not in model
            )
            assert builder.add(FUNCTIONS[kind][variant], name) == expected
            model[expected] = kind
        elif action == "update":
            builder.update(name, FUNCTIONS[kind][variant])
            model[name] = kind
        else:
            builder.remove(name)
            model.pop(name, None)
        assert [builder.find(spellings[1]) for spellings in FUNCTIONS] == [
            first_of(kind) for kind in range(len(BODIES))
        ]
    assert set(builder.module.functions) == set(model)
    assert all(structurally_equal(builder[name], FUNCTIONS[kind][0]) for name, kind in model.items())


def test_a_public_function_is_never_shared():
    module = unwrap(batonvm.parse(script("def f(x: R.Tensor): return x")))
    assert ModuleBuilder(module).add(module.functions["f"], "f") == "f1"
