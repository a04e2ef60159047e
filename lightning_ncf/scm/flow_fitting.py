"""Fit a flow's last layer exactly, and keep only the parts that the rows support."""

import copy
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lightning_ncf.scm.conditionals import Ordered
from lightning_ncf.scm.gaps import find_gaps
from lightning_ncf.scm.learned import Evidence
from lightning_ncf.scm.polynomials import Polynomial, select_polynomial
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.regression import (
    has_pattern,
    minimise,
    penalised_gram,
    principal_directions,
    unexplained,
)
from lightning_ncf.scm.variables import Values
from lightning_ncf.scm.warp_choice import choose_warp

if TYPE_CHECKING:
    from lightning_ncf.scm.flow import Flow

# In deviations of the variable. A child whose noise is no larger is a function of its parents.
_LEAST_LOG_SCALE = math.log(1e-6)
_MOST_WARP_ROWS = 10_000
# How firmly the network's last layer is held to its trained weights.
_CURVE_PENALTY = 10.0


def initialise(flow: "Flow", rows: Values) -> None:
    """Choose the warp, fit a line, and see whether anything is left for the network to learn."""
    latent = rows[flow.variable.name]
    if flow.variable.is_stepped:
        latent = latent + _random(len(latent)).uniform("jitter").to(latent.device) - 0.5
    some = slice(None, None, math.ceil(len(latent) / _MOST_WARP_ROWS))
    bases = _bases(flow, {name: column[some] for name, column in rows.items()})
    warp = choose_warp(flow.variable, latent[some], *bases)
    flow.restructure(warp=warp, curved=False, heteroscedastic=False, shape="gaussian")
    # The second pass measures the latent behind the cells, which can be far wider than the values.
    for _ in range(1 + flow.variable.has_cells):
        warped = warp(latent)
        flow.restructure(centre=float(warped.mean()), unit=float(warped.std()) or flow.variable.std)
        for parameter in (flow.bias, flow.log_scale, *([flow.line] if flow.parents else [])):
            parameter.zero_()
        _refit(flow, rows)
        latent = _draw_latent(flow, rows)
    flow.needs_descent = bool(flow.parents) and _leaves_pattern(flow, rows, latent)
    flow.use_every_part()


def settle(flow: "Flow", train: Values, held_out: Values) -> None:
    rows = {name: torch.cat([train[name], held_out[name]]) for name in train}
    flow.restructure(shape="gaussian")
    if flow.parents:
        _prune_location_and_scale(flow, train, held_out)
    shape = "gaussian" if _is_deterministic(flow) else _choose_shape(flow, train, held_out)
    _refit(flow, rows)
    if _is_deterministic(flow):
        return
    conditional, latent = flow(rows), _draw_latent(flow, rows)
    if shape == "shared":
        flow.spline.match(conditional.residual(latent))
    flow.restructure(shape=shape, gaps=find_gaps(conditional, latent))


def _prune_location_and_scale(flow: "Flow", train: Values, held_out: Values) -> None:
    trained, latent = copy.deepcopy(flow.state_dict()), _draw_latent(flow, train)

    def attempt(curved: bool, heteroscedastic: bool) -> Evidence:
        flow.load_state_dict(trained)
        flow.restructure(curved=curved, heteroscedastic=heteroscedastic)
        if not curved:
            flow.restructure(polynomial=_select_polynomial(flow, train, latent))
        _refit(flow, train)
        return flow.evidence(train, held_out)

    curved = heteroscedastic = False
    if flow.curve.any():  # it is still zero if the network was never trained
        varying, constant = attempt(True, True), attempt(True, False)
        heteroscedastic = varying.beats(constant, certainty=1.0)
        curved = (varying if heteroscedastic else constant).beats(attempt(False, heteroscedastic))
    attempt(curved, heteroscedastic)


def _choose_shape(flow: "Flow", train: Values, held_out: Values) -> str:
    """Leaves the flow as it was, with Gaussian noise and the trained spline."""
    shape, best = "gaussian", flow.evidence(train, held_out)
    trained = copy.deepcopy(flow.state_dict())
    flow.spline.match(flow(train).residual(_draw_latent(flow, train)))
    flow.restructure(shape="shared")
    shared = flow.evidence(train, held_out)
    if shared.beats(best, parameters=flow.spline.bins):
        shape, best = "shared", shared
    flow.load_state_dict(trained)
    if flow.parents and flow.curve.any():
        flow.restructure(shape="conditional")
        # It has so many weights that only held-out rows can vouch for it.
        if flow.evidence(train, held_out).beats(best, certainty=2.5):
            shape = "conditional"
        flow.restructure(shape="gaussian")
    return shape


def _refit(flow: "Flow", rows: Values) -> None:
    """Maximise the Gaussian likelihood over the location's last layer and the scale's level."""
    value, parts = rows[flow.variable.name], flow.structure
    design = _design(flow, rows)
    penalty = torch.full_like(design[0], 1e-6)
    penalty[1 + flow.feature_count + len(parts.polynomial.terms) :] = _CURVE_PENALTY
    # With exact values, the first pass finds the scale that the penalty is relative to.
    for _ in range(1 if flow.variable.has_cells else 2):
        current = flow(rows)
        scaled = design * (parts.unit / current.scale)[..., None]
        gram = penalised_gram(scaled, penalty)
        if flow.variable.has_cells:
            step, growth = _fit_cells(current, value, scaled, gram, penalty)
        else:
            residual = current.residual(value)
            step = torch.linalg.solve(gram, scaled.T @ residual)
            growth = (residual - scaled @ step).square().mean().log() / 2
        flow.shift_location(step)
        flow.log_scale.add_(growth).clamp_(min=_LEAST_LOG_SCALE)


def _fit_cells(
    current: Ordered, value: Tensor, design: Tensor, gram: Tensor, penalty: Tensor
) -> tuple[Tensor, Tensor]:
    """Interval regression: the step of the weights, and the growth of the log-scale."""
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    root = torch.linalg.cholesky(gram / len(value)).T
    whitening = torch.linalg.solve_triangular(root, identity, upper=True)
    free = gram.new_zeros(len(gram) + 1, requires_grad=True)

    def unpack() -> tuple[Tensor, Tensor]:
        # Bounded, because cells that the parents separate would shrink the scale for ever.
        return whitening @ free[1:], 4 * (free[0] / 4).tanh()

    def objective() -> Tensor:
        step, growth = unpack()
        loc = current.loc + current.scale * (design @ step)
        moved = replace(current, loc=loc, scale=current.scale * growth.exp())
        return (penalty @ step.square() / 2 - moved.log_prob(value).sum()) / len(value)

    minimise(objective, [free], steps=25)
    return unpack()


def _design(flow: "Flow", rows: Values) -> Tensor:
    """The columns that `Flow.shift_location` weighs."""
    columns = [torch.ones_like(rows[flow.variable.name])[:, None]]
    if flow.parents:
        features = flow.features(rows)
        columns += [features, flow.structure.polynomial.columns(features)]
        if flow.structure.curved:
            columns.append(flow.trunk(features))
    return torch.cat(columns, dim=-1)


def _bases(flow: "Flow", rows: Values) -> tuple[Tensor, Tensor]:
    """Orthonormal bases of the linear functions of the parents, and of smooth ones."""
    constant = torch.ones_like(rows[flow.variable.name])[:, None]
    if not flow.parents:
        return principal_directions(constant), principal_directions(constant)
    features = flow.features(rows)
    line = principal_directions(torch.cat([constant, features], dim=1))
    bends = principal_directions(unexplained(flow.trunk(features), line), len(features) // 30)
    return line, torch.cat([line, bends], dim=1)


def _select_polynomial(flow: "Flow", rows: Values, latent: Tensor) -> Polynomial:
    current = flow(rows)
    return select_polynomial(flow.features(rows), current.warp(latent), 1 / current.scale)


def _leaves_pattern(flow: "Flow", rows: Values, latent: Tensor) -> bool:
    """Whether a polynomial with noise of one shape and scale would miss something."""
    features, (line, curve) = flow.features(rows), _bases(flow, rows)
    products = _select_polynomial(flow, rows, latent).columns(features)
    fitted = principal_directions(torch.cat([line * math.sqrt(len(line)), products], dim=1))
    residual = unexplained(flow(rows).residual(latent), fitted)
    is_exact = (residual.std().log() + flow.log_scale) < _LEAST_LOG_SCALE
    return not is_exact and has_pattern(residual, features, curve)


def _is_deterministic(flow: "Flow") -> bool:
    return bool(flow.log_scale <= _LEAST_LOG_SCALE)


def _draw_latent(flow: "Flow", rows: Values) -> Tensor:
    value = rows[flow.variable.name]
    if not flow.variable.has_cells:
        return value
    conditional = flow(rows)
    return conditional.latent(conditional.abduct(value, _random(len(value))))


def _random(rows: int) -> RowRandom:
    return RowRandom.of(np.arange(rows), seed=0).fork("fitting")
