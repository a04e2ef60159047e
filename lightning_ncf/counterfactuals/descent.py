"""Local search over many ancestors at once, by sequential linear programming."""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.hinges import minimise_hinges
from lightning_ncf.counterfactuals.problem import INFEASIBLE, Node, Problem, Reading

_STEPS = 24
_SETTLED = 1e-3
# Aim a little inside each limit, since a step along a curved one ends just outside.
_INSIDE = 2e-4
# Slopes of the hinges: a limit outweighs any distance, and a step's reach outweighs the limits.
_LIMIT_SLOPE, _REACH_SLOPE, _LEAST_SLOPE = 1e3, 1e6, 1e-4
_NUDGE = 1e-6


def descend(problem: Problem, found: Candidates, rows: Tensor, point: Tensor, reach: Tensor) -> None:
    """Improve the sliders of the points [columns, n], moving each at most `reach` [n] at first.

    Each step linearises the mechanisms and prices each term by its secant over the reach. A long
    reach thus sees that a move far into a tail costs little more than a short one, and a short
    reach converges on the local optimum.
    """
    size = len(problem.sliders)
    reach = reach.expand(size, -1)
    previous = torch.zeros_like(reach)
    factual = torch.stack([problem.query.noise[name] for name in problem.sliders])
    for step in range(_STEPS + 1):
        reading = problem.read(rows, point[:, None])
        found.offer(rows, point[:, None], reading.score)
        if step == _STEPS:
            return
        noise = point[:size]
        low = torch.maximum(-reach, -problem.bound - noise)
        high = torch.minimum(reach, problem.bound - noise)
        target = noise + _best_move(problem, rows, point, reading, low, high).clamp(low, high)
        target = torch.where((target - factual[:, rows]).abs() < 1e-4, factual[:, rows], target)
        target = target.clamp(-problem.bound, problem.bound)
        move = target - noise

        # A slider that turns back has overshot; one that keeps to its full reach needs more.
        pressing = move.abs() > 0.99 * reach
        reach = reach * torch.where(move * previous < 0, 0.35, torch.where(pressing, 1.2, 0.6))
        reach = reach.clamp(min=_SETTLED / 2, max=2 * problem.bound * 0.75**step)
        stride = move.abs().amax(dim=0)
        natural = reading.violation[0] <= 0
        unsettled = (stride > _SETTLED * torch.where(natural, 1, 1e-3)) | (step < 2)
        if not unsettled.any():
            return
        rows, point = rows[unsettled], torch.cat([target, point[size:]])[:, unsettled]
        reach, previous = reach[:, unsettled], move[:, unsettled]


def _best_move(
    problem: Problem, rows: Tensor, point: Tensor, reading: Reading, low: Tensor, high: Tensor
) -> Tensor:
    """The move [sliders, n] between `low` and `high` that is best for the linearised problem."""
    distance = problem.query.distance
    tangents = _tangents(problem, rows, point, reading)
    count, size = len(rows), len(low)
    identity = torch.eye(size, dtype=low.dtype, device=low.device).expand(count, size, size)
    low, high = low.T, high.T

    def now(tensor: Tensor) -> Tensor:
        return tensor.expand(1, count)[0]

    def limit(value: Tensor, least: float, most: float) -> tuple[Tensor, Tensor]:
        return (least + _INSIDE - value).clamp(min=-1e3), most - _INSIDE - value

    # A line is a quantity that is linear in the move. It has a priced kink and two walls.
    lines, kinks, floors, ceilings, wall_slopes, priced = [], [], [], [], [], []
    unlimited = (torch.full_like(low[:, 0], -1e3), torch.full_like(low[:, 0], 1e3))

    def add(line: Tensor, walls: tuple[Tensor, Tensor], slope: float, name: str | None) -> None:
        lines.append(line)
        floors.append(walls[0])
        ceilings.append(walls[1])
        wall_slopes.append(slope)
        if name is None:
            kinks.append(torch.zeros_like(walls[0]))
            priced.append((kinks[-1], kinks[-1], 0))
        else:
            coordinate = reading.nodes[name].coordinate
            assert coordinate is not None
            kinks.append(problem.anchors[name][rows] - now(coordinate))
            priced.append((now(coordinate), problem.anchors[name][rows], problem.weights[name]))

    for i, name in enumerate(problem.sliders):
        own = name if distance.on_noise else None
        add(identity[:, i], (low[:, i], high[:, i]), _REACH_SLOPE, own)
    for name, tangent in tangents.items():
        node = reading.nodes[name]
        if node.noise is not None and tangent.noise is not None:
            walls = limit(now(node.noise), -problem.bound, problem.bound)
            add(tangent.noise, walls, _LIMIT_SLOPE, name if distance.on_noise else None)
        if node.excess is not None and tangent.excess is not None:
            add(tangent.excess, limit(now(node.excess), -INFEASIBLE, 0), _LIMIT_SLOPE, None)
        if not distance.on_noise and name in problem.sliders and tangent.coordinate is not None:
            add(tangent.coordinate, unlimited, _LIMIT_SLOPE, name)

    line = torch.stack(lines, dim=1).nan_to_num(0, 0, 0)
    kink, floor, ceiling = (torch.stack(each, dim=1) for each in (kinks, floors, ceilings))
    current, anchor = (torch.stack([each[i] for each in priced], dim=1) for i in (0, 1))
    weight, wall = low.new_tensor([each[2] for each in priced]), low.new_tensor(wall_slopes)

    def cost(offset: Tensor) -> Tensor:
        return weight * distance.cost(distance.level(current + offset) - distance.level(anchor))

    ends = line * low[:, None], line * high[:, None]
    least = torch.minimum(*ends).sum(dim=-1).clamp(floor, ceiling)
    most = torch.maximum(*ends).sum(dim=-1).clamp(floor, ceiling)
    kink = kink.clamp(least, most)
    rising = (cost(most) - cost(kink)) / (most - kink).clamp(min=1e-9)
    falling = (cost(least) - cost(kink)) / (kink - least).clamp(min=1e-9)
    flat = torch.full_like(kink, _LEAST_SLOPE)
    wall = wall.expand_as(kink)
    move = minimise_hinges(
        line,
        torch.stack([kink, floor, ceiling]).nan_to_num(0),
        torch.stack([rising.nan_to_num(0).clamp(_LEAST_SLOPE, _LIMIT_SLOPE / 10), 0 * flat, wall]),
        torch.stack([falling.nan_to_num(0).clamp(_LEAST_SLOPE, _LIMIT_SLOPE / 10), wall, 0 * flat]),
    )
    return move.T.nan_to_num(0)


def _tangents(problem: Problem, rows: Tensor, point: Tensor, reading: Reading) -> dict[str, Node]:
    """The derivative [n, sliders] of each reading of each node.

    Each mechanism is differenced in its own few inputs and the chain rule does the rest, so this
    costs a few readings however many sliders there are. Rounding is ignored: it has no slope.
    """
    scm, size = problem.query.scm, len(problem.sliders)
    identity = torch.eye(size, dtype=point.dtype, device=point.device)
    tangents: dict[str, Node] = {}
    for name in problem.part:
        causes = [parent for parent in scm.graph.parents(name) if parent in problem.sliders]
        inputs = [tangents[cause].value / scm.variables[cause].std for cause in causes]
        if name in problem.sliders:
            inputs.append(identity[problem.columns[name]].expand(len(rows), size))
        if not inputs:
            continue
        # Sample 0 is the point itself, and sample i + 1 has input i nudged.
        nudges = _NUDGE * torch.eye(len(inputs) + 1, dtype=point.dtype, device=point.device)[1:]
        values = dict(reading.values)
        for nudge, cause in zip(nudges, causes, strict=False):
            values[cause] = values[cause] + scm.variables[cause].std * nudge[:, None]
        own = point[problem.columns[name]] if name in problem.columns else values[name]
        if name in problem.sliders:
            own = own + nudges[-1][:, None]
        stacked = torch.stack(inputs)

        def chain(output: Tensor | None, stacked: Tensor = stacked) -> Tensor | None:
            if output is None:
                return None
            output = output.expand(len(stacked) + 1, len(rows))
            return (((output[1:] - output[0]) / _NUDGE)[..., None] * stacked).sum(dim=0)

        tangents[name] = Node(*map(chain, problem.node(name, values, own, rows, snap=False)))
    return tangents
