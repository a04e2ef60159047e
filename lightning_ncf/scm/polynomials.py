"""A few products of a mechanism's features: far surer than a network, where they are enough."""

import math
from itertools import combinations_with_replacement

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_ncf.config.base import Section
from lightning_ncf.scm.regression import penalised_gram, principal_directions, unexplained
from lightning_ncf.scm.variables import Range

_MOST_CANDIDATES, _MOST_TERMS = 120, 6
_INDEX_POWERS = (2, 3, 4, 5, 6, 7)
_MOST_INDEX_ROWS, _INDEX_ROUNDS = 20_000, 6
# High powers swing wildly where rows are few, so this share at each end gets a straight line.
_INDEX_TAIL = 0.0002


class Polynomial(Section):
    """Σ weight · Π features, where each power goes on along its tangent outside `ranges`."""

    # Each term lists its factors by position: (0, 0, 2) is x₀² · x₂.
    terms: tuple[tuple[int, ...], ...] = ()
    weights: tuple[float, ...] = ()
    ranges: tuple[Range, ...] = ()
    # If given, the only factor is this combination of the features: a single-index model.
    index: tuple[float, ...] = ()

    def __call__(self, features: Tensor) -> Tensor:
        return self.columns(features) @ features.new_tensor(self.weights)

    def columns(self, features: Tensor) -> Tensor:
        """[..., features] to [..., terms]"""
        if self.index:
            features = (features @ features.new_tensor(self.index))[..., None]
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
    weight = (precision / precision.mean()).expand(rows)[:, None]
    line = principal_directions(pad(features, (1, 0), value=1.0) * weight)
    target = (target - target.mean()) / target.std()

    def gram(candidates: Polynomial) -> Tensor:
        columns = torch.cat([candidates.columns(features), target[:, None]], dim=1)
        left = unexplained(columns * weight, line)
        return left.T @ left / rows

    ranges = tuple(zip(features.amin(dim=0).tolist(), features.amax(dim=0).tolist(), strict=True))
    products = Polynomial(terms=_candidate_terms(count), ranges=ranges)
    gain, best = _add_terms(products, gram(products), rows, in_order=False)
    if count > 1 and rows > 20 * (count + len(_INDEX_POWERS)):
        some = slice(None, None, math.ceil(rows / _MOST_INDEX_ROWS))
        powers = _fit_index(features[some], target[some], weight[some])
        index_gain, single_index = _add_terms(powers, gram(powers), rows, in_order=True)
        if index_gain - count * math.log(rows) > gain:
            best = single_index
    return best if best.terms else Polynomial()


def _add_terms(
    candidates: Polynomial, gram: Tensor, rows: int, in_order: bool
) -> tuple[float, Polynomial]:
    """Forward selection on the Gram matrix of the candidates and, last, the target.

    Returns twice the gain in log-likelihood, less the terms' cost, and the terms that maximise it.
    """
    cost = math.log(rows) + (0 if in_order else 2 * math.log(len(gram)) + 4)
    start = float(gram[-1, -1])
    terms, gains = [], [0.0]
    for step in range(min(_MOST_TERMS, len(candidates.terms), rows // 20)):
        sizes = gram.diag()[:-1]
        drops = torch.where(sizes > 1e-8, gram[-1, :-1].square() / sizes, 0.0)
        chosen = step if in_order else int(drops.argmax())
        if not drops[chosen] > 0 or gram[-1, -1] < 1e-13:
            break
        terms.append(candidates.terms[chosen])
        gram = gram - gram[chosen].outer(gram[chosen]) / gram[chosen, chosen]
        gains.append(rows * math.log(start / max(float(gram[-1, -1]), 1e-13)) - cost * len(terms))
    best = gains.index(max(gains))
    # The likelihood barely sees the tails, where a series that is cut short errs most.
    kept = min(best + 1, len(terms)) if in_order and best else best
    update = {"terms": tuple(terms[:kept]), "weights": (0.0,) * kept}
    return gains[kept], candidates.model_copy(update=update)


def _fit_index(features: Tensor, target: Tensor, weight: Tensor) -> Polynomial:
    """The powers of the direction along which the target bends, by Gauss–Newton from its slope."""

    def regress(columns: Tensor) -> Tensor:
        design = pad(columns, (0, 1), value=1.0) * weight
        return torch.linalg.solve(penalised_gram(design, 1e-6), design.T @ (target * weight[:, 0]))

    def standard(direction: Tensor) -> Tensor:
        return direction / (features @ direction).std().clamp(min=1e-12)

    count = features.shape[1]
    direction = standard(regress(features)[:count])
    degrees = torch.arange(1, 6, device=features.device)
    for _ in range(_INDEX_ROUNDS):
        index = (features @ direction)[:, None]
        index = (index - index.mean()).clamp(-4, 4)
        powers = index**degrees
        slope = (degrees * index ** (degrees - 1)) @ regress(powers)[:-1]
        step = regress(torch.cat([features * slope[:, None], powers], dim=1))[:count]
        # A step along the direction itself would only rescale the powers.
        along = (index[:, 0] * (features @ step)).mean()
        direction = standard(direction + step - along * direction)
    ends = (features @ direction).quantile(features.new_tensor([_INDEX_TAIL, 1 - _INDEX_TAIL]))
    return Polynomial(
        terms=tuple((0,) * power for power in _INDEX_POWERS),
        ranges=((float(ends[0]), float(ends[1])),),
        index=tuple(direction.tolist()),
    )


def _candidate_terms(count: int) -> tuple[tuple[int, ...], ...]:
    """All products of two features, and of three, as far as they are few enough."""
    terms: list[tuple[int, ...]] = []
    for degree in (2, 3):
        if len(terms) + math.comb(count + degree - 1, degree) <= _MOST_CANDIDATES:
            terms += combinations_with_replacement(range(count), degree)
    return tuple(terms)
