"""`batonvm python`, and what happens with names that are not covered."""

import subprocess
import sys

import batonvm.compat as tvm
import pytest


def python(folder, *words, through=("-m", "batonvm", "python")):
    return subprocess.run([sys.executable, *through, *words], cwd=folder, capture_output=True, text=True)


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "helper.py").write_text("import sys\ndef fail():\n    print(sys.argv)\n    raise KeyError(1)\n")
    (tmp_path / "a script.py").write_text("import helper\nif __name__ == '__main__':\n    helper.fail()\n")
    words = ["a script.py", "--help", "-x", "--", "y"]
    ours, plain = python(tmp_path, *words), python(tmp_path, *words, through=())
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, plain.stdout, plain.stderr)


def test_a_module_sees_tvm_by_every_path(tmp_path):
    (tmp_path / "paths.py").write_text(
        "import sys, tvm.relay.op.tensor, tvm.contrib.cc, batonvm.compat\n"
        "from tvm import te, topi, autotvm\n"
        "from tvm.relay.build_module import bind_params_by_name\n"
        "assert tvm is batonvm.compat and tvm.relay.op.tensor.add is tvm.relay.add\n"
        "assert tvm.ir.transform.PassContext is tvm.transform.PassContext and tvm.parser.parse\n"
        "sys.exit(7)\n"
    )
    assert python(tmp_path, "-m", "paths").returncode == 7


def test_importing_compat_does_not_take_the_name_tvm():
    assert sys.modules.get("tvm") is not tvm


def test_a_lacking_name_fails_only_when_it_is_used():
    from batonvm.compat import topi
    from batonvm.compat.relay import no_such_function

    for use, name in [
        (lambda: topi.cuda, "topi.cuda"),
        (no_such_function, "relay.no_such_function"),
        (lambda: tvm.relay.nn.dence, "relay.nn.dence"),
    ]:
        with pytest.raises(tvm.TVMError, match=rf"(?s)does not have `tvm.{name}`.*docs/compat_names.md"):
            use()
    assert not hasattr(tvm, "no_such_thing")
