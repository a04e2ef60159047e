"""Data-parallel training with one all-reduce a step."""

import torch
from pytorch_lightning.overrides.distributed import _sync_module_states
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, distributed, nn


class FlatDDP(DDPStrategy):
    """Averages all gradients in one buffer of fixed layout, in place of torch's buckets.

    Those are rearranged after a process's first step. That changes the order of the sums on three
    or more ranks, so a resumed run would differ from an unbroken one. These networks are also too
    small to gain from overlapping the buckets with the backward pass.

    `ballot` is a few flags that travel with the gradients for free. After the step, `votes` tells
    which of them any rank had set.
    """

    ballot: tuple[bool, bool] = (False, False)

    def configure_ddp(self) -> None:
        assert self.model is not None
        _sync_module_states(self.model)
        self._trained = [each for each in self.model.parameters() if each.requires_grad]
        sizes = [each.numel() for each in self._trained]
        self._buffer = self._trained[0].new_zeros(sum(sizes) + len(sizes) + len(self.ballot))
        *parts, self._flags = self._buffer.split([*sizes, len(sizes) + len(self.ballot)])
        self._gradients = [_like(*pair) for pair in zip(self._trained, parts, strict=True)]

    def average_gradients(self) -> None:
        found = [each.grad for each in self._trained]
        if any(each is None for each in found):
            self._buffer.zero_()
        torch._foreach_copy_(
            [mine for mine, each in zip(self._gradients, found, strict=True) if each is not None],
            [each for each in found if each is not None],
        )
        flags = [*self.ballot, *(each is not None for each in found)]
        self._flags.copy_(torch.tensor(flags, dtype=self._flags.dtype), non_blocking=True)
        distributed.all_reduce(self._buffer)
        self._buffer.div_(self.world_size)
        tally = self._flags.bool().tolist()
        self.votes, used = tally[: len(self.ballot)], tally[len(self.ballot) :]
        # A parameter that no rank used keeps no gradient, so that the optimiser leaves it alone.
        for parameter, gradient, is_used in zip(self._trained, self._gradients, used, strict=True):
            parameter.grad = gradient if is_used else None


def _like(parameter: nn.Parameter, flat: Tensor) -> Tensor:
    """Fused optimisers need a gradient to have its parameter's strides."""
    return flat.as_strided(parameter.shape, parameter.stride())
