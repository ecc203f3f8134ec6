"""Which operator a node means. ONNX has no schemas for other domains, so those follow from the converters."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from onnx import AttributeProto
from onnx.defs import OpSchema

from .converters import converters, parameters_of
from .protos import schema_of

_FALLBACK_DOMAIN = "com.microsoft"  # ONNX Runtime writes some of its own operators without a domain
_ATTRIBUTE_TYPES = {
    "int": OpSchema.AttrType.INT,
    "float": OpSchema.AttrType.FLOAT,
    "str": OpSchema.AttrType.STRING,
    "list[int]": OpSchema.AttrType.INTS,
    "list[float]": OpSchema.AttrType.FLOATS,
    "list[str]": OpSchema.AttrType.STRINGS,
}


def schema_for(op_type: str, domain: str, opset: int) -> OpSchema | None:
    """`opset` is that of ONNX's own domain. The other domains' operators have one version each."""
    if domain:
        return _derived_schema(op_type, domain)
    return schema_of(op_type, opset, "") or _derived_schema(op_type, _FALLBACK_DOMAIN)


@cache
def attributes_of(schema: OpSchema) -> Mapping[str, Any]:
    """A schema builds these anew whenever it is asked."""
    return schema.attributes


@cache
def defaults_of(schema: OpSchema) -> Mapping[str, AttributeProto]:
    return {name: each.default_value for name, each in attributes_of(schema).items() if each.default_value.type}


@cache
def full_name(schema: OpSchema) -> str:
    """As `converts` takes it."""
    return f"{schema.domain}.{schema.name}" if schema.domain else schema.name


@cache
def _derived_schema(op_type: str, domain: str) -> OpSchema | None:
    """All its floats count as one type. Defaults are left to the converter's own."""
    if (converter := converters().get(f"{domain}.{op_type}")) is None:
        return None
    values = [OpSchema.FormalParameter("values", "T", param_option=OpSchema.FormalParameterOption.Variadic)]
    attributes = [_attribute(each) for each in parameters_of(converter) if each.kind is each.KEYWORD_ONLY]
    floats = [("T", ["tensor(float)"], "")]
    return OpSchema(op_type, domain, 1, inputs=values, outputs=values, type_constraints=floats, attributes=attributes)


def _attribute(parameter: inspect.Parameter) -> OpSchema.Attribute:
    type = _ATTRIBUTE_TYPES[parameter.annotation.removesuffix(" | None")]
    return OpSchema.Attribute(parameter.name, type, required=parameter.default is parameter.empty)
