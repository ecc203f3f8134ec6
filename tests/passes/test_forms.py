"""Each pass declares the forms that it needs and leaves, and verification holds it to them."""

from dataclasses import replace

import batonvm
import pytest
from batonvm.api import unwrap
from batonvm.base.errors import InternalError
from batonvm.ir.expr import Block
from batonvm.passes.machinery.forms import CHECKED, Form, compiler_pass
from batonvm.passes.pipeline import CHECKING, COMPILING, COMPILING_UNFOLDED, PASSES, REFERENCE, run_passes
from pyrsistent import pvector
from support import script

NESTED_MATCH = "def @main(%x: Option[Option[int32]]) { match (%x) { Some(Some(%v)) => %v, _ => 0 } }"
LOCAL_FUNCTION = "def @main(%x: int32) { fn (%y: int32) { %x + %y } }"
PRIMITIVE = "def @main(%x: int32) { (fn (%y: int32, Primitive=1) { %y + %y })(%x) }"
SYMBOLIC = script('def main(x: R.Tensor(("n",), "float32")): return x + x')


def parsed(text):
    return unwrap(batonvm.parse(text))


@pytest.mark.parametrize("passes", [REFERENCE, COMPILING, COMPILING_UNFOLDED])
def test_a_pipeline_gives_each_pass_what_it_needs(passes):
    held = set()
    for step in (*CHECKING, *passes):
        assert held >= set(step.contract.needs), step.__name__
        held = step.contract.after(held)


@pytest.mark.parametrize(
    ("name", "text", "form"),
    [
        ("ownership", NESTED_MATCH, Form.FLAT_MATCHES),
        ("ownership", LOCAL_FUNCTION, Form.CLOSED),
        ("fuse", PRIMITIVE, Form.UNFUSED),
        ("fold_constants", SYMBOLIC, Form.EXPLICIT),
    ],
)
def test_a_pass_that_runs_too_early_is_named(name, text, form):
    with pytest.raises(InternalError, match=f"the pass {name} cannot take the module.*{form.value}"):
        run_passes(parsed(text), [PASSES[name]], verify=True)


def test_a_form_that_is_promised_must_hold():
    @compiler_pass(needs=CHECKED, leaves=[Form.FLAT_MATCHES])
    def idle(module):
        return module

    with pytest.raises(InternalError, match=f"the pass idle broke the module.*{Form.FLAT_MATCHES.value}"):
        run_passes(parsed(NESTED_MATCH), [idle], verify=True)


def test_a_later_pass_must_keep_a_form():
    original = parsed(NESTED_MATCH)

    @compiler_pass(needs=CHECKED)
    def undo(module):
        return original

    with pytest.raises(InternalError, match="the pass undo broke the module"):
        run_passes(original, [PASSES["compile_matches"], undo], verify=True)


def test_the_first_forms_are_checked_too():
    module = parsed("def @main(%x: int32) { %x + 1 }")
    main = module.functions["main"]
    nested = replace(main, body=Block(pvector(), main.body.bindings[0].value))
    with pytest.raises(InternalError, match=Form.NAMED.value):
        run_passes(module.with_functions({"main": nested}), [PASSES["dedup"]], verify=True)
    with pytest.raises(InternalError, match=Form.BOUND_ONCE.value):
        run_passes(module.with_functions({"copy": main}), [PASSES["well_formed"]], verify=True)
