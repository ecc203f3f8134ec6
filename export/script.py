"""The order of an export's passes, and the script that comes of them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ..base.atomic import write_atomically
from ..base.errors import CompileError, printable
from ..base.names import NameSupply
from ..frontend.relax.printer import MAX_INLINE_ELEMENTS, chained_if, member_names, parameter_names, print_relax
from ..frontend.relax.python_syntax import literal_text
from ..frontend.relax.weight_files import WEIGHTS, loading_line
from ..frontend.relay.tensor_records import params_pieces
from ..ir.expr import Apply, Binding, Constant, If, Node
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


@dataclass(frozen=True)
class Script:
    text: str
    weights_file: str = ""  # its name, if the script reads one
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    def save_weights(self, folder: Path) -> None:
        if self.weights_file:
            write_atomically(
                folder / self.weights_file, lambda file: file.writelines(params_pieces(self.weights, True))
            )


def export_script(
    module: Module, verify: bool = False, plain: bool = False, weights_file: str = "", least_bytes: int = 0
) -> Script:
    """The weights go into `weights_file`, if that is given and they take `least_bytes`."""
    unguarded: Differences = {_OF_KERNELS: set(module.kernels)} if module.kernels else {}
    with deep_recursion():
        relax, tags = exported(module, verify, unguarded if plain else None), tags_of(module)
        for function in relax.functions.values():
            _require_shallow(function, 0)
    weights = _named_weights(relax) if weights_file else {}
    if not weights_file or sum(array.nbytes for array in weights.values()) < least_bytes:
        weights, weights_file = {}, ""
    beside = f"The weights are in {weights_file!a}, which must stay beside this script." * bool(weights_file)
    paragraphs = [_HEADER + _DATA * bool(tags), beside, "\n".join(_renamings(relax)), _what_differs(unguarded) * plain]
    header = "\n\n".join(filter(None, paragraphs))
    comment = "".join(f"# {line}".rstrip() + "\n" for line in header.split("\n"))
    definitions = [f"import tvm\nfrom pathlib import Path\n\n{loading_line(weights_file)}"] * bool(weights_file)
    stored = {id(array): f"R.const({WEIGHTS}[{literal_text(name)}])" for name, array in weights.items()}
    text = print_relax(relax, [*definitions, f"TAGS = {literal_text(tags)}"], stored)
    return Script(f"{comment}\n{text}", weights_file, weights)


def _named_weights(module: Module) -> dict[str, np.ndarray]:
    """The constants that are too long to write out. One that has a variable has its name."""
    hints = {
        id(each.value.value): each.var.name for each in nodes_in(module, Binding) if isinstance(each.value, Constant)
    }
    arrays = {id(each.value): each.value for _, f in module.sorted_functions() for each in nodes_in(f, Constant)}
    names = NameSupply()
    large = [array for array in arrays.values() if array.size > MAX_INLINE_ELEMENTS]
    return {names.fresh(printable(hints.get(id(array)) or "constant")): array for array in large}


def _renamings(module: Module) -> Iterator[str]:
    names = member_names(module)
    for name, function in module.sorted_functions():
        if not function.is_private:
            yield from [f"{name!a} is called {names[name]} here."] * (names[name] != name)
            for param, new in zip(function.params, parameter_names(function), strict=True):
                yield from [f"The parameter {param.name!a} of {names[name]} is called {new} here."] * (
                    new != param.name
                )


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
