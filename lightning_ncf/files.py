"""Writing a file so that it appears whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space"),
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), "Make the folder writable"),
    errno.ENOLCK: "Use a file system that has locks",
}


class WriteError(OSError):
    """A full disk or a read-only folder."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Word a full disk or a read-only folder as one message that names `path`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save hides the system's error behind one of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or cause.errno not in _REMEDIES:
            raise
        if isinstance(cause.filename, str) and not _on_one_branch(
            Path(cause.filename), path.parent
        ):
            raise
        raise WriteError(
            f"Cannot write {path}: {os.strerror(cause.errno)}. What was written before is whole. "
            f"{_REMEDIES[cause.errno]}, then run the same command again."
        ) from error


def _on_one_branch(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling path to write to, then move it over `path`."""
    staged = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield staged
            with staged.open("rb+") as file:
                os.fsync(file.fileno())
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def remove_leftovers(folder: Path, names: str) -> None:
    """Remove what killed processes left of files that match `names`. Nobody may be writing them."""
    for staged in folder.glob(f".{names}.*.partial"):
        staged.unlink()
