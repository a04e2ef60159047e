"""Where a variable regains its factual noise or meets a limit: the usual places of an optimum."""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.problem import Problem, Reading, along

_SECANT_STEPS = 8
_PRECISION = 1e-8


def try_crossings(
    problem: Problem, found: Candidates, rows: Tensor, base: Tensor, column: int, ends: Tensor
) -> None:
    """Offer each crossing between the `ends` [2, n] of one column, found by the secant method."""
    signals = _signals(problem, rows, problem.read(rows, along(base, column, ends)))
    signal, entry = (signals[:, 0] * signals[:, 1] < 0).nonzero(as_tuple=True)
    low, high = ends.index_select(1, entry)
    noises, misses = (low, high), (signals[signal, 0, entry], signals[signal, 1, entry])
    for _ in range(_SECANT_STEPS):
        if not len(entry):
            return
        share = (misses[0] / (misses[0] - misses[1])).nan_to_num_(0)
        noise = torch.lerp(*noises, share).clamp_(low, high)
        own_rows = rows.index_select(0, entry)
        points = along(base.index_select(1, entry), column, noise[None])
        reading = problem.read(own_rows, points)
        found.offer(own_rows, points, reading.score)
        miss = _signals(problem, own_rows, reading)[:, 0].gather(0, signal[None])[0]
        off = (miss.abs() > _PRECISION).nonzero()[:, 0]
        noises, misses = (noises[1][off], noise[off]), (misses[1][off], miss[off])
        signal, entry, low, high = signal[off], entry[off], low[off], high[off]


def _signals(problem: Problem, rows: Tensor, reading: Reading) -> Tensor:
    """[signals, samples, n]: each is zero on one kink, or just inside one limit."""
    signals = [
        node.coordinate - problem.anchors[name].index_select(0, rows)
        for name, node in reading.nodes.items()
        if node.coordinate is not None
    ]
    for limit in reading.limits:
        edge = limit.edge - 2 * _PRECISION
        signals += [limit.signal - edge, limit.signal + edge][: 1 + limit.two_sided]
    return torch.stack([signal.expand_as(reading.distance) for signal in signals])
