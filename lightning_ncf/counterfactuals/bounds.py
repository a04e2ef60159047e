"""What evenly spaced samples say about the intervals between them.

Samples are [samples, n] and results [samples - 1, n]. Masks are kept as floats and tensors are
changed in place, since the solver spends much of its time here.
"""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.problem import Limit, Problem, Reading

# A curve that rises by this many times its slack is monotone, with a margin of four.
_MONOTONE = 8
# The secant method copes with a limit that bends more than the distance may.
_LIMIT_DOUBT = 0.05


def floor_and_doubt(problem: Problem, reading: Reading) -> tuple[Tensor, Tensor]:
    """A floor under the distance of each interval's natural points, and a measure of how much
    its best point may differ from the best of its ends and crossings."""
    left, right = reading.distance[:-1], reading.distance[1:]
    kinked_left, kinked_right = torch.zeros_like(left), torch.zeros_like(right)
    bend = torch.zeros_like(reading.distance[2:])
    for weight, shift, cost in reading.terms:
        if _varies(shift):
            # Where a shift changes sign, its cost touches zero between the samples.
            crosses = (shift[:-1] * shift[1:]).sign_().clamp_(max=0)
            kinked_left.addcmul_(cost[:-1], crosses, value=-weight)
            kinked_right.addcmul_(cost[1:], crosses, value=-weight)
            bend.add_(_bend(shift), alpha=weight)
    left, right, slack = left - kinked_left, right - kinked_right, _slack(bend)
    rise = (right - left).abs_()
    floor = torch.minimum(left, right, out=left)
    if not problem.query.distance.has_plateaus:
        floor -= _stray(problem, slack, rise)
    # The gentler of the slopes on the two sides of a kink.
    doubt = _stray(problem, slack, rise.sub_(kinked_left).sub_(kinked_right).abs_())

    for limit in reading.limits:
        if _varies(limit.signal):
            rise = limit.signal.diff(dim=0).abs_()
            stray = _stray(problem, _slack(_bend(limit.signal)), rise)
            doubt.add_(stray, alpha=_LIMIT_DOUBT)
            # Φ is flat in the tails, so the shifts miss a noise that dips between two samples.
            floor.sub_(stray, alpha=limit.leverage)
            overshoot = _least_signal(limit).sub_(stray).sub_(limit.edge)
        else:
            overshoot = limit.overshoot()
        floor.add_(overshoot.relu_(), alpha=1e30)
    return floor, doubt


def _varies(samples: Tensor) -> bool:
    return samples.dim() == 2 and len(samples) > 1


def _bend(samples: Tensor) -> Tensor:
    return (samples[:-2] + samples[2:]).sub_(samples[1:-1], alpha=2).abs_()


def _slack(bend: Tensor) -> Tensor:
    """How far a smooth curve may be from each chord: twice what its second differences say."""
    bend = torch.cat([bend[:1], bend, bend[-1:]])
    return torch.maximum(bend[:-1], bend[1:]).mul_(0.25)


def _stray(problem: Problem, slack: Tensor, rise: Tensor) -> Tensor:
    """How far a curve may pass the values at its ends. A steep, smooth one does not."""
    return slack.sub(rise, alpha=1 / _MONOTONE if problem.is_smooth else 0).relu_()


def _least_signal(limit: Limit) -> Tensor:
    """Along each chord. For a two-sided limit it is the least size, or negative if that is 0."""
    left, right = limit.signal[:-1], limit.signal[1:]
    least = torch.minimum(left, right)
    if not limit.two_sided:
        return least
    return torch.maximum(least, torch.maximum(left, right).neg_(), out=least)
