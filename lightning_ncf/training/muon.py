"""Muon (Jordan et al. 2024) for weight matrices, inside AdamW for all else."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
# The quintic of the Newton–Schulz iteration, which takes every singular value to about 1.
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 4
# The typical size of an element of AdamW's step, so that one learning rate serves both.
_ADAM_STEP = 0.2
# Thinner matrices gain nothing, and longer ones cost more than they gain.
_SHORTEST_SIDE, _LONGEST_SIDE = 8, 2048


def orthogonalised(matrix: Tensor) -> Tensor:
    """Nearly U·Vᵀ, for the matrix U·S·Vᵀ."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = _QUINTIC
    result = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = result @ result.T
        terms = torch.addmm(gram, gram, gram, beta=third, alpha=fifth)
        result = torch.addmm(result, terms, result, beta=first)
    return result


class MuonAdamW(torch.optim.AdamW):
    """A matrix steps along its orthogonalised momentum, so that weak signals are learned as fast
    as strong ones. One optimiser does both jobs, since a second would double Lightning's steps."""

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None and _is_matrix(weight):
                        self._step_matrix(weight, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _step_matrix(self, weight: Tensor, rate: float, decay: float) -> None:
        # Without its gradient, AdamW passes the weight by.
        gradient, weight.grad = weight.grad, None
        assert gradient is not None
        state = self.state[weight]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        direction = orthogonalised(ahead.flatten(1))
        size = rate * _ADAM_STEP * max(direction.shape) ** 0.5
        weight.mul_(1 - rate * decay).sub_(direction.reshape(weight.shape), alpha=size)


def _is_matrix(weight: Tensor) -> bool:
    sides = weight.flatten(1).shape if weight.dim() > 1 else (1,)
    return min(sides) >= _SHORTEST_SIDE and max(sides) <= _LONGEST_SIDE
