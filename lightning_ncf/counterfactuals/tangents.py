"""How each node of a problem responds to each slider."""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.problem import Node, Problem

_NUDGE = 1e-6


def tangents(
    problem: Problem, rows: Tensor, point: Tensor, nodes: dict[str, Node]
) -> dict[str, Node]:
    """The derivative [n, sliders] of each field of each node that a slider reaches.

    Each mechanism is differenced in its own few inputs and the chain rule does the rest, so this
    costs a few readings however many sliders there are. Rounding is ignored: it has no slope.
    """
    scm = problem.query.scm
    identity = torch.eye(len(problem.sliders), dtype=point.dtype, device=point.device)
    current = problem.held_at(rows) | {name: node.value for name, node in nodes.items()}
    found: dict[str, Node] = {}
    for name in problem.part:
        causes = [parent for parent in scm.graph.parents(name) if parent in problem.sliders]
        inputs = [(found[cause].value, scm.variables[cause].std) for cause in causes]
        if name in problem.sliders:
            inputs.append((identity[problem.columns[name]], 1.0))
        if not inputs:
            continue
        # Sample 0 is the point itself, and sample i + 1 has input i nudged.
        nudges = _NUDGE * torch.eye(len(inputs) + 1).to(point)[1:, :, None]
        values = dict(current)
        for nudge, cause in zip(nudges, causes, strict=False):
            values[cause] = values[cause].add(nudge, alpha=scm.variables[cause].std)
        own = point[problem.columns[name]] if name in problem.columns else values[name]
        if name in problem.sliders:
            own = own + nudges[-1]
        node = problem.node(name, values, own, rows, snap=False)
        value = _chain(node.value, inputs, len(rows))
        noise, excess = (
            None if output is None else _chain(output, inputs, len(rows))
            for output in (node.noise, node.excess)
        )
        found[name] = Node(value, None, noise, excess)
    return found


def _chain(output: Tensor, inputs: list[tuple[Tensor, float]], count: int) -> Tensor:
    """`inputs` has each input's own tangent, and the unit in which it was nudged."""
    output = output.expand(len(inputs) + 1, count)
    differences = (output[1:] - output[0])[..., None]
    total = output.new_zeros(count, inputs[0][0].shape[-1])
    for difference, (tangent, unit) in zip(differences, inputs, strict=True):
        total.addcmul_(difference, tangent, value=1 / (_NUDGE * unit))
    return total
