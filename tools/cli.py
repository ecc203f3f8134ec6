"""The `batonvm` command. What only one command needs is imported there, so that `run` starts quickly."""

import os
import re
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from .. import api
from ..frontend.files import module_text, read_tensors, signature_text
from ..ir.atomic import write_atomically
from ..ir.errors import Error, printable
from ..ir.limits import deep_recursion
from ..ir.module import Module
from ..kernels import jit
from ..passes.pipeline import PASSES, passes_up_to, run_passes, verification_is_on
from ..vm import comparison
from ..vm.compiled import compile_program
from ..vm.executable import EXECUTORS
from ..vm.executor import find_function, in_parameter_order, own_functions
from ..vm.program import disassemble
from ..vm.random_inputs import RandomInputs
from ..vm.translate import translate
from .literals import read_argument, result_text
from .progress import showing_progress
from .results import save_result

app = typer.Typer(
    help="Compile and run functional tensor programs written in Relay or Relax.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ExecutorKind = StrEnum("ExecutorKind", list(EXECUTORS))
PassName = StrEnum("PassName", {name: name for name in PASSES})

File = Annotated[
    Path, typer.Argument(metavar="FILE", help="Relay text, TVMScript, or a module that TVM's save_json wrote.")
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ARG",
        help="A .npy file or a literal for each parameter: 3, -1.5, '[[1, 2], [3, 4]]', '(1, True)', 'Cons(1, Nil)'.",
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
_AS_TVM = Path(__file__).parent.parent / "compat" / "_path"
TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def run(
    file: File,
    args: Arguments = None,
    entry: EntryName = "main",
    executor: Annotated[ExecutorKind, typer.Option(help="Machine code, its bytecode, or the reference.")] = "vm",  # type: ignore[valid-type]
    params: Weights = None,
    class_name: ClassName = None,
    inputs: Inputs = None,
    random: Annotated[bool, typer.Option("--random", help="Make up the arguments that are not given.")] = False,
    seed: Seed = 0,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the result as a .npz file.")] = None,
) -> None:
    """Compile a program, call a function of it and print the result."""
    _refuse_unknown_options([str(file), *(args or ())])
    with showing_progress():
        module, entry = _with_entry(_load(file, params, entry, class_name), entry)
        values = _arguments(module, entry, args, inputs, seed if random else None)
        function = EXECUTORS[executor](module, [entry], verification_is_on())[entry]
    result = function(*values)
    if output:
        save_result(result, output)
    else:
        print(result_text(result, elide=sys.stdout.isatty()))


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def compare(
    file: File,
    args: Arguments = None,
    entry: EntryName = "main",
    params: Weights = None,
    class_name: ClassName = None,
    inputs: Inputs = None,
    seed: Seed = 0,
) -> None:
    """Check the vm against the reference, on random arguments if none is given."""
    _refuse_unknown_options([str(file), *(args or ())])
    module = _load(file, params, entry, class_name)
    report = comparison.compare(module, *_trial(module, entry, args, inputs, seed))
    print(report)
    raise typer.Exit(0 if report else 1)


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def export(
    file: File,
    args: Arguments = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Else it is printed.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Run the script beside the original.")] = False,
    entry: EntryName = "main",
    params: Weights = None,
    class_name: ClassName = None,
    inputs: Inputs = None,
    seed: Seed = 0,
) -> None:
    """Write a script that stock TVM 0.27 builds and runs. Arguments are for --verify, and random if none is given."""
    from ..export.script import RecursionWarning, export_script
    from ..export.verify import verify_export

    _refuse_unknown_options([str(file), *(args or ())])
    if (args or inputs) and not verify:
        raise typer.BadParameter("arguments are used only with --verify")
    if output and output.exists() and file.exists() and output.samefile(file):
        raise typer.BadParameter("the output would overwrite the program")
    module = _load(file, params, entry, class_name)
    with warnings.catch_warnings(record=True, action="always", category=RecursionWarning) as caught:
        script = export_script(module, verification_is_on())
    for warning in caught or ():
        print(f"warning: {warning.message}", file=sys.stderr)
    report = verify_export(module, script, *_trial(module, entry, args, inputs, seed)) if verify else None
    if output:
        write_atomically(output, lambda stream: stream.write(script.encode()))
    else:
        print(script, end="")
    if report is not None:
        print(report, file=sys.stdout if output else sys.stderr)
        raise typer.Exit(0 if report else 1)


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def profile(
    file: File,
    args: Arguments = None,
    entry: EntryName = "main",
    params: Weights = None,
    class_name: ClassName = None,
    inputs: Inputs = None,
    seed: Seed = 0,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="How often to call the function.")] = 1,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows to show.")] = 30,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a trace for Perfetto.")] = None,
) -> None:
    """Show time, calls and memory by kernel and function. Arguments that are not given are random."""
    from ..vm.profiling import MAX_TRACED_EVENTS, ProfilingExecutor
    from .profile import profile_table, profile_trace

    _refuse_unknown_options([str(file), *(args or ())])
    with showing_progress():
        module, entry = _with_entry(_load(file, params, entry, class_name), entry)
        values = _arguments(module, entry, args, inputs, seed)
        function = ProfilingExecutor(module, [entry], verification_is_on())[entry]
    for _ in range(repeat):
        function(*values)
    measured = cast(ProfilingExecutor, function.executor.specialised(entry, values)[0]).profile
    print(profile_table(measured, top))
    if trace:
        write_atomically(trace, lambda stream: stream.write(profile_trace(measured)))
        if not measured.is_whole:
            print(f"warning: the trace holds only the first {MAX_TRACED_EVENTS:,} events", file=sys.stderr)


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def reduce(
    file: File,
    args: Arguments = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Else it is printed.")] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Keep this failing. A path replaces {}, or is appended."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=86400, metavar="SECONDS", help="A first run that takes longer hangs.")
    ] = 60,
    entry: EntryName = "main",
    params: Weights = None,
    class_name: ClassName = None,
    inputs: Inputs = None,
    seed: Seed = 0,
) -> None:
    """Shrink a program while it fails or the executors differ, on random arguments if none is given."""
    from .reduce_command import Call, reduce_program

    _refuse_unknown_options([str(file), *(args or ())])
    if output and output.exists() and file.exists() and output.samefile(file):
        raise typer.BadParameter("the output would overwrite the program")
    module, entry = _with_entry(_load(file, params, entry, class_name), entry)
    call = Call(entry, args or (), inputs, seed, lambda candidate: _trial(candidate, entry, args, inputs, seed)[1])
    reduce_program(module, call, check, timeout, output)


@app.command()
def check(file: File, entry: EntryName = "main", params: Weights = None, class_name: ClassName = None) -> None:
    """Parse and type-check a program, and print the signature of each function."""
    module = _load(file, params, entry, class_name)
    for name in own_functions(module):
        print(signature_text(module, name))


@app.command()
def show(
    file: File,
    after: Annotated[PassName | None, typer.Option(metavar="PASS", help=f"One of {', '.join(PASSES)}.")] = None,  # type: ignore[valid-type]
    bytecode: Annotated[bool, typer.Option("--bytecode", help="Show the bytecode.")] = False,
    llvm: Annotated[bool, typer.Option("--llvm", help="Show the optimised LLVM IR.")] = False,
    entry: EntryName = "main",
    params: Weights = None,
    class_name: ClassName = None,
) -> None:
    """Print a program as it is read, after a pass, or compiled."""
    if bool(after) + bytecode + llvm > 1:
        raise typer.BadParameter("give only one of --after, --bytecode and --llvm")
    module, verify = _load(file, params, entry, class_name), verification_is_on()
    if bytecode or llvm:
        program = compile_program(module, list(own_functions(module)), verify)
        with deep_recursion():
            print(
                disassemble(program)
                if bytecode
                else "\n".join(str(jit.optimised(unit)) for unit in translate(program).units())
            )
    else:
        print(module_text(run_passes(module, passes_up_to(after) if after else (), verify)), end="")


@app.command(
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False, "help_option_names": ["--help"]}
)
def python(
    words: Annotated[list[str] | None, typer.Argument(metavar="SCRIPT [ARG...] | -m MODULE [ARG...]")] = None,
) -> None:
    """Run Python with `tvm` meaning batonvm.compat."""
    additions = {"PYTHONPATH": (str(_AS_TVM), os.pathsep), "PYTEST_PLUGINS": ("tvm.testing.plugin", ",")}
    for name, (value, separator) in additions.items():
        os.environ[name] = separator.join(filter(None, [value, os.environ.get(name)]))
    os.execv(sys.executable, [sys.executable, *(words or ())])


def _refuse_unknown_options(words: list[str]) -> None:
    """These commands let unknown options through, so that `-1.5` can be an argument."""
    for word in words:
        if re.match(r"-(?![\d.]|inf|nan)", word):
            raise typer.BadParameter(f"No such option: {printable(word)}")


def _load(file: Path, params: Path | None, entry: str, class_name: str | None) -> Module:
    return api.unwrap(api.load(file, params, entry=entry.removeprefix("@"), module=class_name))


def _with_entry(module: Module, entry: str) -> tuple[Module, str]:
    entry = entry.removeprefix("@")
    find_function(own_functions(module), entry)
    return module, entry


def _trial(
    module: Module, entry: str, args: list[str] | None, inputs: Path | None, seed: int
) -> tuple[str, Any, int | None]:
    """The entry, its arguments, and the seed if those are random."""
    module, entry = _with_entry(module, entry)
    random_seed = None if args or inputs or not module.functions[entry].params else seed
    return entry, _arguments(module, entry, args, inputs, random_seed), random_seed


def _arguments(module: Module, entry: str, args: list[str] | None, inputs: Path | None, seed: int | None) -> Any:
    """With a seed, what is not given is random."""
    function, given = module.functions[entry], [read_argument(text) for text in args or ()]
    named = read_tensors(inputs) if inputs else {}
    if seed is not None:
        random = RandomInputs(module, seed)
        named |= {p.name: random.for_parameter(p) for p in function.params[len(given) :] if p.name not in named}
    return in_parameter_order(entry, function, given, named)


def main() -> None:
    try:
        app(prog_name="batonvm")
    except (Error, OSError, UnicodeEncodeError) as error:  # the last two from printing the result
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
