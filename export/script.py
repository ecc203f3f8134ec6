"""The order of an export's passes, and the script that comes of them."""

from __future__ import annotations

import textwrap
from functools import partial

from ..base.errors import CompileError, printable
from ..frontend.relax.printer import chained_if, member_names, print_relax
from ..frontend.relax.python_syntax import literal_text
from ..ir.expr import Apply, If, Node
from ..ir.limits import deep_recursion
from ..ir.module import Module
from ..ir.traversal import children, nodes_in, used_by
from ..passes.lowering.compile_matches import compile_matches
from ..passes.lowering.lift_closures import lift_closures
from ..passes.lowering.specialise import specialise
from ..passes.optimising.inline_primitives import inline_primitives
from ..passes.pipeline import decompose, run_passes
from ..passes.requested.drop_unused import drop_unreachable
from ..vm.executors.executor import own_functions
from .encode import encode_relax, encode_relay, tags_of
from .finishing import form_dataflow, infer_purity
from .library import Library
from .planning import keep_temporaries_of_branches
from .steps import run_in_steps
from .stock import Differences, for_stock_tvm
from .user_kernels import guard_user_kernels

_HEADER = """\
Relax for Apache TVM 0.27, written by batonvm. To run it:

    vm = tvm.relax.VirtualMachine(tvm.compile(Module, "llvm"), tvm.cpu())
    result = vm["main"](tvm.runtime.tensor(array), ...)

A tuple goes in as a Python tuple, and comes back as a sequence."""
_DATA = """
A data value is the pair (tag, fields): an int32 tensor of rank 0 that holds TAGS[constructor], and a tuple.

    def data(constructor, *fields):
        return tvm.runtime.tensor(numpy.int32(TAGS[constructor])), fields

Read one back as `tag, fields = result`, where `int(tag.numpy())` is its entry in TAGS."""
_OF_KERNELS = (
    "starts its buffers from garbage and not from zeros, checks no index or divisor, may run a parallel loop in any "
    "order, and leaves NaN, overflow and casts that are out of range to TVM"
)
_MAX_INDENTATION = 90


def exported(module: Module, verify: bool, unguarded: Differences | None) -> Module:
    """The module as stock TVM can build it. Given `unguarded`, it has no guards, and what differs is noted there."""
    if is_relay := not module.is_relax:
        module = run_passes(used_by(own_functions(module), module), (inline_primitives, compile_matches), verify)
    module = run_passes(module, [decompose], verify)
    _require_kernels(module)
    library = Library(module)
    steps = [
        *([] if is_relay else [specialise, compile_matches]),
        *([guard_user_kernels] if unguarded is None else []),
        partial(encode_relay if is_relay else encode_relax, library=library),
        drop_unreachable,
        lift_closures,
        partial(run_in_steps, library=library, has_sound_types=is_relay),
        drop_unreachable,
        partial(for_stock_tvm, unguarded=unguarded),
        keep_temporaries_of_branches,
        drop_unreachable,
    ]
    module = run_passes(module, steps)
    return run_passes(module, (infer_purity, form_dataflow), verify)


def _require_kernels(module: Module) -> None:
    for apply in nodes_in(module, Apply):
        if apply.operator.runs_in_python:
            advice = apply.operator.export_advice
            raise CompileError(f"`{apply.operator.name}` runs in Python, so it cannot be exported", apply.span, advice)
        if apply.operator.needs_vectors:
            message = f"`{apply.operator.name}` runs only in batonvm's own machine code"
            raise CompileError(message, apply.span, "export the module as it was before it was compiled")


def export_script(module: Module, verify: bool = False, plain: bool = False) -> str:
    unguarded: Differences = {_OF_KERNELS: set(module.kernels)} if module.kernels else {}
    with deep_recursion():
        relax, tags = exported(module, verify, unguarded if plain else None), tags_of(module)
        for function in relax.functions.values():
            _require_shallow(function, 0)
    names = member_names(relax)
    notes = [
        f"{name!a} is called {names[name]} here."
        for name, f in relax.sorted_functions()
        if names[name] != name and not f.is_private
    ]
    paragraphs = [_HEADER + _DATA * bool(tags), "\n".join(notes), _what_differs(unguarded) * plain]
    header = "\n\n".join(filter(None, paragraphs))
    comment = "".join(f"# {line}".rstrip() + "\n" for line in header.split("\n"))
    return f"{comment}\n{print_relax(relax, [f'TAGS = {literal_text(tags)}'])}"


def _what_differs(unguarded: Differences) -> str:
    if not unguarded:
        return "This script is plain, but none of its operators needs a guard: nothing differs from batonvm."
    lines = sorted(f"{', '.join(map(printable, sorted(names)))}: {what}." for what, names in unguarded.items())
    items = [textwrap.fill(line, 116, initial_indent="- ", subsequent_indent="  ") for line in lines]
    return "\n".join(["This script is plain: it has no guards. On TVM these differ from batonvm:", "", *items])


def _require_shallow(node: Node, indentation: int) -> None:
    """An `else` that holds only another `if` is printed as `elif`."""
    if not isinstance(node, If):
        for child in children(node):
            _require_shallow(child, indentation)
        return
    if indentation >= _MAX_INDENTATION:
        advice = "move the inner branches into a function of their own"
        raise CompileError(
            f"branches nest more than {_MAX_INDENTATION} deep here, which Python cannot parse", node.span, advice
        )
    _require_shallow(node.then, indentation + 1)
    _require_shallow(node.otherwise, indentation + (chained_if(node.otherwise) is None))
