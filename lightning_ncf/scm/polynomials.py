"""A few products of a mechanism's features: far surer than a network, where they are enough."""

import math
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from lightning_ncf.config.base import Section
from lightning_ncf.scm.regression import principal_directions, unexplained
from lightning_ncf.scm.variables import Range

_MOST_CANDIDATES, _MOST_TERMS = 120, 6


class Polynomial(Section):
    """Σ weight · Π features, where each power goes on along its tangent outside `ranges`."""

    # Each term lists its factors by position: (0, 0, 2) is x₀² · x₂.
    terms: tuple[tuple[int, ...], ...] = ()
    weights: tuple[float, ...] = ()
    ranges: tuple[Range, ...] = ()

    def __call__(self, features: Tensor) -> Tensor:
        return self.columns(features) @ features.new_tensor(self.weights)

    def columns(self, features: Tensor) -> Tensor:
        """[..., features] to [..., terms]"""
        products = [
            math.prod(self._power(features, place, term.count(place)) for place in set(term))
            for term in self.terms
        ]
        return torch.stack(products, dim=-1) if products else features[..., :0]  # type: ignore[arg-type]

    def _power(self, features: Tensor, place: int, degree: int) -> Tensor:
        feature = features[..., place]
        if degree == 1:
            return feature
        inside = feature.clamp(*self.ranges[place])
        return inside ** (degree - 1) * torch.lerp(inside, feature, degree)


def select_polynomial(features: Tensor, target: Tensor, precision: Tensor) -> Polynomial:
    """The terms, with zero weights, that add to a line more than the best of many would by chance.

    `precision` is the inverse of each row's noise scale, up to a constant.
    """
    rows, count = features.shape
    ranges = tuple(zip(features.amin(dim=0).tolist(), features.amax(dim=0).tolist(), strict=True))
    candidates = Polynomial(terms=_candidate_terms(count), ranges=ranges)
    weight = (precision / precision.mean())[..., None]
    line = principal_directions(torch.nn.functional.pad(features, (1, 0), value=1.0) * weight)
    left = unexplained(torch.cat([candidates.columns(features), target[:, None]], 1) * weight, line)
    gram = left.T @ left
    total, chosen = float(gram[-1, -1]), []
    chance = math.log(rows) + 2 * math.log(len(gram)) + 4
    for _ in range(min(_MOST_TERMS, len(candidates.terms), (rows - count) // 20)):
        sizes = gram.diag()[:-1]
        gains = torch.where(sizes > 1e-8 * rows, gram[-1, :-1].square() / sizes, 0.0)
        best = int(gains.argmax())
        if gains[best] <= max(chance * float(gram[-1, -1]) / rows, 1e-12 * total):
            break
        chosen.append(candidates.terms[best])
        gram = gram - gram[best].outer(gram[best]) / gram[best, best]
    if not chosen:
        return Polynomial()
    return Polynomial(terms=tuple(chosen), weights=(0.0,) * len(chosen), ranges=ranges)


def _candidate_terms(count: int) -> tuple[tuple[int, ...], ...]:
    """All products of two features, and of three, as far as they are few enough."""
    terms: list[tuple[int, ...]] = []
    for degree in (2, 3):
        if len(terms) + math.comb(count + degree - 1, degree) <= _MOST_CANDIDATES:
            terms += combinations_with_replacement(range(count), degree)
    return tuple(terms)
