"""The limits that Linux's control groups, and so containers, put on this process. Both versions may be in use."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_USUAL_MOUNT = Path("/sys/fs/cgroup")
_MOUNTS = Path("/proc/self/mountinfo")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def memory_bytes() -> float:
    files = [folder / name for folder in _groups("memory") for name in ("memory.max", "memory.limit_in_bytes")]
    return min([limit for file in files for limit in _numbers_in(file)], default=math.inf)


def cpus() -> float:
    """A quota is CPU time, and per how long."""
    quotas = []
    for folder in _groups("cpu"):
        quotas.append(_numbers_in(folder / "cpu.max"))
        quotas.append(_numbers_in(folder / "cpu.cfs_quota_us") + _numbers_in(folder / "cpu.cfs_period_us"))
    return min([quota[0] / quota[1] for quota in quotas if len(quota) == 2], default=math.inf)


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""


def _numbers_in(file: Path) -> list[int]:
    """No limit is written `max` or -1."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _groups(controller: str) -> set[Path]:
    """The folders of this process's groups and of all above them, whose limits hold too."""
    lines = [line.split(":", 2) for line in _text(_MEMBERSHIPS).splitlines()]
    own = {name: PurePosixPath(line[2]) for line in lines if len(line) == 3 for name in line[1].split(",")}
    folders = set()
    for name in (controller, ""):  # version 2 has one tree, with no name
        for top, mount in {(PurePosixPath("/"), _USUAL_MOUNT / name), *_mounts(name)}:
            group = own.get(name, top)
            inside = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            folders |= {mount / each for each in (inside, *inside.parents)}
    return folders


def _mounts(controller: str) -> Iterator[tuple[PurePosixPath, Path]]:
    """The group at the top of each mount of a tree, and its folder. A container may see only its own group."""
    for line in _text(_MOUNTS).splitlines():
        place, _, system = (part.split() for part in line.partition(" - "))
        is_version_1 = system[:1] == ["cgroup"] and controller in system[-1].split(",")
        if is_version_1 if controller else system[:1] == ["cgroup2"]:
            yield PurePosixPath(_unescaped(place[3])), Path(_unescaped(place[4]))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)
