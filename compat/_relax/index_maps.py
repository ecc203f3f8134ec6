"""The index maps of `relax.op.layout_transform`."""

from ...ops.shapes.index_maps import IndexMap
from .._core.namespaces import offer

offer("tir tirx tir.function tirx.function", IndexMap=IndexMap)
