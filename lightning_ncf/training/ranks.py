"""A job: the processes that train or evaluate together, and that stop together."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.errors import TrainingDivergedError
from lightning_ncf.training.heartbeat import Heartbeat
from lightning_ncf.training.launching import check_launcher, launch
from lightning_ncf.training.quiet import logging_from, quiet_lightning
from lightning_ncf.training.stopping import catching_signals, stopping

Result = TypeVar("Result")

# The first rank may prepare data for hours. The heartbeat tells whether it is still there.
_PATIENCE = timedelta(days=7)
_NEWS_SECONDS = 2

# The CPU group of the job in progress, if it has several ranks.
_group: Any = None


@contextmanager
def job(config: TrainerConfig) -> Iterator[None]:
    """Run the block on every rank. A signal to any rank raises `Interrupted` on all of them, and
    the failure or death of one raises `RankLostError` on the others. Jobs can be nested."""
    if _group is not None:
        yield
        return
    check_launcher(config)
    with catching_signals(), _connected(config), stopping(at_once=True):
        yield


@contextmanager
def _connected(config: TrainerConfig) -> Iterator[None]:
    global _group
    if config.ranks == 1:
        yield
        return
    with quiet_lightning():
        launch(config)
    heartbeat, has_failed = Heartbeat(), True
    _group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    heartbeat.start()
    try:
        with logging_from(logging.ERROR, *([] if is_first_rank() else ["lightning_ncf"])):
            yield
        has_failed = False
    except RuntimeError as error:
        # A collective fails like this when its other end has gone.
        if isinstance(error, TrainingDivergedError) or not heartbeat.lost.wait(_NEWS_SECONDS):
            raise
        raise heartbeat.reason() from error
    finally:
        _group = None
        heartbeat.leave(has_failed)
    if heartbeat.lost.is_set():
        raise heartbeat.reason()


def is_first_rank() -> bool:
    return _group is None or distributed.get_rank() == 0


def from_first_rank(task: Callable[[], Result]) -> Result:
    """Run `task` on the first rank alone. The others wait for it, and get its result."""
    box: list[Any] = [task() if is_first_rank() else None]
    if _group is not None:
        distributed.broadcast_object_list(box, src=0, group=_group)
    return box[0]


@contextmanager
def first_rank_first() -> Iterator[None]:
    """The first rank runs the block, preparing whatever is missing, before the others do."""
    if not is_first_rank():
        from_first_rank(lambda: None)
    yield
    if is_first_rank():
        from_first_rank(lambda: None)


def largest(number: int) -> int:
    """The largest of the ranks' numbers."""
    found = torch.tensor(number)
    if _group is not None:
        distributed.all_reduce(found, distributed.ReduceOp.MAX, _group)
    return int(found)
