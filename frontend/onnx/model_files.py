"""A model's own file and those of its external data, each as it was when it was first read."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...base.errors import CompileError
from ...base.snapshots import Snapshot, snapshot_of
from ...ir.provenance import note_file
from .names import shown

OWN = "\0"  # the location of the model's own file, which no other can have
UNREADABLE = (OSError, ValueError, RuntimeError, MemoryError)


class ModelFiles:
    def __init__(self, path: Path) -> None:
        self.path, self.own = path, snapshot_of(path)
        self.opened = {OWN: self.own}  # by location
        self._by_file: dict[Path, Snapshot] = {}  # many locations may lead to one
        note_file(self.own)

    def snapshot(self, location: str, subject: str = "external data") -> Snapshot:
        """A model hub's cache makes the model and its data links into one other folder, so that counts as its own."""
        if location not in self.opened:
            path, file = self.path, (self.path.parent / location).resolve()
            if not any(file.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)):
                raise CompileError(f"{subject} is outside the model's folder: {shown(location)}")
            if not file.is_file():
                raise CompileError(f"{subject} is missing: there is no file {shown(str(file))}")
            if file not in self._by_file:
                self._by_file[file] = snapshot_of(file)
                note_file(self._by_file[file])
            self.opened[location] = self._by_file[file]
        return self.opened[location]

    def part(self, entries: Mapping[str, str], tensor: str) -> np.ndarray:
        """The bytes that a tensor's `external_data` names."""
        subject, location = f"the external data of `{shown(tensor)}` in {self.path}", entries.get("location", "")
        try:
            content, offset = self.snapshot(location, subject).content, int(entries.get("offset", 0))
            end = offset + int(entries.get("length", content.size - offset))
        except UNREADABLE as fault:
            raise CompileError(f"cannot read {subject}: {fault}") from None
        if not 0 <= offset <= end <= content.size:
            raise CompileError(f"{subject} is cut short: {shown(Path(location).name)} has only {content.size:,} bytes")
        return content[offset:end]
