"""The errors that the package raises."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the file, row or key, and the fix."""


def listing(items: Iterable[object], most: int = 20) -> str:
    """Items for a message, cut short when there are many."""
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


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
