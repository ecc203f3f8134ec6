"""Write the files that TVM saves, from their published layouts."""

import base64
import json
import struct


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
