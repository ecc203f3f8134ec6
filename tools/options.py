"""What the commands share: their options, and the program and the arguments that those name."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import api
from ..base.errors import nearest, printable
from ..frontend.files import read_tensors
from ..ir.module import Module
from ..vm.diagnosis.random_inputs import RandomInputs
from ..vm.executors.executor import find_function, in_parameter_order, own_functions
from .literals import read_argument


def _unless_option(context: typer.Context, value: Any) -> Any:
    """Commands with arguments let unknown options through to here, so that `-1.5` can be an argument."""
    for word in map(str, value if isinstance(value, list | tuple) else [value]):
        if context.ignore_unknown_options and re.match(r"-(?![\d.]|(?i:inf|nan))", word):
            known = [name for param in context.command.params for name in param.opts if name.startswith("--")]
            hint = nearest(word.partition("=")[0].lstrip("-"), [name.removeprefix("--") for name in known], "--")
            context.fail(f"No such option: {printable(word)}" + f"; {hint}" * bool(hint))
    return value


File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="Relay text, TVMScript, an ONNX model, or a module that TVM's save_json wrote.",
        callback=_unless_option,
    ),
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ARG",
        help="A .npy file or a literal for each parameter: 3, -1.5, '[[1, 2], [3, 4]]', '(1, True)', 'Cons(1, Nil)'.",
        callback=_unless_option,
    ),
]
EntryName = Annotated[str, typer.Option("--entry", metavar="NAME", help="The function to call.")]
Weights = Annotated[
    Path | None,
    typer.Option("--params", metavar="FILE", help="Weights (.params or .npz), bound to parameters by name."),
]
Inputs = Annotated[Path | None, typer.Option("--inputs", metavar="FILE", help="Arguments by name, in a .npz file.")]
ClassName = Annotated[
    str | None, typer.Option("--module", metavar="NAME", help="The class to read, if a script has several.")
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random arguments.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Else it is printed.")]


def refuse_overwriting(file: Path, output: Path | None) -> None:
    if output and output.exists() and file.exists() and output.samefile(file):
        raise typer.BadParameter("the output would overwrite the program")


def loaded(file: Path, params: Path | None, entry: str, class_name: str | None) -> Module:
    return api.unwrap(api.load(file, params, entry=entry.removeprefix("@"), module=class_name))


def with_entry(module: Module, entry: str) -> tuple[Module, str]:
    entry = entry.removeprefix("@")
    find_function(own_functions(module), entry)
    return module, entry


def trial(
    module: Module, entry: str, args: list[str] | None, inputs: Path | None, seed: int
) -> tuple[str, Any, int | None]:
    """The entry, its arguments, and the seed if those are random."""
    module, entry = with_entry(module, entry)
    random_seed = None if args or inputs or not module.functions[entry].params else seed
    return entry, arguments(module, entry, args, inputs, random_seed), random_seed


def arguments(module: Module, entry: str, args: list[str] | None, inputs: Path | None, seed: int | None) -> Any:
    """With a seed, what is not given is random."""
    constructors = {each.name for definition in module.types.values() for each in definition.constructors}
    function, given = module.functions[entry], [read_argument(text, constructors) for text in args or ()]
    named = read_tensors(inputs) if inputs else {}
    if seed is not None:
        random = RandomInputs(module, seed)
        named |= {p.name: random.for_parameter(p) for p in function.params[len(given) :] if p.name not in named}
    return in_parameter_order(entry, function, given, named)
