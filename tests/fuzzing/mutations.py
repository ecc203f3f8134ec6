"""Damage valid inputs at random and give them to the readers.

A reader must give a value that prints and reads back equal, or refuse with a line, in little time and memory.
A seed gives the same input again as long as the corpus is the same.
"""

import argparse
import ast
import copy
import faulthandler
import io
import json
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import textwrap
import traceback
import warnings
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "frontend"))

import batonvm
import numpy as np
import onnx
import saved
from batonvm.api import unwrap
from batonvm.frontend.files import read_tensor
from batonvm.frontend.relax.printer import member_names
from batonvm.tools.literals import read_argument, result_text
from google.protobuf.message import DecodeError
from support import ROOT

CPU_SECONDS = 10  # for one input
MEMORY_BYTES = 2 << 30  # for one input
LARGEST_SAMPLE = 100_000  # bytes
SHARES = {".rly": 14, ".py": 16, ".json": 6, ".params": 2, ".literal": 2, ".npz": 2, ".npy": 1, ".bvm": 1, ".onnx": 6}
BINARY = (".params", ".npz", ".npy", ".bvm")

DOUBLING = "def @main(%x: int32) { %x * 2 }"
LITERALS = ["3", "-1.5e3f32", "[[1, 2], [3, 4]]", "(1, True)", "Cons(1, Cons(2, Nil))", "Shape([2, 3])", "[nan, -inf]"]
LITERAL_TYPES = ["int32", "uint64", "float16", "Tensor[(?, 2), float32]", "(int8, bool)", "List[int32]"]
INTEGERS = [0, 1, -1, 2, 33, 255, 65536, 2**31 - 1, 2**31, -(2**31) - 1, 2**48, 2**63 - 1, 2**63, -(2**63), 2**64]
NUMBERS = [*map(str, INTEGERS), "9" * 400, "9" * 5000, "1e400", "-1e400", "1e-400", "0.5", "-0.0", "1e39", "0x10", "1j"]
ODD_TOKENS = [
    *"()[]{},;:.*-?\\\"'\0\f\r\n\té²٣\u2028",
    "None",
    "True",
    '""',
    "[]",
    "()",
    "{}",
    "...",
    "**",
    "/*",
    "nan",
]
ODD_VALUES = [None, True, "", "x", "\ud800", [], {}, [[]], [None], {"": 0}, 0.5, float("inf"), float("nan"), *INTEGERS]
TOKEN = re.compile(r"""[%@]?\w+(?:\.\d+)?|"[^"\n]*"|\s+|.""", re.DOTALL)


# The corpus


def own_samples():
    yield from samples_in(ROOT / "examples")
    yield from samples_in(ROOT / "benchmarks" / "workloads")
    for page in sorted((ROOT / "docs").glob("*.md")):
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
            yield from programs_in(block) if language == "python" else [(".rly", block)] * (language == "relay")
    for folder in ("frontend", "kernels", "vm"):
        for path in sorted((ROOT / "tests" / folder).glob("*.py")):
            yield from programs_in(path.read_text("utf-8"))
    yield ".json", saved.every_kind_of_node()
    yield ".rly", saved.with_metadata(saved.PRODUCT)
    yield ".params", saved.params_file(**saved.WEIGHTS)
    yield from ((".literal", text) for text in LITERALS)
    yield from ((".npz", written_by(save, **saved.WEIGHTS)) for save in (np.savez, np.savez_compressed))
    yield from ((".npy", written_by(np.save, array)) for array in saved.WEIGHTS.values())
    yield ".bvm", batonvm.compile(batonvm.parse(DOUBLING)).saved_bytes()


def written_by(save, *args, **named):
    save(file := io.BytesIO(), *args, **named)
    return file.getvalue()


def programs_in(code):
    """The strings of a Python file that look like a module, or like a member of one."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) > 80:
            text = textwrap.dedent(node.value).strip()
            if "def @" in text:
                yield ".rly", text
            elif "@I.ir_module" in text:
                yield ".py", text
            elif text.startswith(("@T.prim_func", "@R.function")):
                yield ".py", "@I.ir_module\nclass Module:\n" + textwrap.indent(text, "    ")


def samples_in(place):
    for path in sorted(place.rglob("*")) if place.is_dir() else [place]:
        if path.suffix in SHARES and path.stat().st_size <= LARGEST_SAMPLE:
            content = path.read_bytes()
            is_foreign = (path.suffix == ".json" and b'"nodes"' not in content) or not content.strip()
            if not is_foreign:
                yield path.suffix, content


def corpus_of(places):
    corpus = defaultdict(list)
    for kind, content in [*own_samples(), *[sample for place in places for sample in samples_in(place)]]:
        corpus[kind].append(content.encode() if isinstance(content, str) else content)
    return corpus


# Mutations. Each takes the content and a donor of the same kind.


def spliced(rng, items, donated):
    """Delete, repeat, swap or insert a few items, or cut off the rest."""
    start, other = rng.randrange(len(items)), rng.randrange(len(items))
    stop, items = start + rng.choice([1, 1, 1, 2, 3, 6]), list(items)
    match rng.choices(["delete", "repeat", "swap", "insert", "replace", "cut"], [4, 3, 3, 3, 4, 1])[0]:
        case "delete":
            del items[start:stop]
        case "repeat":
            items[start:stop] *= rng.choice([2, 2, 2, 3, 40, 3000])
        case "swap":
            items[start], items[other] = items[other], items[start]
        case "insert":
            items.insert(start, rng.choice(donated))
        case "replace":
            items[start] = rng.choice(donated)
        case "cut":
            del items[start:]
    return items


def change_bytes(rng, content, donor):
    return bytes(spliced(rng, content, range(256)))


def change_word(rng, content, donor):
    start, width = rng.randrange(len(content)), rng.choice([1, 4, 8])
    return content[:start] + struct.pack("<Q", rng.choice(INTEGERS) % 2**64)[:width] + content[start + width :]


def change_lines(rng, content, donor):
    return b"".join(spliced(rng, content.splitlines(True), donor.splitlines(True)))


def tokens_of(content):
    return TOKEN.findall(content.decode(errors="replace"))


def change_tokens(rng, content, donor):
    return "".join(spliced(rng, tokens_of(content), rng.choice([tokens_of(donor), ODD_TOKENS]))).encode()


def token_class(token):
    return "number" if token[0].isdigit() else "name" if token[0].isalpha() else token[0]


def exchange_token(rng, content, donor):
    """For one of its class, which keeps the syntax valid and so reaches the later stages."""
    tokens = tokens_of(content)
    wanted = rng.choice(["number", "number", "name", "name", '"', "%"])
    if places := [place for place, token in enumerate(tokens) if token_class(token) == wanted]:
        peers = [token for token in tokens + tokens_of(donor) if token_class(token) == wanted]
        extremes = NUMBERS if wanted == "number" else ["None", "True", "[]", "()", '""', "0", "-1", "[0]", "0.5"]
        tokens[rng.choice(places)] = rng.choice(rng.choice([peers, extremes]))
    return "".join(tokens).encode()


def change_header(rng, content, donor):
    """That of a `.npy` file is a line of Python, after ten bytes that end with its length."""
    header, end, data = content[10:].partition(b"\n")
    header = rng.choice([change_tokens, exchange_token])(rng, header or b" ", donor) + end
    return content[:8] + struct.pack("<H", len(header) % 2**16) + header + data


def change_json_node(rng, content, donor):
    """The document may follow a program, as its metadata."""
    head, mark, body = content.rpartition(b"#[metadata]")
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return exchange_token(rng, content, donor)
    if not (slots := list(slots_of(document))):
        return content
    (holder, key), (peer_holder, peer_key) = rng.choice(slots), rng.choice(slots)
    link = rng.randrange(-1, body.count(b"type_key") + 1)
    peer = json.loads(json.dumps(peer_holder[peer_key]))
    value = rng.choice([link, link, link, peer, rng.choice(ODD_VALUES), rng.choice(NUMBERS)])
    if rng.random() < 0.1:
        del holder[key]
    else:
        holder[key] = str(value) if isinstance(holder[key], str) and rng.random() < 0.8 else value
    return head + mark + b"\n" + json.dumps(document, indent=1).encode()


def slots_of(document):
    pending = [document]
    while pending:
        if isinstance(holder := pending.pop(), dict | list):
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                yield holder, key
                pending.append(holder[key])


def change_message(rng, content, donor):
    """One field of a model, for an extreme number or for what that field holds elsewhere."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return content
    if not (fields := list(fields_of(model))):
        return content
    message, field, value = rng.choice(fields)
    others = [*fields, *fields_of(onnx.ModelProto.FromString(donor))]
    peers = [item for _, same, held in others if same is field for item in (held if same.is_repeated else [held])]
    peers = [*INTEGERS[:12], -2, 3, 4] if field.cpp_type == field.CPPTYPE_INT64 else peers
    if field.is_repeated:
        items = [copy.deepcopy(item) for item in spliced(rng, value, peers)[:100]]
        message.ClearField(field.name)
        getattr(message, field.name).extend(items)
    elif field.message_type or rng.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, rng.choice(peers))
    return model.SerializeToString()


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field, value
        for part in [] if not field.message_type else value if field.is_repeated else [value]:
            yield from fields_of(part)


ON_TEXT = [change_bytes, change_lines, change_tokens, change_tokens, *[exchange_token] * 5]
MUTATIONS = {
    ".rly": [*ON_TEXT, change_json_node],
    ".py": ON_TEXT,
    ".json": [change_bytes, change_lines, exchange_token, *[change_json_node] * 7],
    ".literal": ON_TEXT,
    **{kind: [change_bytes, change_word, change_word] for kind in BINARY},
    ".npy": [change_bytes, change_word, change_header, change_header],
    ".onnx": [change_word, *[change_message] * 9],
}


def mutant(corpus, seed):
    rng = random.Random(seed)
    kind = rng.choices(list(SHARES), list(SHARES.values()))[0]
    content = rng.choice(corpus[kind])
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        content = rng.choice(MUTATIONS[kind])(rng, content, rng.choice(corpus[kind]))[: 4 * LARGEST_SAMPLE] or content
    return kind, content


# What a reader must do. Each check says whether the input was accepted.


def check_file(path):
    is_text = path.suffix not in (*BINARY, ".onnx")
    try:
        module = batonvm.parse(saved.MODEL, params=path) if path.suffix in BINARY else batonvm.load(path)
    except batonvm.CompileError as error:
        assert str(error).encode()
        assert error.line or not is_text, f"no line: {error}"
        return False
    if is_renamed_in_print(unwrap(module)):
        module = batonvm.parse(module.astext())
    assert batonvm.parse(module.astext()) == module, "it reads back as another module"
    return True


def is_renamed_in_print(module):
    """A printed script cannot call a function `R`, say, which would hide the decorator of the next."""
    return module.is_relax and any(name != printed for name, printed in member_names(module).items())


def check_tensor(path):
    try:
        return isinstance(read_tensor(path), np.ndarray)
    except batonvm.CompileError as error:
        assert path.name in str(error)
        return False


def check_executable(path):
    try:
        executable = batonvm.load_executable(path)
    except batonvm.CompileError as error:
        assert path.name in str(error)
        return False
    assert executable["main"](21) == 42
    return True


def check_literal(text, identities):
    is_accepted = False
    for identity in identities:
        try:
            shown = result_text(identity(read_argument(text)))
        except batonvm.Error as error:
            assert str(error).encode()
            continue
        assert result_text(identity(read_argument(shown))) == shown, "it reads back as another value"
        is_accepted = True
    return is_accepted


# Running


def limit_memory():
    statistics = Path("/proc/self/statm")
    if statistics.exists():
        limit = int(statistics.read_text().split()[0]) * resource.getpagesize() + MEMORY_BYTES
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))


def work(corpus, seeds, folder, current, accepted):
    """Ends at the first fault, with its traceback. `current` then holds the seed."""
    limit_memory()
    warnings.simplefilter("error")
    np.seterr(all="warn", under="ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    modules = [batonvm.parse(f"def @main(%x: {type}) {{ %x }}") for type in LITERAL_TYPES]
    identities = [batonvm.create_executor(module, "debug")["main"] for module in modules]
    checks = {
        ".literal": lambda path: check_literal(os.fsdecode(path.read_bytes()), identities),
        ".npy": check_tensor,
        ".bvm": check_executable,
    }
    for current.value in seeds:
        kind, content = mutant(corpus, current.value)
        (path := folder / f"input{kind}").write_bytes(content)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            accepted.value += checks.get(kind, check_file)(path)
        except Exception:
            print(traceback.format_exc(limit=-4, chain=False)[-3000:], file=sys.stderr)
            sys.exit(1)


def campaign(corpus, seeds, folder):
    """Gives the seeds that showed a fault, whose inputs stay in the folder, and how many inputs were accepted."""
    processes = multiprocessing.get_context("fork")
    current, accepted, faulty = processes.RawValue("q", seeds.start), processes.RawValue("q"), []
    while seeds:
        worker = processes.Process(target=work, args=(corpus, seeds, folder, current, accepted))
        worker.start()
        worker.join()
        if worker.exitcode == 0:
            break
        kind, content = mutant(corpus, seed := current.value)
        (kept := folder / f"{seed}{kind}").write_bytes(content)
        cause = {1: "a wrong outcome", -signal.SIGPROF: "a hang"}.get(worker.exitcode, "a crash")
        print(f"seed {seed}: {cause} on {kept}\n", file=sys.stderr)
        faulty.append(seed)
        seeds = range(seed + 1, seeds.stop)
        current.value = seeds.start
    return faulty, accepted.value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="files or folders to add to the corpus")
    parser.add_argument("--count", type=int, default=10_000, metavar="N")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="mutations-"))
    faulty, accepted = campaign(corpus_of(options.paths), range(options.first, options.first + options.count), folder)
    print(f"{options.count} inputs, {accepted} accepted, {len(faulty)} faults")
    if not faulty:
        shutil.rmtree(folder)
    return int(bool(faulty))


if __name__ == "__main__":
    sys.exit(main())
