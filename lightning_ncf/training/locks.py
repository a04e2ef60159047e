"""Named locks on the parts of a run. The system releases them when their process ends."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from lightning_ncf.files import writing


class Locks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, BaseFileLock] = {}

    @contextmanager
    def door(self) -> Iterator[None]:
        """A lock to wait for, and to hold while taking others or changing what jobs share."""
        lock = self._acquire("run", blocking=True)
        try:
            yield
        finally:
            lock.release()

    def take(self, name: str) -> bool:
        """Whether this job now holds the lock. It does not wait."""
        if name not in self._held:
            with suppress(Timeout):
                self._held[name] = self._acquire(name, blocking=False)
        return name in self._held

    def release(self, keep: Collection[str] = ()) -> None:
        for name in self._held.keys() - set(keep):
            self._held.pop(name).release()

    def _acquire(self, name: str, blocking: bool) -> BaseFileLock:
        """Only filelock may make the file: where there is no flock, its presence is the lock."""
        # Resolved, as filelock names it in its errors.
        path = self.folder.resolve() / f"{name}.lock"
        with writing(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            (lock := FileLock(path)).acquire(blocking=blocking)
        return lock
