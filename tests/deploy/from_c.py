"""Run programs from a process that has no Python in it, and compare with `vm`: from_c.py [RESNET [EMULATOR...]]

With an emulator's command line, the libraries are made for aarch64.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import batonvm
import numpy as np
from batonvm.api import unwrap
from batonvm.vm.diagnosis.differences import difference_of_values
from batonvm.vm.diagnosis.random_inputs import RandomInputs
from c_caller import CODES, DTYPES

HERE = Path(__file__).parent
RED_BLACK_TREE = HERE.parent.parent / "benchmarks" / "workloads" / "rbtree.rly"
DECODER = """
def @decode(%table: Tensor[(50, 64), float32], %mix: Tensor[(64, 64), float32], %keys: Tensor[(?, 64), float32], %token: int32, %left: int32) -> List[int32] {
  if (%left == 0) { Nil } else {
    let %query = nn.dense(expand_dims(take(%table, %token, axis=0), axis=0), %mix);
    let %seen = concatenate((%keys, tanh(%query)));
    let %attended = nn.matmul(nn.softmax(nn.dense(%query, %seen)), %seen);
    let %next = argmax(nn.dense(%query - %attended * 3f, %table));
    Cons(%next, @decode(%table, %mix, %seen, %next, %left - 1))
  }
}
def @main(%table: Tensor[(50, 64), float32], %mix: Tensor[(64, 64), float32], %first: int32, %most: int32) -> List[int32] {
  @decode(%table, %mix, zeros(shape=[1, 64], dtype="float32"), %first, %most)
}"""


def decoder():
    random = np.random.default_rng(0)
    weights = {"table": random.normal(size=(50, 64)), "mix": random.normal(size=(64, 64)) / 8}
    return batonvm.parse(DECODER, {name: each.astype("float32") for name, each in weights.items()})


def written(value):
    if isinstance(value, tuple | batonvm.ADT):
        name, fields = (value.constructor, value.fields) if isinstance(value, batonvm.ADT) else ("", value)
        return b"".join(map(written, fields)) + np.int64([len(fields), len(name.encode())]).tobytes() + name.encode()
    return np.int64([-1, *CODES[value.dtype.name], value.ndim, *value.shape]).tobytes() + value.tobytes()


def read(content):
    stream, stack = io.BytesIO(content), []

    def words(count):
        return np.frombuffer(stream.read(8 * count), "int64").tolist()

    while stream.tell() < len(content):
        if (count := words(1)[0]) < 0:
            code, bits, rank = words(3)
            shape = words(rank)
            stack.append(np.frombuffer(stream.read(int(np.prod(shape)) * bits // 8), DTYPES[code, bits]).reshape(shape))
        else:
            name, fields = stream.read(words(1)[0]).decode(), tuple(stack[len(stack) - count :])
            stack[len(stack) - count :] = [batonvm.ADT(name, fields) if name else fields]
    return stack[0]


def built_driver(module, folder, compiler="cc", **options):
    batonvm.compile_library(module, library := Path(folder, "model.so"), **options)
    command = [
        compiler,
        "-O1",
        HERE / "driver.c",
        f"-I{folder}",
        library,
        f"-Wl,-rpath,{folder}",
        "-o",
        f"{folder}/driver",
    ]
    subprocess.run(command, check=True)
    return f"{folder}/driver"


def driven(command, args, times=1):
    """The result, and the seconds of the quickest call."""
    ended = subprocess.run([*command, str(times)], input=b"".join(map(written, args)), capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    return read(ended.stdout), float(ended.stderr.split()[-1])


def with_random_weights(path):
    """All parameters but the first, for which it also gives an argument."""
    module = unwrap(batonvm.load(path))
    random = RandomInputs(module, 0)
    (_, image), *weights = [(each.name, random.for_parameter(each)) for each in module.functions["main"].params]
    return batonvm.load(path, dict(weights)), [image]


def main(resnet=None, *emulator):
    cases = {"red-black tree": (batonvm.load(RED_BLACK_TREE), [np.int32(20_000)])}
    cases["decoder"] = decoder(), [np.int32(3), np.int32(40)]
    cases |= {"ResNet-18": with_random_weights(resnet)} if resnet else {}
    arm = {"compiler": "aarch64-linux-gnu-gcc", "target": "aarch64-linux-gnu", "cpu": "neoverse-n1"}
    for name, (module, args) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            result, _ = driven([*emulator, built_driver(module, folder, **arm if emulator else {})], args)
        difference = difference_of_values(batonvm.compile(module)["main"](*args), result)
        assert not difference, difference.text(("vm", "C"), name)
        print(f"{name} from C{' on aarch64' * bool(emulator)} gives what vm gives")


if __name__ == "__main__":
    main(*sys.argv[1:])
