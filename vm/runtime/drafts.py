"""A draft is a library that LLVM has not optimised, and whose functions can be replaced while they run.

Each public function calls its body through a table. The replacement has no variables but the draft's.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

TABLE = "draft_table"  # the address of each public function's body, in their order
_VARIABLE = re.compile(r"^@([\w.]+) = internal global ", re.MULTILINE)
_DEFINITION = re.compile(r"^define (?!internal)(.*?@\w+)\(", re.MULTILINE)


def variables_of(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def as_draft(text: str, public: Mapping[str, str]) -> str:
    """`public` has the signature of each function."""
    bodies = _DEFINITION.sub(r"define internal \1.body(", _VARIABLE.sub(r"@\1 = global ", text))
    table = f"@{TABLE} = global [{len(public)} x ptr] [{', '.join(f'ptr @{name}.body' for name in public)}], align 8\n"
    return bodies + table + "".join(_forwarding(*each) for each in enumerate(public.values()))


def as_replacement(text: str) -> str:
    return _VARIABLE.sub(r"@\1 = available_externally global ", text)


def _forwarding(number: int, signature: str) -> str:
    result, params = signature.partition("@")[0], signature[signature.index("(") : signature.rindex(")") + 1]
    call, type = f"call {result}%.body{params}", result.split()[-1]
    ending = f"{call}\n  ret void" if type == "void" else f"%.result = {call}\n  ret {type} %.result"
    return f"""define {signature} #0 {{
  %.body = load ptr, ptr getelementptr (ptr, ptr @{TABLE}, i64 {number})
  {ending}
}}
"""
