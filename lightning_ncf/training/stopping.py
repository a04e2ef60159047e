"""SIGTERM, SIGUSR1 and Ctrl-C: stop at once where nothing is lost, and else when it is safe.

This module imports no torch, so that a command can catch signals while torch loads.
"""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lightning_ncf.errors import Interrupted

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGUSR1", "SIGINT")]


@dataclass
class _State:
    is_catching: bool = False
    is_prompt: bool = False
    received: int = 0
    ctrl_c_count: int = 0


_state = _State()


def received() -> int:
    """The first signal that came, or 0."""
    return _state.received


def check() -> None:
    """Stop here if a signal has come."""
    if _state.received:
        # Later signals must not break into the cleaning up.
        _state.is_prompt = False
        raise interruption()


def interruption() -> Interrupted:
    name = signal.Signals(_state.received).name
    return Interrupted(f"Not finished: stopped by {name}. Run the same command to go on.")


def pass_on(number: int) -> None:
    """Act as if a signal that another rank received had come here. Any thread may call this."""
    if not _state.received:
        _state.received = number
        if _state.is_catching:
            _thread.interrupt_main(signal.SIGTERM)


@contextmanager
def catching_signals() -> Iterator[None]:
    """Note signals for `check`, and give the caller's handlers back afterwards."""
    global _state
    if _state.is_catching or threading.current_thread() is not threading.main_thread():
        yield
        return
    _state = _State(is_catching=True)
    handlers = {number: signal.signal(number, _handle) for number in _SIGNALS}
    try:
        yield
    finally:
        _state = _State()
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def stopping(at_once: bool) -> Iterator[None]:
    """Whether a signal raises `Interrupted` wherever the block is, or waits for a `check`."""
    check()
    before, _state.is_prompt = _state.is_prompt, at_once
    try:
        yield
    finally:
        _state.is_prompt = before and not _state.received
    check()


def _handle(number: int, frame: object) -> None:
    _state.received = _state.received or number
    _state.ctrl_c_count += number == signal.SIGINT
    # Schedulers and launchers repeat their signals, so only a second Ctrl-C means "do not wait".
    if _state.is_prompt or (number == signal.SIGINT and _state.ctrl_c_count > 1):
        check()
