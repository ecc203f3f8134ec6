"""A container's limits hold, in both versions of control groups."""

import ctypes
import math
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from batonvm.base import cgroups, memory
from support import failure, floats, function, in_new_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
VERSION_2 = "30 1 0:26 {top} {root}/tree rw - cgroup2 cgroup2 rw"
VERSION_1 = """31 1 0:27 {top} {root}/my\\040memory rw shared:9 - cgroup cgroup rw,memory
32 1 0:28 {top} {root}/cpus rw - cgroup cgroup rw,cpu,cpuacct"""
SYSTEMS = {
    "no groups": ("", "", "/", {}, (math.inf, math.inf)),
    "no limits": (VERSION_2, "0::/", "/", {"tree/memory.max": "max", "tree/cpu.max": "max 100"}, (math.inf, math.inf)),
    "a namespace": (VERSION_2, "0::/", "/", {"tree/memory.max": "900", "tree/cpu.max": "150 100"}, (900, 1.5)),
    "a service in a slice": (
        VERSION_2,
        "0::/slice/service",
        "/",
        {"tree/slice/memory.max": "700", "tree/slice/service/memory.max": "800", "tree/other/memory.max": "1"},
        (700, math.inf),
    ),
    "version 1, which shows only the own group": (
        VERSION_1,
        "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
        "/docker/a",
        {"my memory/memory.limit_in_bytes": "600", "cpus/cpu.cfs_quota_us": "200", "cpus/cpu.cfs_period_us": "100"},
        (600, 2),
    ),
    "both versions": (
        f"{VERSION_1}\n{VERSION_2}",
        "4:memory:/job\n3:cpu,cpuacct:/\n0::/",
        "/",
        {"my memory/job/memory.limit_in_bytes": "500", "cpus/cpu.cfs_quota_us": "-1", "cpus/cpu.cfs_period_us": "100"},
        (500, math.inf),
    ),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_limits_are_found(system, tmp_path, monkeypatch):
    mounts, memberships, top, files, limits = SYSTEMS[system]
    for name, text in {**files, "_MOUNTS": mounts.format(top=top, root=tmp_path), "_MEMBERSHIPS": memberships}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    for name in ("_MOUNTS", "_MEMBERSHIPS", "_USUAL_MOUNT"):
        monkeypatch.setattr(cgroups, name, tmp_path / name)
    assert (cgroups.memory_bytes(), cgroups.cpus()) == limits


def peak_bytes():
    """Without the pages of files, which a container drops when it must."""
    with open("/proc/self/status") as status:
        sizes = {line.split()[0]: int(line.split()[1]) << 10 for line in status if line.endswith("kB\n")}
    return sizes["VmHWM:"] - sizes["RssFile:"]


GREEDY = """
def @at_once(%n: int64) { dyn.ones(expand_dims(%n, axis=0), dtype="uint8") }
def @in_pieces(%n: int64) -> List[Tensor[(?), uint8]] { Cons(@at_once(%n), @in_pieces(%n + 1i64)) }
def @in_cells(%xs: List[int32]) -> int32 { if (@hd(%xs) < 0) { @length(%xs) } else { @in_cells(Cons(1, %xs)) } }
def @on_the_stack(%n: int32) -> int32 { @on_the_stack(%n + 1) / %n }
"""


def exhaust_a_container(executor):
    calls = {"at_once": 1 << 30, "in_pieces": 1 << 20} | (
        {"in_cells": [1], "on_the_stack": 1} if executor == "vm" else {}
    )
    limit = peak_bytes() + (200 << 20)
    memory.capacity, memory.STEP = lambda: limit, limit // 64
    functions = {name: function(GREEDY, executor, name) for name in calls}
    for name, argument in calls.items():
        assert failure(functions[name], argument).line, name
        assert functions["at_once"](20 << 20).all() and peak_bytes() < limit, (name, peak_bytes() >> 20, limit >> 20)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: failure(functions["in_pieces"], 1 << 20).line, range(4)))
    assert peak_bytes() < limit


def test_a_call_fails_before_the_container_would_end_the_process(executor):
    in_new_process(exhaust_a_container, executor)


def link_where_free_pages_are_far_apart():
    text, libc = "def @main(%x: Tensor[(2), float32]) { %x * 1.5f + 0.25f }", ctypes.CDLL(None)
    function(text)(floats(0, 0))
    libc.mmap.restype = ctypes.c_size_t

    def reserve(size):
        return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))

    start = reserve(40 << 30)
    for _ in range(100_000):  # uses up the holes above it
        if reserve(mmap.PAGESIZE) < start:
            break
    for gigabytes in range(5, 40, 5):
        libc.munmap(ctypes.c_size_t(start + (gigabytes << 30)), ctypes.c_size_t(mmap.PAGESIZE))
    assert np.array_equal(function(text)(floats(1, 2)), [1.75, 3.25])


def test_code_links_in_a_scattered_address_space():
    in_new_process(link_where_free_pages_are_far_apart)
