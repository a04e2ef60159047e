"""One step of `descent`: the best move for the linearised problem, as a linear programme."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.problem import Node, Problem
from lightning_ncf.counterfactuals.simplex import minimise
from lightning_ncf.counterfactuals.tangents import tangents

# Aim a little inside each limit, since a step along a curved one ends just outside.
_INSIDE = 2e-4
# Per unit: every move costs a little, and breaking a limit costs more than any move.
_LEAST_PRICE, _MOST_PRICE, _BREACH_PRICE = 1e-6, 1e3, 1e5
_UNLIMITED = 1e9


class _Line(NamedTuple):
    """A quantity that changes by slope · move, and should change by `low` to `high`.

    `priced` names the variable whose coordinate it is, if it counts in the distance.
    """

    now: Tensor
    slope: Tensor
    low: Tensor
    high: Tensor
    priced: str | None


class _Tariff(NamedTuple):
    """Changes [n, quantities] that are cheapest at `rest`, and the room and price on each side."""

    rest: Tensor
    room_up: Tensor
    room_down: Tensor
    price_up: Tensor
    price_down: Tensor


def best_move(
    problem: Problem, rows: Tensor, point: Tensor, nodes: dict[str, Node], low: Tensor, high: Tensor
) -> Tensor:
    """The move [sliders, n] between `low` and `high` that is best for the linearised problem."""
    own = [name if problem.query.distance.on_noise else None for name in problem.sliders]
    sliders = _tariff(problem, rows, own, point[: len(own)].T, low.T, high.T)
    lines = _lines(problem, rows, point, nodes)
    slopes = torch.stack([line.slope for line in lines], dim=1).nan_to_num_(0, 0, 0)
    lows = torch.stack([line.low for line in lines], dim=1)
    highs = torch.stack([line.high for line in lines], dim=1)
    ends = slopes * low.T[:, None], slopes * high.T[:, None]
    least = torch.minimum(*ends).sum(dim=-1).clamp(lows, highs)
    most = torch.maximum(*ends).sum(dim=-1).clamp(lows, highs)
    priced = [line.priced for line in lines]
    now = torch.stack([line.now for line in lines], dim=1)
    tariff = _tariff(problem, rows, priced, now, least, most)
    return _cheapest(sliders, slopes, _from_the_low_end(tariff, priced)).T.nan_to_num(0)


def _lines(problem: Problem, rows: Tensor, point: Tensor, nodes: dict[str, Node]) -> list[_Line]:
    on_noise, bound = problem.query.distance.on_noise, problem.bound - _INSIDE
    unlimited = torch.full_like(point[0], _UNLIMITED)
    lines = []
    for name, tangent in tangents(problem, rows, point, nodes).items():
        node = nodes[name]
        if node.noise is not None and tangent.noise is not None:
            priced = name if on_noise else None
            lines.append(
                _Line(node.noise, tangent.noise, -bound - node.noise, bound - node.noise, priced)
            )
        if node.excess is not None and tangent.excess is not None:
            lines.append(
                _Line(node.excess, tangent.excess, -unlimited, -_INSIDE - node.excess, None)
            )
        if name in problem.sliders and not on_noise:
            std = problem.query.scm.variables[name].std
            lines.append(_Line(node.value / std, tangent.value / std, -unlimited, unlimited, name))
    return lines


def _tariff(
    problem: Problem,
    rows: Tensor,
    names: list[str | None],
    now: Tensor,
    least: Tensor,
    most: Tensor,
) -> _Tariff:
    """Price each coordinate by its secants from the factual value to the ends of its range."""
    anchor = now.clone()
    for i, name in enumerate(names):
        if name is not None:
            anchor[:, i] = problem.anchors[name][rows]
    weights = least.new_tensor([0 if name is None else problem.weights[name] for name in names])
    distance = problem.query.distance
    rest = (anchor - now).clamp(least, most)
    shifts = distance.level(now + torch.stack([rest, most, least])) - distance.level(anchor)
    costs = weights * distance.cost(shifts)
    room = torch.stack([most - rest, rest - least])
    price = ((costs[1:] - costs[0]) / room).nan_to_num_(0).clamp_(_LEAST_PRICE, _MOST_PRICE)
    return _Tariff(rest, room[0], room[1], price[0], price[1])


def _from_the_low_end(tariff: _Tariff, priced: list[str | None]) -> _Tariff:
    """Give each line that costs nothing a single stretch: while slack, it then needs no pivot."""
    free = tariff.rest.new_tensor([name is None for name in priced])
    down = tariff.room_down * free
    return tariff._replace(
        rest=tariff.rest - down,
        room_up=tariff.room_up + down,
        room_down=tariff.room_down - down,
        price_up=tariff.price_up * (1 - free),
    )


def _cheapest(sliders: _Tariff, slopes: Tensor, lines: _Tariff) -> Tensor:
    """Each change is its rest + up - down. A line may also breach its range, either way."""
    count, size, _ = slopes.shape
    identity = torch.eye(size, dtype=slopes.dtype, device=slopes.device).expand(count, size, size)
    breach = torch.full_like(lines.rest, _BREACH_PRICE), torch.full_like(lines.rest, _UNLIMITED)
    blocks = [
        (lines.price_up, lines.room_up, identity),
        (lines.price_down, lines.room_down, -identity),
        (*breach, identity),
        (*breach, -identity),
        (sliders.price_up, sliders.room_up, -slopes),
        (sliders.price_down, sliders.room_down, slopes),
    ]
    cost, capacity, matrix = (torch.cat(each, dim=-1) for each in zip(*blocks, strict=True))
    target = (slopes * sliders.rest[:, None]).sum(dim=-1) - lines.rest
    up, down = minimise(cost, capacity, matrix, target)[:, 4 * size :].chunk(2, dim=1)
    return sliders.rest + up - down
