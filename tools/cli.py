"""The `batonvm` command. What only one command needs is imported there, so that `run` starts quickly."""

import json
import os
import sys
from contextlib import nullcontext, redirect_stdout
from enum import Enum, StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import api
from ..base.atomic import write_atomically
from ..base.errors import known_as
from ..base.progress import showing_progress
from ..deploy import LIBRARY_SUFFIXES
from ..frontend.notation import module_text, signature_text
from ..ir.limits import deep_recursion
from ..kernels import jit
from ..passes.pipeline import PASSES, passes_up_to, run_passes, verification_is_on
from ..vm.bytecode.program import Program, disassemble
from ..vm.executable import EXECUTORS, Executable
from ..vm.executors.compiled import compile_program
from ..vm.executors.executor import own_functions
from ..vm.llvm.translate import translate
from .options import CallOptions, ProgramOptions
from .parameters import Output, add_command
from .results import OTHER_FORMATS, save_result
from .running import prepared_call, print_result, runnable
from .start import running_command

app = typer.Typer(
    help="Compile and run functional tensor programs in Relay, Relax or ONNX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ExecutorKind = StrEnum("ExecutorKind", list(EXECUTORS))
PassName = StrEnum("PassName", {name: name for name in PASSES})

_AS_TVM = Path(__file__).parent.parent / "compat" / "_path"
command = partial(add_command, app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"batonvm {version('batonvm')}")
        raise typer.Exit


@app.callback()
def _before_a_command(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


@command
def run(
    call: CallOptions,
    executor: Annotated[
        ExecutorKind | None, typer.Option(help="Machine code (the default), its bytecode, or the reference.")
    ] = None,
    random: Annotated[bool, typer.Option("--random", help="Make up the arguments that are not given.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the result as a .npy or .npz file.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show each instruction and its values, on bytecode.")] = False,
    watch: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Show each value of this variable.")] = None,
) -> None:
    """Call a function and print its result. FILE may be a saved executable too."""
    call.refuse_overwriting(output)
    if output and output.suffix.lower() in OTHER_FORMATS:
        raise typer.BadParameter(f"--output writes .npy and .npz files, not {output.suffix}")
    kind = _tracing(executor) if trace else EXECUTORS[executor or "vm"]
    result = prepared_call(call, kind, random, watch)()
    if output:
        save_result(result, output)
    else:
        print_result(result)


def _tracing(executor: str | None) -> type:
    from .tracing import TracingExecutor

    if executor not in (None, "bytecode"):
        raise typer.BadParameter(f"--trace runs on bytecode, not on {executor}")
    return TracingExecutor


@command
def compile(
    program: ProgramOptions,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .bvm file, or a .so, .dylib or .o. Else FILE with .bvm."
        ),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="TRIPLE", help="Of a library: aarch64-linux-gnu, say.")] = None,
    cpu: Annotated[str | None, typer.Option(metavar="NAME", help="Of a library: x86-64-v3, cortex-a76, say.")] = None,
    function: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="One that a library offers. Else it offers all that it can."),
    ] = None,
    prefix: Annotated[str | None, typer.Option(metavar="NAME", help="Of a library's names. Else the file's.")] = None,
) -> None:
    """Save an executable, or a library for C. `run` takes the first as FILE, and the second comes with its header."""
    if output and output.suffix in LIBRARY_SUFFIXES:
        program.refuse_overwriting(output)
        names = [name.removeprefix("@") for name in function or [program.function] * (program.function != "main")]
        module = api.Module(program.loaded())
        return api.compile_library(module, output, target=target, cpu=cpu, functions=names or None, prefix=prefix)
    if output and output.suffix.lower() != ".bvm":
        raise typer.BadParameter("the output's name must end in .bvm, .so, .dylib or .o")
    if target or cpu or function or prefix:
        raise typer.BadParameter(
            "--target, --cpu, --function and --prefix are for a library: a .bvm file runs on any CPU"
        )
    with showing_progress():
        executable = Executable(program.loaded(), "vm", verification_is_on())
        executable.save(output or program.file.with_suffix(".bvm"))


@command
def compare(
    call: CallOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check the vm against the reference. A difference is traced to its cause. Without arguments they are random."""
    from ..vm.diagnosis import comparison

    module = call.loaded()
    with redirect_stdout(sys.stderr) if as_json else nullcontext():  # the program may print
        report = comparison.compare(module, *call.trial(module), blames=True)
    print(json.dumps(report.as_dict(), indent=2) if as_json else report)
    raise typer.Exit(0 if report else 1)


class WeightsPlace(Enum):
    auto, beside, inline = "auto", "beside", "inline"


_LARGE_WEIGHTS = 1 << 20  # bytes


@command
def export(
    call: CallOptions,
    output: Output = None,
    verify: Annotated[bool, typer.Option("--verify", help="Run the script beside the original.")] = False,
    plain: Annotated[
        bool, typer.Option("--plain", help="Use TVM's bare operators; the header lists what differs.")
    ] = False,
    weights: Annotated[
        WeightsPlace, typer.Option(help="In the script, or in NAME_weights.params beside it. auto: beside from 1 MiB.")
    ] = WeightsPlace.auto,
) -> None:
    """Write a script that stock TVM 0.27 builds and runs. Arguments are for --verify, and random if none is given."""
    from ..export.script import export_script
    from ..export.verify import verify_export

    if call.has_arguments and not verify:
        raise typer.BadParameter("arguments are used only with --verify")
    is_file = output is not None and (output.is_file() or not output.exists())  # and no pipe or device
    if weights is WeightsPlace.beside and not is_file:
        raise typer.BadParameter("--weights beside needs a file as --output")
    beside = output.with_name(f"{output.stem}_weights.params") if output and is_file else None
    call.refuse_overwriting(output)
    module, file_name = call.loaded(), beside.name if beside and weights is not WeightsPlace.inline else ""
    script = export_script(
        module, verification_is_on(), plain, file_name, _LARGE_WEIGHTS * (weights is WeightsPlace.auto)
    )
    call.refuse_overwriting(beside if script.weights_file else None)
    report = verify_export(module, script, *call.trial(module)) if verify else None
    if output:
        script.save_weights(output.parent)
        write_atomically(output, lambda stream: stream.write(script.text.encode()))
    else:
        print(script.text, end="")
    if report is not None:
        print(report, file=sys.stdout if output else sys.stderr)
        raise typer.Exit(0 if report else 1)


@command
def profile(
    call: CallOptions,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="How often to call the function.")] = 1,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows to show.")] = 30,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a trace for Perfetto.")] = None,
) -> None:
    """Show time, calls and memory by operator, kernel and function. Arguments that are not given are random."""
    from ..vm.diagnosis.profiling import MAX_TRACED_EVENTS, ProfilingExecutor
    from .profile import operator_table, profile_table, profile_trace

    call.refuse_overwriting(trace)
    with showing_progress():
        values = call.arguments(module := call.loaded(), fills_in=True)
        function = ProfilingExecutor(module, [call.function], verification_is_on())[call.function]
    for _ in range(repeat):
        function(*values)
    measured = known_as(ProfilingExecutor, function.executor.specialised(call.function, values)[0]).profile
    print(operator_table(measured, top), profile_table(measured, top), sep="\n\n")
    if trace:
        write_atomically(trace, lambda stream: stream.write(profile_trace(measured)))
        if not measured.is_whole:
            print(f"warning: the trace holds only the first {MAX_TRACED_EVENTS:,} events", file=sys.stderr)


@command
def reduce(
    call: CallOptions,
    output: Output = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Keep this failing. A path replaces {}, or is appended."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=86400, metavar="SECONDS", help="A first run that takes longer hangs.")
    ] = 60,
) -> None:
    """Shrink a program while it fails or the executors differ. Without arguments they are random."""
    from .reduce_command import reduce_program

    call.refuse_overwriting(output)
    reduce_program(call.loaded(), call, check, timeout, output)


@command
def check(program: ProgramOptions) -> None:
    """Type-check a program and print its functions' signatures. FILE may be a saved executable too."""
    module, _ = runnable(program)
    for name in own_functions(module):
        print(signature_text(module, name))


@command
def show(
    program: ProgramOptions,
    after: Annotated[PassName | None, typer.Option(metavar="PASS", help=f"One of {', '.join(PASSES)}.")] = None,  # type: ignore[valid-type]
    bytecode: Annotated[bool, typer.Option("--bytecode", help="Show the bytecode.")] = False,
    llvm: Annotated[bool, typer.Option("--llvm", help="Show the optimised LLVM IR.")] = False,
    dot: Annotated[bool, typer.Option("--dot", help="Show the module as a graph for Graphviz.")] = False,
) -> None:
    """Print a program as it is read, after a pass, or compiled. Of a saved executable, print the bytecode."""
    if bool(after) + bytecode + llvm > 1:
        raise typer.BadParameter("give only one of --after, --bytecode and --llvm")
    if dot and (bytecode or llvm):
        raise typer.BadParameter("--dot draws the module, not its bytecode or LLVM IR")
    (module, compiled), verify = runnable(program), verification_is_on()
    if compiled and (after or dot):
        raise typer.BadParameter("--after and --dot need the program: a saved executable holds its bytecode")
    if compiled or bytecode or llvm:
        programs = [each.program for each in compiled] or [compile_program(module, list(own_functions(module)), verify)]
        with deep_recursion():
            print("\n\n".join(map(_llvm_text if llvm else disassemble, programs)))
    else:
        from .draw import module_graph

        module = run_passes(module, passes_up_to(after) if after else (), verify)
        print(module_graph(module) if dot else module_text(module), end="")


def _llvm_text(program: Program) -> str:
    return "\n".join(jit.optimised(unit) for unit in translate(program).units())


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


def main() -> None:
    with running_command():
        app(prog_name="batonvm")
