"""Hints for names of TVM's, where the nearest known name is most often another operator, and not the one meant."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .dtypes import advice_on

_DTYPE_OF_TVM = re.compile(r"(b?float|u?int|complex)\d+([x_]\w+)?")
_SHORTEST_WITH_A_SLIP = 5  # below it, one letter tells operators apart: `relu`, `selu`, `elu`
_OPTIONAL_FAMILY = re.compile(r"(?<![^.])(?:nn|image)\.")


def correction(name: str, known: Iterable[str]) -> str | None:
    """A hint, if `name` is a known one but for a slip of the hand, or for being in or out of `nn.` or `image.`."""
    family, word = _parts(name)
    candidates = [(each, *_parts(each)) for each in sorted(known) if each != name]
    same = [each for each, other_family, other in candidates if (other_family, other) == (family, word)]
    found = same or [each for each, other_family, other in candidates if other_family == family and _slips(word, other)]
    return f"did you mean `{found[0]}`?" if found else None


def dtype_hint(name: str) -> str | None:
    """For a dtype that TVM has and batonvm lacks, where one of another width would be no correction."""
    return advice_on(name) if _DTYPE_OF_TVM.fullmatch(name) else None


def _parts(name: str) -> tuple[str, str]:
    family, _, word = _OPTIONAL_FAMILY.sub("", name).rpartition(".")
    return family, word.replace("_", "").lower()


def _slips(written: str, meant: str) -> bool:
    """Whether a letter is doubled, or two are exchanged; or in a longer word, one is added, left out or wrong."""
    start = _common_length(written, meant)
    end = _common_length(written[start:][::-1], meant[start:][::-1])
    extra, lacking = written[start : len(written) - end], meant[start : len(meant) - end]
    if (len(extra) == 2 and extra == lacking[::-1]) or (extra and not lacking and extra == written[start - 1 : start]):
        return True
    is_one_letter = max(len(extra), len(lacking)) == 1 and (extra + lacking).isalpha()
    return is_one_letter and len(meant) >= _SHORTEST_WITH_A_SLIP


def _common_length(left: str, right: str) -> int:
    shorter = min(len(left), len(right))
    return next((at for at in range(shorter) if left[at] != right[at]), shorter)
