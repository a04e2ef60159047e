"""The error that bad input raises."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the file, row or key, and the fix."""


def listing(items: Iterable[object], most: int = 20) -> str:
    """Items for a message, cut short when there are many."""
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


class TrainingDivergedError(RuntimeError):
    """Training met one bad step after another."""
