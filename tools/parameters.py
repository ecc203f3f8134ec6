"""The options that the commands share, as Typer is to parse them."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from ..base.errors import nearest, printable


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


def add_command(app: typer.Typer, command: Callable[..., None]) -> None:
    """Typer wants a parameter for each option. So the first, a class of `options.py`, gives way to its fields."""
    first, *own = inspect.signature(command).parameters.values()
    hints = get_type_hints(first.annotation, localns=globals(), include_extras=True)
    shared = {
        name: each.replace(annotation=hints[name])
        for name, each in inspect.signature(first.annotation).parameters.items()
    }

    def run(**given: Any) -> None:
        command(first.annotation(**{name: given.pop(name) for name in shared}), **given)

    options = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    vars(run)["__signature__"] = inspect.Signature(options)
    run.__annotations__ = {each.name: each.annotation for each in options}
    app.command(command.__name__, help=command.__doc__, context_settings={"ignore_unknown_options": "args" in shared})(
        run
    )
