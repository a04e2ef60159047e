"""Many small linear programmes at once, by the dual simplex method with long steps."""

from typing import NamedTuple

import torch
from torch import Tensor

_TOLERANCE = 1e-9


class _Tableau(NamedTuple):
    """The last column of `body` is the right-hand side. `heading` is 1 for a variable at zero,
    -1 for one at its capacity, and 0 for one in the basis."""

    body: Tensor
    reduced_cost: Tensor
    capacity: Tensor
    heading: Tensor
    basis: Tensor

    def at(self, index: Tensor) -> "_Tableau":
        return _Tableau(*(field.index_select(0, index) for field in self))


def minimise(cost: Tensor, capacity: Tensor, matrix: Tensor, target: Tensor) -> Tensor:
    """argmin of cost · z, subject to matrix · z = target and 0 ≤ z ≤ capacity.

    `matrix` is [n, equations, variables] and starts with an identity. The programmes must be
    feasible. A step passes every variable that is used up on the way (Koberstein, 2005), so the
    number of steps depends on the few equations, not on the many variables.
    """
    count, equations, _ = matrix.shape
    reduced_cost = cost - (cost[:, :equations, None] * matrix).sum(dim=1)
    heading = torch.ones_like(cost).copysign_(reduced_cost)
    heading[:, :equations] = 0
    basis = torch.arange(equations, device=cost.device).repeat(count, 1)
    body = torch.cat([matrix, target[..., None]], dim=-1)
    tableau = _Tableau(body, reduced_cost, capacity, heading, basis)

    solution, unsolved = torch.empty_like(cost), torch.arange(count, device=cost.device)
    for _ in range(8 + 4 * equations):
        point, excess = _point(tableau)
        solution.index_copy_(0, unsolved, point)
        going = (excess.abs().amax(dim=1) > _TOLERANCE).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(unsolved):
            unsolved, tableau, excess = unsolved[going], tableau.at(going), excess[going]
        _pivot(tableau, excess)
    return solution


def _point(tableau: _Tableau) -> tuple[Tensor, Tensor]:
    """The variables within their ranges, and how far outside its own each basic one would be."""
    body, _, capacity, heading, basis = tableau
    point = capacity * heading.neg().relu_()
    basic = body[..., -1] - (body[..., :-1] * point[:, None]).sum(dim=-1)
    inside = torch.minimum(basic.relu(), capacity.gather(1, basis))
    return point.scatter_(1, basis, inside), basic - inside


def _pivot(tableau: _Tableau, excess: Tensor) -> None:
    """Swap the basic variable that is furthest out of range for the cheapest that can mend it."""
    body, reduced_cost, capacity, heading, basis = tableau
    equation = excess.abs().argmax(dim=1, keepdim=True)
    excess = excess.gather(1, equation)
    pivot_row = equation[..., None].expand(-1, 1, body.shape[-1])
    row = body.gather(1, pivot_row)

    relief = (row[:, 0, :-1] * heading).mul_(excess.sign()).relu_()
    price = (reduced_cost.abs() + _TOLERANCE).div_(relief.abs())
    order = price.argsort(dim=1, stable=True)
    short = (relief * capacity).gather(1, order).cumsum_(dim=1) < excess.abs()
    entering = order.gather(1, short[:, :-1].sum(dim=1, keepdim=True))

    heading.mul_(torch.empty_like(heading).scatter_(1, order, 1 - 2 * short.to(heading.dtype)))
    heading.scatter_(1, basis.gather(1, equation), -excess.sign()).scatter_(1, entering, 0)
    basis.scatter_(1, equation, entering)
    row /= row.gather(2, entering[..., None])
    column = body.gather(2, entering[..., None].expand(-1, body.shape[1], 1))
    body.addcmul_(column, row, value=-1).scatter_(1, pivot_row, row)
    reduced_cost.addcmul_(reduced_cost.gather(1, entering), row[:, 0, :-1], value=-1)
