import html
import re
import subprocess
import sys

import batonvm
import pytest
from batonvm.api import unwrap
from batonvm.passes.pipeline import PASSES
from batonvm.tools.draw import module_graph
from support import ROOT, after, script

LABEL = r'label="((?:[^"\\\n]|\\[\\"n])*)"'


def label_lines(escaped):
    text = re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], escaped)
    return html.unescape(text).split("\n")


class Graph:
    """Reads the drawing back, and fails on a line of any other form. A node goes by its label's first line."""

    def __init__(self, text):
        self.scopes, self.types, self.edges = {}, {}, set()
        names, path, lines = {}, [], [line.strip() for line in text.splitlines()]
        assert (lines[0], lines[-1]) == ("digraph module {", "}")
        for line in lines[3:-1]:
            if found := re.fullmatch(rf"(n\d+) \[{LABEL}(, shape=\w+)?\];", line):
                names[found[1]], *self.types[names[found[1]]] = label_lines(found[2])
                self.scopes[names[found[1]]] = tuple(path)
            elif found := re.fullmatch(rf"{LABEL}; style=\w+;", line):
                path += label_lines(found[1])
            elif found := re.fullmatch(r"(n\d+) -> (n\d+)( \[style=dashed\])?;", line):
                self.edges.add((names[found[1]], names[found[2]]))
            elif line == "}":
                path.pop()
            else:
                assert re.fullmatch(r"subgraph cluster\d+ \{", line)
        assert not path


def drawn(text):
    return Graph(module_graph(unwrap(batonvm.parse(text))))


def test_bindings_are_nodes_and_uses_are_edges():
    graph = drawn("def @main(%x: Tensor[(2, 3), int8]) { let %s = sum(%x, axis=[1]); let %p = (%s, %x); %p }")
    total, pair = "%s = sum(%x, axis=(1,))", "%p = (%s, %x)"
    assert graph.edges == {("%x", total), (total, pair), ("%x", pair), (pair, "return %p")}
    assert graph.types[total] == ["Tensor[(2), int8]"]
    assert set(graph.scopes.values()) == {("@main",)}


def test_scopes_are_clusters():
    graph = drawn("""def @main(%c: bool, %o: Option[int32]) {
      let %f = fn (%y: int32) { if (%c) { let %a = %y + 1; %a } else { 0 } };
      match (%o) { Some(%v) => { let %b = %f(%v); %b }, None => 2 } }""")
    assert graph.scopes["%a = add(%y, 1)"] == ("@main", "fn %f", "then")
    assert graph.scopes["%b = %f(%v)"] == ("@main", "Some(%v)")
    assert {("%o", "%v"), ("%f = fn", "%b = %f(%v)"), ("%c", "%t = if %c")} <= graph.edges


def test_dataflow_blocks_and_kernels():
    kernel = '@T.prim_func\ndef copy(A: T.Buffer((1,), "int8"), B: T.Buffer((1,), "int8")):\n    B[0] = A[0]'
    main = """
        def main(x: R.Tensor((1,), "int8")):
            with R.dataflow():
                y = R.call_tir(Module.copy, (x,), R.Tensor((1,), "int8"))
                R.output(y)
            return y"""
    graph, call = drawn(script(kernel, main)), "y = call_tir(copy, (x,))"
    assert graph.scopes[call] == ("main", "dataflow")
    assert graph.edges == {("prim_func copy", call), ("x", call), (call, "return y")}


def test_names_stay_text():
    graph = drawn(r'def @"}\"; a -> b"(%"\\N<b>{|&lt;\n\\": int32) { 1 }')
    assert graph.scopes[r"%\N<b>{|&lt;\n" + "\\"] == ('@}"; a -> b',)


@pytest.mark.parametrize("example", ["quicksort.rly", "running_sum.py"])
def test_the_last_pass_leaves_what_can_be_drawn(example):
    assert Graph(module_graph(after(list(PASSES)[-1], (ROOT / "examples" / example).read_text()))).edges


def test_long_and_deep_programs():
    assert len(drawn("def @main(%x: int32) {" + "let %x = %x + 1;" * 1500 + "%x }").edges) == 1501
    nested = drawn("def @main(%c: bool) {" + "if (%c) {" * 600 + "1" + "} else { 0 }" * 600 + "}")
    assert len(nested.scopes["1"]) == 601


def test_the_command_draws_a_fused_group():
    command = [sys.executable, "-m", "batonvm", "show", ROOT / "examples" / "rnn.rly", "--dot", "--after", "fuse"]
    graph = Graph(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert any("tanh(" in node and scopes[0].startswith("@fused") for node, scopes in graph.scopes.items())
