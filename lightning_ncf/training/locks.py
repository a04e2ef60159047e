"""Named locks on the parts of a run. The system releases them when their process ends."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from lightning_ncf.files import writing


class Locks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, BaseFileLock] = {}

    def door(self) -> BaseFileLock:
        """A lock to wait for, and to hold while taking others or changing what jobs share."""
        return self._lock("run")

    def take(self, name: str) -> bool:
        """Whether this job now holds the lock. It does not wait."""
        if name not in self._held:
            with suppress(Timeout):
                (lock := self._lock(name)).acquire(blocking=False)
                self._held[name] = lock
        return name in self._held

    def release(self, keep: Collection[str] = ()) -> None:
        for name in self._held.keys() - set(keep):
            self._held.pop(name).release()

    def _lock(self, name: str) -> BaseFileLock:
        path = self.folder / f"{name}.lock"
        with writing(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            path.open("a").close()
        return FileLock(path)
