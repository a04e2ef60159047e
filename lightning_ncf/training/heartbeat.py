"""A thread on each rank that passes signals on, and notices when another rank is gone."""

import os
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from lightning_ncf.errors import Interrupted, RankLostError
from lightning_ncf.training import stopping
from lightning_ncf.training.exits import report_stop

_PERIOD_SECONDS = 0.5
# A dead process closes its sockets at once. A frozen one, or a lost node, only falls silent.
_SILENCE = timedelta(minutes=5)
_GRACE_SECONDS = 20


class Heartbeat(threading.Thread):
    """Talks over a CPU group of its own, so it works while the main thread waits for a GPU."""

    def __init__(self) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self._group: Any = distributed.new_group(backend="gloo", timeout=_SILENCE)
        self._leaving, self._has_failed = threading.Event(), False
        self.lost = threading.Event()

    def run(self) -> None:
        with suppress(RuntimeError):
            while True:
                is_staying = not self._leaving.wait(_PERIOD_SECONDS)
                news = torch.tensor([stopping.received(), self._has_failed, is_staying])
                distributed.all_reduce(news, distributed.ReduceOp.MAX, self._group)
                signal, any_failed, any_staying = news.tolist()
                if signal and is_staying:
                    stopping.pass_on(signal)
                if any_failed:
                    break
                if not any_staying:
                    return
        self.lost.set()
        # The main thread may be in a collective that nobody will answer, and cannot be woken.
        if not self._leaving.wait(_GRACE_SECONDS):
            os._exit(report_stop(self.reason()))

    def reason(self) -> Interrupted | RankLostError:
        if stopping.received():
            return stopping.interruption()
        return RankLostError(
            "Another process of this job failed or died, so this one stops too. "
            "Run the same command to go on from the last checkpoint."
        )

    def leave(self, has_failed: bool) -> None:
        """After a failure, tell the others. After success, wait until they are done too."""
        self._has_failed = has_failed
        self._leaving.set()
        self.join(4 * _PERIOD_SECONDS if has_failed else None)
