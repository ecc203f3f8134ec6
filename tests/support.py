import gc
import inspect
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir.traversal import walk
from batonvm.passes.pipeline import passes_up_to, run_passes
from batonvm.tools.literals import result_text
from batonvm.vm.runtime.library import runtime

ROOT = Path(__file__).parent.parent


def function(text, executor="vm", name="main"):
    return batonvm.create_executor(batonvm.parse(text), executor)[name]


def run(text, *args, executor="vm"):
    """The result as the command line prints it."""
    return result_text(function(text, executor)(*args))


def refusal(text):
    with pytest.raises(batonvm.CompileError) as caught:
        batonvm.parse(text)
    return caught.value


def failure(call, *args, **named):
    with pytest.raises(batonvm.ExecutionError) as caught:
        call(*args, **named)
    return caught.value


def assert_interruptible(call, *args):
    """By an alarm, because a process that runs in the background ignores SIGINT."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            call(*args)
    finally:
        signal.signal(signal.SIGALRM, previous)


def in_new_process(check, *args, **settings):
    """Call a function of a test file, with further environment variables."""
    file = Path(inspect.getfile(check))
    folders = [str(file.parent), str(ROOT / "tests")]
    code = f"import sys; sys.path += {folders}; from {file.stem} import *; {check.__name__}(*{args})"
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True, timeout=120)


def after(name, text):
    return run_passes(unwrap(batonvm.parse(text)), passes_up_to(name), verify=True)


def nodes(module, kind):
    return [node for _, each in module.sorted_functions() for node in walk(each) if isinstance(node, kind)]


def floats(*values):
    return np.array(values, "float32")


def script(*definitions):
    """A module of TVMScript. A definition without a decorator gets `@R.function`. The first starts on line 3."""
    texts = [textwrap.dedent(text).strip() for text in definitions]
    members = [text if text.startswith("@") else f"@R.function\n{text}" for text in texts]
    return "@I.ir_module\nclass Module:\n" + textwrap.indent("\n".join(members), "    ") + "\n"


def line_of(text, piece):
    return text[: text.index(piece)].count("\n") + 1


def kept_bytes():
    gc.collect()
    return runtime().function("add_kept_bytes", 1)(0)
