"""An image's parents as the networks see them: standard scores, classes and angles."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_ncf.scm.variables import Values, Variable

# A layout has one entry per parent: one of these, or its number of classes.
NUMBER, ANGLE = 0, -1
Layout = tuple[int, ...]

# Gives an angle's cosine and sine the variance of a standard score.
RADIUS = math.sqrt(2)


def layout_of(parents: Sequence[Variable]) -> Layout:
    return tuple(p.width if p.is_nominal else ANGLE if p.periodic else NUMBER for p in parents)


def widths_of(layout: Layout) -> list[int]:
    """Each parent's number of columns in a context."""
    return [{NUMBER: 1, ANGLE: 2}.get(kind, kind) for kind in layout]


def to_context(parents: Sequence[Variable], values: Values) -> Tensor:
    """float32 [rows, columns]."""
    columns = []
    for parent in parents:
        value = values[parent.name]
        if parent.periodic:
            angle = (value - parent.domain[0]) * (math.tau / _period(parent))
            columns.append(RADIUS * torch.stack([angle.cos(), angle.sin()], dim=-1))
        else:
            columns.append(parent.standardised(value))
    return torch.cat(columns, dim=-1).float()


def from_context(parents: Sequence[Variable], context: Tensor) -> Values:
    """The inverse of `to_context`; a class may be given by logits."""
    values = {}
    parts = context.double().split(widths_of(layout_of(parents)), dim=1)
    for parent, part in zip(parents, parts, strict=True):
        if parent.is_nominal:
            values[parent.name] = part.argmax(dim=1).double()
        elif parent.periodic:
            turns = (torch.atan2(part[:, 1], part[:, 0]) / math.tau) % 1
            values[parent.name] = parent.domain[0] + turns * _period(parent)
        else:
            values[parent.name] = part[:, 0] * parent.std + parent.mean
    return values


def gap(parent: Variable, first: Tensor, second: Tensor) -> Tensor:
    """How far apart two values look: 1 for another class, and the shorter way round an angle."""
    plain = (first - second).abs()
    if parent.is_nominal:
        return plain.sign()
    if parent.periodic:
        return torch.minimum(plain % _period(parent), -plain % _period(parent))
    return plain


def _period(parent: Variable) -> float:
    return parent.domain[1] - parent.domain[0]
