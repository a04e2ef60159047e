"""logs/history.jsonl: all that a run has logged. Every dashboard is made from this file.

Each line is an entry. One with `version` opens a job, and has its `job` and `config`. The others
have a `model`, or `step`, `time` and some of `scalars`, `images` and `tables`. All but scalars are
names of files in logs/media.
"""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_ncf.errors import readable_version

VERSION = 1
KINDS = ("scalars", "images", "tables")

Entry = dict[str, Any]


class History:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "logs" / "history.jsonl"
        self.media = self.path.with_name("media")
        self._place, self._lock = 0, FileLock(self.path.with_name("lock"), timeout=60)

    def read(self) -> list[Entry]:
        """The entries written since the last call."""
        if not self.path.is_file():
            return []
        with self.path.open("rb") as file:
            file.seek(self._place)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._place += len(whole) + len(newline)
        entries = [entry for line in whole.splitlines() if (entry := _parsed(line))]
        for entry in entries:
            readable_version(self.path, entry.get("version", VERSION), VERSION)
        return entries

    def append(self, entry: Entry) -> None:
        with self.locked(), self.path.open("ab+") as file:
            # A killed job or a full disk can leave half a line.
            file.seek(max(0, file.tell() - 1))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + json.dumps(entry).encode() + b"\n")

    def locked(self) -> AbstractContextManager[object]:
        """Jobs that train different stages share these files."""
        return self._lock

    def media_file(self, name: str) -> Path:
        return self.media / Path(name).name


def _parsed(line: bytes) -> Entry | None:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if isinstance(entry, dict) else None


class Repeats:
    """A resumed job takes some steps again, and dashboards must not draw them twice. Only a stage
    that had ended, and is now trained anew, can give a step another value."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int], Any] = {}
        self._ended: set[tuple[str, int]] = set()

    def removed(self, entry: Entry) -> dict[str, dict[str, Any]]:
        """An entry's values, by kind, without those that an earlier entry gave."""
        step = entry.get("step")
        fresh = {
            kind: {n: v for n, v in entry.get(kind, {}).items() if self._is_new(n, step, v)}
            for kind in KINDS
        }
        for name in entry.get("scalars", ()):
            if name.endswith("/steps"):
                prefixes = (name.removesuffix("steps"), "validation/")
                self._ended.update(key for key in self._seen if key[0].startswith(prefixes))
        return fresh

    def _is_new(self, name: str, step: int | None, value: Any) -> bool:
        if step is None:
            return True
        key = name, step
        if key in self._seen and (key not in self._ended or self._seen[key] == value):
            return False
        self._seen[key] = value
        self._ended.discard(key)
        return True


def latest_scalars(entries: list[Entry]) -> dict[str, float]:
    return {name: value for entry in entries for name, value in entry.get("scalars", {}).items()}


def last_job(entries: list[Entry]) -> Entry:
    return next((entry for entry in reversed(entries) if "version" in entry), {})
