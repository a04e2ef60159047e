"""The errors that the package raises."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

Part = TypeVar("Part")


class InputError(ValueError):
    """Input that cannot be used. The message names the file, row or key, and the fix."""


def listing(items: Iterable[object], most: int = 20) -> str:
    """Items for a message, cut short when there are many."""
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def named(parts: Mapping[str, Part], name: str, role: str) -> Part:
    """The registered part that a setting names."""
    if name not in parts:
        raise InputError(f"{role} is {name!r:.80}. Choose from {listing(parts)}.")
    return parts[name]


def readable_version(source: object, version: object, newest: int) -> int:
    """The format version of a stored file, if this release can read it."""
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{source} is damaged: it has no format version.")
    if version > newest:
        raise InputError(
            f"{source} has format version {version}, and this release reads versions up to "
            f"{newest}. Upgrade lightning-ncf."
        )
    return version


class TrainingDivergedError(RuntimeError):
    """Training met one bad step after another."""


class RankLostError(RuntimeError):
    """Another process of the job failed or died."""


class Interrupted(BaseException):
    """A signal stopped the work before it was finished. The same call goes on with it.

    Like KeyboardInterrupt it is no Exception, so that `except Exception` does not undo the stop.
    """


# EX_TEMPFAIL of sysexits.h: try again later.
NOT_FINISHED = 75
