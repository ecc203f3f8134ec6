"""Write the files that TVM saves, from their published layouts."""

import base64
import json
import struct

import numpy as np
from support import floats

PRODUCT = "def @main() { nn.batch_matmul(meta[relay.Constant][0], meta[relay.Constant][0]) }"
MODEL = "def @main(%x: Tensor[(2), float32], %weight: Tensor[(2), float32], %mask) { where(%mask, %x * %weight, %x) }"
WEIGHTS = {"mask": np.array([True, False]), "weight": floats(3, 4)}


def tensor_record(array):
    kind, bits = (1, 1) if array.dtype == bool else ("iuf".index(array.dtype.kind), 8 * array.itemsize)
    header = struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, kind, bits, 1)
    return header + struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()


def params_file(**arrays):
    names = b"".join(struct.pack("<Q", len(name)) + name.encode() for name in arrays)
    count = struct.pack("<Q", len(arrays))
    return (
        struct.pack("<QQ", 0xF7E58D4F05049CB7, 0)
        + count
        + names
        + count
        + b"".join(map(tensor_record, arrays.values()))
    )


class Table:
    """`table(kind, **fields)` adds a node and gives its position. A list becomes an Array, and bytes a String."""

    def __init__(self):
        self.nodes, self.tensors = [{"type_key": ""}], []

    def add(self, kind, **content):
        self.nodes.append({"type_key": kind, **content})
        return len(self.nodes) - 1

    def __call__(self, kind, /, **fields):
        return self.add(kind, attrs={name: str(self.field(value)) for name, value in fields.items()})

    def field(self, value):
        if isinstance(value, list):
            return self.add("Array", data=value)
        return self.add("runtime.String", repr_str=value.decode()) if isinstance(value, bytes) else value

    def integer(self, value):
        return self("IntImm", dtype="int32", value=value)

    def var(self, name, type=0):
        return self("relay.Var", vid=self("relay.Id", name_hint=name.encode()), type_annotation=type)

    def tensor_type(self, dtype, *shape):
        return self(
            "relay.TensorType", dtype=dtype, shape=[self.integer(size) if size else self("tir.Any") for size in shape]
        )

    def constant(self, array):
        self.tensors.append(base64.b64encode(tensor_record(array)).decode())
        return self("relay.Constant", data=len(self.tensors) - 1)

    def call(self, callee, *args, attrs=0):
        callee = self.add("Op", repr_str=callee) if isinstance(callee, str) else callee
        return self("relay.Call", op=callee, args=list(args), attrs=attrs)

    def function(self, params, body):
        return self("relay.Function", params=params, body=body, ret_type=0, type_params=[], attrs=0)

    def module(self, main, types=()):
        functions = self.add("Map", data=[self("GlobalVar", name_hint=b"main"), main])
        return self("IRModule", functions=functions, type_definitions=self.add("Map", data=list(types)))

    def text(self, root, version="0.19.0"):
        document = {"root": root, "nodes": self.nodes, "b64ndarrays": self.tensors, "attrs": {"tvm_version": version}}
        return json.dumps(document, indent=2)


def every_kind_of_node():
    t = Table()
    header, param = t("GlobalTypeVar", name_hint=b"Maybe"), t("TypeVar", name_hint=b"A")
    just = t("relay.Constructor", name_hint=b"Just", inputs=[param], belong_to=header)
    nothing = t("relay.Constructor", name_hint=b"Nothing", inputs=[], belong_to=header)
    data = t("relay.TypeData", header=header, type_vars=[param], constructors=[just, nothing])
    x, c, cell, v = (
        t.var("x", t.tensor_type("float32", None)),
        t.var("c", t.tensor_type("bool")),
        t.var("cell"),
        t.var("v"),
    )
    shared = t.call("add", x, t.constant(floats(10, 20)))
    summed = t.call("sum", shared, attrs=t("relay.attrs.ReduceAttrs", axis=[t.integer(0)], keepdims=1, exclude=0))
    option = t(
        "relay.If",
        cond=c,
        true_branch=t.call(just, t("relay.Tuple", fields=[shared, summed])),
        false_branch=t.call(nothing),
    )
    pair = t("relay.PatternTuple", patterns=[t("relay.PatternWildcard"), t("relay.PatternVar", var=v)])
    write = t("relay.RefWrite", ref=cell, value=v)
    clause = t("relay.Clause", lhs=t("relay.PatternConstructor", constructor=just, patterns=[pair]), rhs=write)
    both = t(
        "relay.Tuple",
        fields=[t("relay.Match", data=option, clauses=[clause], complete=0), t("relay.RefRead", ref=cell)],
    )
    last = t("relay.TupleGetItem", tuple_value=both, index=1)
    body = t("relay.Let", var=cell, value=t("relay.RefCreate", value=t.constant(floats(0))), body=last)
    return t.text(t.module(t.function([x, c], body), types=[header, data]))


def with_metadata(program, mark="#[metadata]", version="0.19.0"):
    t = Table()
    root = t.add("Map", keys=["relay.Constant"], data=[t.field([t.constant(np.array([[[1, 2], [3, 4]]], "int32"))])])
    return f"{program}\n{mark}\n{t.text(root, version)}"
