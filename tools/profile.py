"""A profile as a table, or as a trace in the JSON that Perfetto and Chrome open."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

import numpy as np

from ..base.errors import Span, counted, printable
from ..vm.diagnosis.profiling import Event, Profile
from ..vm.runtime.fields import BatchRow

_NAME_WIDTH = 44


def _place(span: Span | None) -> str:
    return "" if span is None else f"{span.source.name}:{span.line}" if span.line else span.source.name


def _origin(span: Span | None) -> str:
    """A line of a model's listing tells little, so its node follows."""
    if span is None or not span.line or not span.source.name.lower().endswith(".onnx"):
        return _place(span)
    from ..frontend.onnx.listing import node_at  # only a model needs the package

    return f"{_place(span)}  {node_at(span)}"


def _size(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


def profile_table(profile: Profile, most: int) -> str:
    """The parts that took longest come first. One that copies is always shown."""
    total = max(int(profile.nanoseconds.sum()), 1)
    ran = sorted(profile.calls.nonzero()[0], key=lambda at: -profile.nanoseconds[at])
    lines = [
        f"{'ms':>10}{'share':>7}{'calls':>12}{'peak heap':>12}{'copied':>12}  {'kind':9}{'name':{_NAME_WIDTH}}  source"
    ]
    left_out = [at for at in ran[most:] if not profile.copied_bytes[at]]
    for at in [at for place, at in enumerate(ran) if place < most or profile.copied_bytes[at]]:
        part, time = profile.parts[at], profile.nanoseconds[at]
        name = part.name if len(part.name) <= _NAME_WIDTH else f"{part.name[: _NAME_WIDTH - 3]}..."
        figures = f"{time / 1e6:10.3f}{time / total:7.1%}{profile.calls[at]:12,}{_size(profile.peak_bytes[at]):>12}"
        figures += f"{_size(copied) if (copied := profile.copied_bytes[at]) else '':>12}"
        lines.append(
            printable(
                f"{figures}  {'kernel' if part.is_kernel else 'function':9}{name:{_NAME_WIDTH}}  {_origin(part.span)}"
            )
        )
    share = profile.nanoseconds[left_out].sum() / total
    hidden = f", of which {len(left_out)} more rows took {share:.1%}" if left_out else ""
    return "\n".join(
        [
            *lines,
            f"{total / 1e6:10.3f} ms in all{hidden}; the heap's peak is {_size(profile.peak_bytes.max(initial=0))}",
            *batch_report(profile),
        ]
    )


def operator_table(profile: Profile, most: int) -> str:
    """The time of all kernels that count for each operator."""
    total, by_operator = max(int(profile.nanoseconds.sum()), 1), defaultdict[str, list[int]](list)
    for at in profile.calls.nonzero()[0].tolist():
        by_operator[profile.parts[at].operator or "(functions)"].append(at)
    lines = [f"{'ms':>10}{'share':>7}{'calls':>12}{'rows':>12}  operator"]
    for name, rows in sorted(by_operator.items(), key=lambda each: -profile.nanoseconds[each[1]].sum())[:most]:
        time, calls = profile.nanoseconds[rows].sum(), profile.calls[rows].sum()
        lines.append(f"{time / 1e6:10.3f}{time / total:7.1%}{calls:12,}{len(rows):12,}  {printable(name)}")
    return "\n".join(lines)


def batch_report(profile: Profile) -> list[str]:
    """A line for the batches of each product, and for each place that made them run before the end of the call."""
    lines, by_place = [], defaultdict[str, list[Any]](list)
    for site in np.flatnonzero(profile.batches.any(axis=1)).tolist():
        by_place[printable(_place(profile.sites[site]))].append(profile.batches[site])
    for place, found in by_place.items():
        total, most = np.sum(found, 0), np.max(found, 0)[BatchRow.MOST_ROWS]
        if count := total[BatchRow.BATCHES]:
            sizes = f"{total[BatchRow.ROWS] / count:.1f} rows on average and {most:,} at most"
            lines.append(f"{place}: {count:,} {'batch' if count == 1 else 'batches'}, of {sizes}")
        for column, cause in (
            (BatchRow.NEEDS, "a value was needed"),
            (BatchRow.LIMITS, "the room for waiting was full"),
        ):
            lines += [f"{place}: batches ran early {counted(total[column], 'time')}, as {cause}"] * bool(total[column])
    return lines


def profile_trace(profile: Profile) -> bytes:
    """A trace that was cut short, or whose run failed, ends what was still running."""
    events: list[dict[str, Any]] = []
    places = [_origin(part.span) for part in profile.parts]
    rows, running = profile.events.tolist(), []

    def end(time: int) -> None:
        at, since = running.pop()
        part = profile.parts[at]
        timing = {"ph": "X", "pid": 1, "tid": 1, "ts": (since - rows[0][2]) / 1e3, "dur": (time - since) / 1e3}
        events.append(
            {"name": part.name, "cat": "kernel" if part.is_kernel else "function", "args": {"source": places[at]}}
            | timing
        )

    for at, event, time in rows:
        if event == Event.ENTERS:
            running.append((at, time))
        elif event == Event.LEAVES:
            end(time)
    while running:
        end(rows[-1][2])
    return json.dumps(
        {"traceEvents": sorted(events, key=lambda each: (each["ts"], -each["dur"])), "displayTimeUnit": "ns"}
    ).encode()
