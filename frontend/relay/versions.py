"""Attributes that meant something else in earlier versions of TVM. Only a file that states its version is adapted."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

Version = tuple[int, ...]
LATEST: Version = (0, 19)

# Before these versions, `O` in the kernel layout of a transposed convolution stood for its input channels.
_KERNEL_LETTERS_FIXED = {"nn.conv1d_transpose": (0, 12), "nn.conv2d_transpose": (0, 9), "nn.conv3d_transpose": (0, 12)}


def version_of(text: str) -> Version:
    found = re.match(r"(\d{1,4})\.(\d{1,4})", text)
    return tuple(map(int, found.groups())) if found else LATEST


def modernised(operator: str, attributes: Mapping[str, Any], version: Version) -> Mapping[str, Any]:
    if operator == "nn.batch_matmul" and version < (0, 8):  # it had no attributes, and always transposed
        return {"transpose_b": True, **attributes}
    layout = attributes.get("kernel_layout")
    if isinstance(layout, str) and version < _KERNEL_LETTERS_FIXED.get(operator, ()):
        return {**attributes, "kernel_layout": layout.translate(str.maketrans("IO", "OI"))}
    return attributes
