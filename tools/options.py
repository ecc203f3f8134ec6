"""What the commands share: the program and the arguments that their options name."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import api
from ..base.classes import dataclass
from ..frontend.files import read_tensors
from ..ir.module import Module
from ..vm.executors.executor import find_function, in_parameter_order, own_functions
from .literals import read_argument

if TYPE_CHECKING:
    from .parameters import Arguments, ClassName, EntryName, File, Inputs, Seed, Weights


def misuse(message: str) -> Exception:
    import typer  # on first use, to keep start-up short

    return typer.BadParameter(message)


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
                raise misuse(f"the output would overwrite {what}")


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
            from ..vm.diagnosis.random_inputs import RandomInputs  # on first use, to keep start-up short

            random = RandomInputs(module, self.seed)
            named |= {p.name: random.for_parameter(p) for p in function.params[len(given) :] if p.name not in named}
        return in_parameter_order(self.function, function, given, named)

    def trial(self, module: Module) -> tuple[str, tuple[Any, ...], int | None]:
        """The function, its arguments, and the seed if those are random."""
        is_random = not self.has_arguments and bool(find_function(own_functions(module), self.function).params)
        return self.function, self.arguments(module, is_random), self.seed if is_random else None
