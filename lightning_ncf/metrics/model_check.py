"""Does each mechanism fit held-out rows, and is its noise independent of its non-descendants?"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.special import gammaincc, legendre_polynomial_p, ndtr

from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.conditionals import Nominal
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.regression import unexplained
from lightning_ncf.scm.variables import Values, Variable

# A finding must be both beyond chance, over all tests together, and large enough to matter.
_FALSE_ALARM_RATE = 0.01
_LEAST_DEPENDENCE, _LEAST_MISFIT = 0.1, 0.03
_DEGREES, _MOST_CLASSES = 3, 12


@torch.no_grad()
def check_model(scm: AttributeSCM, values: Values, random: RowRandom) -> list[dict[str, Any]]:
    """One record per variable, from complete rows that the model was not fitted on."""
    bases = {name: _basis(variable, values[name]) for name, variable in scm.variables.items()}
    nodes = scm.graph.nodes
    tests = sum(len(nodes) - 1 - len(scm.graph.descendants(name)) for name in nodes)
    return [_check(scm, name, values, random, bases, max(1, tests)) for name in nodes]


def _check(
    scm: AttributeSCM, name: str, values: Values, random: RowRandom, bases: Values, tests: int
) -> dict[str, Any]:
    conditional, value = scm[name](values), values[name]
    if isinstance(conditional, Nominal):
        probabilities = conditional.log_probs.exp()
        earlier = torch.arange(conditional.variable.width, device=value.device) < value[:, None]
        share = random.uniform(name).to(value.device)
        quantile = (probabilities * earlier).sum(dim=-1) + share * conditional.log_prob(value).exp()
        surprise = (conditional.variable.standardised(value) - probabilities)[:, :_MOST_CLASSES]
    else:
        quantile = ndtr(conditional.abduct(value, random))
        surprise = _polynomials(quantile)

    rows = len(value)
    ranks = (torch.arange(rows, device=value.device) + 0.5) / rows
    misfit = float((quantile.sort().values - ranks).abs().max()) + 0.5 / rows
    # The Dvoretzky–Kiefer–Wolfowitz bound on that gap.
    chance = math.sqrt(math.log(2 * len(scm.graph.nodes) / _FALSE_ALARM_RATE) / (2 * rows))

    parents = scm.graph.parents(name)
    constant = torch.ones_like(value)[:, None]
    known = _orthonormal(torch.cat([constant, *(bases[parent] for parent in parents)], dim=1))
    level = _orthonormal(constant)
    surprise = _orthonormal(surprise - surprise.mean(dim=0))
    dependence = {}
    for other in sorted(set(scm.graph.nodes) - scm.graph.descendants(name) - {name}):
        # Of a variable that is no parent, only what the parents do not tell can be news.
        given = level if other in parents else known
        news = _orthonormal(unexplained(bases[other], given))
        dependence[other] = _dependence(surprise, news)
    found = [
        other
        for other, (size, p) in sorted(dependence.items(), key=lambda item: -item[1][0])
        if size > _LEAST_DEPENDENCE and p < _FALSE_ALARM_RATE / tests
    ]
    return {
        "variable": name,
        "rows": rows,
        "log_likelihood": float(conditional.log_prob(value).mean()),
        "within_90": float(((quantile - 0.5).abs() < 0.45).double().mean()),
        "calibration_gap": misfit,
        "calibrated": misfit <= max(chance, _LEAST_MISFIT),
        "dependence": max((size for size, _ in dependence.values()), default=0.0),
        "missing_edges": [other for other in found if other not in parents],
        "poorly_fitted_parents": [other for other in found if other in parents],
    }


def _polynomials(quantile: Tensor) -> Tensor:
    degrees = range(1, _DEGREES + 1)
    return torch.stack([legendre_polynomial_p(2 * quantile - 1, n) for n in degrees], dim=1)


def _basis(variable: Variable, value: Tensor) -> Tensor:
    """Functions of a variable in which a dependence would show: its commonest classes, or
    polynomials of its rank."""
    if variable.is_nominal:
        classes = variable.standardised(value)
        return classes[:, classes.sum(dim=0).argsort(descending=True, stable=True)[:_MOST_CLASSES]]
    ordered = value.sort().values
    ranks = sum(
        torch.searchsorted(ordered, value.contiguous(), right=side) for side in (False, True)
    )
    return _polynomials(torch.as_tensor(ranks).double() / (2 * len(value)))


def _orthonormal(columns: Tensor) -> Tensor:
    directions, sizes, _ = torch.linalg.svd(columns, full_matrices=False)
    return directions[:, sizes > 1e-6]


def _dependence(first: Tensor, second: Tensor) -> tuple[float, float]:
    """The root of the summed squared canonical correlations, and its p-value.

    Each product is scaled by its own variance, so that a few rare rows cannot raise an alarm.
    """
    if not first.numel() or not second.numel():
        return 0.0, 1.0
    correlations = first.T @ second
    variances = (first.square().T @ second.square()).clamp(min=1 / len(first))
    statistic = (correlations.square() / variances).sum()
    p = gammaincc(statistic.new_tensor(correlations.numel() / 2), statistic / 2)
    return float(correlations.norm()), float(p)
