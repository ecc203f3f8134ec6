"""The layout, the packaging and the documentation."""

import ast
import re
import shlex
import subprocess
import sys
import tomllib
from collections import Counter

import batonvm
import pytest
from support import ROOT

LAYERS = [
    "base",
    "ir",
    "adt",
    "ops",
    "passes",
    "frontend",
    "kernels",
    "vm",
    "export",
    "deploy",
    "api",
    "staging",
    "compat",
    "tools",
]
# In a folder with rooms, "." stands for the files beside them that no other entry names.
ORDERS = {
    "": LAYERS,
    "ops": [
        *[".", "calls", "pointwise", "reductions", "shapes", "indexing", "products", "layers", "images"],
        *["vision", "quantised", "sparse", "random", "python"],
    ],
    "passes": [
        *[
            "type_rules",
            "graph_patterns",
            "graph_matching",
            "machinery",
            "checking",
            "lowering",
            "idioms",
            "optimising",
            "weights",
        ],
        *["composites", "gradients", "requested", "conversions", "user_patterns", "."],
    ],
    "vm": ["values", "faults", "bytecode", "runtime", "llvm", "boundary", "saving", "executors", "diagnosis", "."],
}
MAX_FILES = 25
DOCUMENTS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imported_by(path):
    """The parts of each name that a source file imports from the package."""
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = (*package[: len(package) - node.level + 1], *filter(None, (node.module or "").split(".")))
            yield from [(*source, alias.name) for alias in node.names]


@pytest.mark.parametrize("folder", ORDERS)
def test_a_room_imports_only_from_those_before_it(folder):
    order, prefix = ORDERS[folder], (folder,) if folder else ()

    def position(parts):
        room = parts[len(prefix)].removesuffix(".py")
        assert room in order or not (ROOT / folder / room).is_dir(), f"{room} has no place in the order"
        return order.index(room if room in order else ".")

    for path in [path for layer in prefix or LAYERS for path in (ROOT / layer).rglob("*.py")]:
        for name in imported_by(path):
            if name[: len(prefix)] == prefix:
                assert position(name) <= position(path.relative_to(ROOT).parts), f"{path} imports {name}"


def test_no_folder_is_crowded():
    files = [path for top in [*LAYERS, "tests"] for path in (ROOT / top).rglob("*") if path.suffix in (".py", ".ll")]
    assert {
        folder: count for folder, count in Counter(path.parent for path in files).items() if count > MAX_FILES
    } == {}


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT).parts for layer in LAYERS for path in (ROOT / layer).rglob("__init__.py")]
    assert sorted(listed) == sorted(".".join(["batonvm", *parts]) for parts in [(), *found])


def examples(language):
    blocks = [(path, re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.M | re.S)) for path in DOCUMENTS]
    return [pytest.param(text, id=f"{path.name}:{n}") for path, texts in blocks for n, text in enumerate(texts)]


@pytest.mark.parametrize("transcript", examples("console"))
def test_a_documented_command_prints_what_is_shown(transcript):
    python = shlex.quote(sys.executable)
    for program, rest, shown in re.findall(r"^\$ (batonvm|python|cat) (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M):
        command = {"batonvm": f"{python} -m batonvm", "python": python, "cat": "cat"}[program] + f" {rest}"
        ended = subprocess.run(command, shell=True, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert ended.stdout.decode() == shown


@pytest.mark.parametrize("code", examples("python"))
def test_documented_python_runs(code):
    if "import torch" in code:
        pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "text",
    examples("relay") + [pytest.param(p.read_text(), id=p.name) for p in sorted((ROOT / "examples").glob("*.rly"))],
)
def test_the_executors_agree_on_an_example(text):
    report = batonvm.compare(batonvm.parse(text))
    assert report
    assert "fail" not in str(report)


@pytest.mark.parametrize(
    ("program", "page"), [("operator_table.py", "operators.md"), ("compat_table.py", "compat_names.md")]
)
def test_a_generated_page_is_current(program, page):
    code = (
        f"import runpy; print(runpy.run_path({program!r})['page'](), end='')"  # apart from the tests, which import more
    )
    written = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "docs", capture_output=True, check=True).stdout
    assert written.decode() == (ROOT / "docs" / page).read_text("utf-8")


def test_the_files_that_the_docs_name_exist():
    sources = [
        str(path) for pattern in ("*.py", "*.ll") for top in [*LAYERS, "tests"] for path in (ROOT / top).rglob(pattern)
    ]
    named = {name for page in DOCUMENTS for name in re.findall(r"`(\w+/[\w/]+\.(?:py|ll))`", page.read_text())}
    assert {
        name for name in named if not (ROOT / name).exists() and not any(x.endswith(f"/{name}") for x in sources)
    } == set()
