"""What the commands share: their options, and the program and the arguments that those name."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class ProgramOptions:
    """The options that name a program."""

    file: File
    entry: EntryName = "main"
    params: Weights = None
    class_name: ClassName = None

    @property
    def function(self) -> str:
        return self.entry.removeprefix("@")

    def loaded(self) -> Module:
        return api.unwrap(api.load(self.file, self.params, entry=self.function, module=self.class_name))

    def refuse_overwriting(self, output: Path | None) -> None:
        for given, what in ((self.file, "the program"), (self.params, "its weights")):
            if output and output.exists() and given and given.exists() and output.samefile(given):
                raise typer.BadParameter(f"the output would overwrite {what}")


@dataclass(frozen=True)
class CallOptions(ProgramOptions):
    """Also those that say how to call it."""

    args: Arguments = None
    inputs: Inputs = None
    seed: Seed = 0

    @property
    def has_arguments(self) -> bool:
        return bool(self.args or self.inputs)

    def arguments(self, module: Module, fills_in: bool) -> tuple[Any, ...]:
        """With `fills_in`, what is not given is random."""
        function = find_function(own_functions(module), self.function)
        constructors = {each.name for each in module.constructors()}
        given = [read_argument(text, constructors) for text in self.args or ()]
        named = read_tensors(self.inputs) if self.inputs else {}
        if fills_in:
            random = RandomInputs(module, self.seed)
            named |= {p.name: random.for_parameter(p) for p in function.params[len(given) :] if p.name not in named}
        return in_parameter_order(self.function, function, given, named)

    def trial(self, module: Module) -> tuple[str, tuple[Any, ...], int | None]:
        """The function, its arguments, and the seed if those are random."""
        is_random = not self.has_arguments and bool(find_function(own_functions(module), self.function).params)
        return self.function, self.arguments(module, is_random), self.seed if is_random else None


def add_command(app: typer.Typer, command: Callable[..., None]) -> None:
    """Typer wants a parameter for each option. So the first, one of the classes above, gives way to its fields."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    def run(**given: Any) -> None:
        command(first.annotation(**{name: given.pop(name) for name in shared}), **given)

    options = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    vars(run)["__signature__"] = inspect.Signature(options)
    run.__annotations__ = {each.name: each.annotation for each in options}
    app.command(command.__name__, help=command.__doc__, context_settings={"ignore_unknown_options": "args" in shared})(
        run
    )
