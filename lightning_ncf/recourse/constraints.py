"""What an option must obey, checked against the features and against itself."""

import math

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.config.variables import Level
from lightning_ncf.errors import InputError, listing
from lightning_ncf.recourse.rule_parser import parse_rule
from lightning_ncf.recourse.rules import Comparison, required
from lightning_ncf.recourse.space import FeatureSpace

_SIDES = {"<": [1], "<=": [1], ">": [-1], ">=": [-1], "==": [1, -1], "!=": []}


class Constraints:
    """`numbers` and `categories` are the positions of the features that can be acted on."""

    def __init__(self, space: FeatureSpace, settings: RecourseSettings) -> None:
        self.space = space
        self.fixed, self.indirect = self._mask(settings, "fixed"), self._mask(settings, "indirect")
        self._rises = self._mask(settings, "increasing", needs_order=True) | self.fixed
        self._falls = self._mask(settings, "decreasing", needs_order=True) | self.fixed
        self._mask(settings, "ranges", needs_order=True)
        self._limits = torch.tensor(np.array([self._range(n, settings) for n in space.names]))
        self._seen = torch.tensor([each.observed for each in space.features], dtype=torch.float64)
        self.level_weights = self._level_weights(settings)
        is_free = ~(self.fixed | self.indirect)
        self.numbers = [j for j in space.numeric if is_free[j]]
        self.categories = [j for j in space.levelled if is_free[j]]
        for link in settings.dependence:
            pair = space.positions([link.cause, link.effect], "`dependence`")
            if space.is_levelled[pair].any():
                raise InputError(
                    f"`dependence` joins numbers. For {link.cause!r} and {link.effect!r}, write a "
                    "rule with `if … then`."
                )
        self.rules = {text: parse_rule(text, space) for text in settings.rules}
        self._refuse_contradiction()

    def bounds(self, factual: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's least and greatest value. Unless a range is given, it is the data's."""
        given_low, given_high = self._limits.unbind(-1)
        low = torch.minimum(self._seen[:, 0], factual).minimum(given_high)
        high = torch.maximum(self._seen[:, 1], factual).maximum(given_low)
        low, high = (
            given_low.where(given_low.isfinite(), low),
            given_high.where(given_high.isfinite(), high),
        )
        low = low.maximum(factual).where(self._rises, low)
        high = high.minimum(factual).where(self._falls, high)
        missing = self.space.is_missing(factual)
        return factual.where(missing, low), factual.where(missing, high)

    def log_weights(self, values: Tensor) -> Tensor:
        """By feature: 0, less for a disliked level, and -∞ for a forbidden one."""
        weights, levelled = torch.zeros_like(values), self.space.levelled
        codes = values[..., levelled]
        found = self.level_weights[levelled, codes.nan_to_num().long()].log()
        weights[..., levelled] = found.masked_fill(codes.isnan(), 0)
        return weights

    def breach(self, new: Tensor, old: Tensor) -> Tensor:
        """0 where all rules hold, and at least 1 elsewhere."""
        total = new.new_zeros(new.shape[:-1])
        if self.rules:
            new, old = (v.masked_fill(self.space.is_missing(v), math.nan) for v in (new, old))
        for rule in self.rules.values():
            total += rule.breach(new, old, self.space.span)
        return total

    def _mask(self, settings: RecourseSettings, key: str, needs_order: bool = False) -> Tensor:
        mask = torch.zeros(len(self.space.names), dtype=torch.bool)
        for j in self.space.positions(getattr(settings, key), f"`{key}`"):
            if needs_order and not self.space.features[j].is_ordered:
                raise InputError(
                    f"{self.space.names[j]!r} in `{key}` has no order. Declare it ordinal in "
                    "`variables`, with its levels from lowest to highest, or use `forbidden`."
                )
            mask[j] = True
        return mask

    def _range(self, name: str, settings: RecourseSettings) -> np.ndarray:
        """The ends that were given, moved inwards to values that may be advised."""
        feature = self.space.features[self.space.names.index(name)]
        ticks = 10.0**feature.decimals

        def as_number(end: Level | None, default: float) -> float:
            if end is None or feature.levels:
                return default if end is None else feature.position(end, "`ranges`")
            if isinstance(end, str) or math.isnan(end):
                raise InputError(f"The range of {name!r} needs numbers, not {end!r}.")
            return np.clip(end, *feature.domain) if math.isfinite(end) else end

        given = settings.ranges.get(name, (None, None))
        low = np.ceil(np.round(as_number(given[0], -math.inf) * ticks, 6)) / ticks
        high = np.floor(np.round(as_number(given[1], math.inf) * ticks, 6)) / ticks
        if low > high or low == math.inf or high == -math.inf:
            raise InputError(f"The range {list(given)} of {name!r} holds none of its values.")
        return np.array([low, high])

    def _level_weights(self, settings: RecourseSettings) -> Tensor:
        """[features, most levels]: the prior weight of each level."""
        sizes = torch.tensor([len(feature.levels) for feature in self.space.features])
        weights = (torch.arange(max(1, int(sizes.max()))) < sizes[:, None]).double()
        forbidden = {name: dict.fromkeys(each, 0.0) for name, each in settings.forbidden.items()}
        for role, table in (("`disliked`", settings.disliked), ("`forbidden`", forbidden)):
            for j, levels in zip(self.space.positions(table, role), table.values(), strict=True):
                for level, weight in levels.items():
                    weights[j, self.space.features[j].position(level, role)] = weight
        for j in self.space.levelled:
            low, high = self._limits[j].clamp(0, int(sizes[j])).long().tolist()
            if not weights[j, low : high + 1].any():
                raise InputError(f"Every level that {self.space.names[j]!r} may take is forbidden.")
        return weights

    def _refuse_contradiction(self) -> None:
        """Name a least set of rules that no row can obey, within the ranges and directions."""
        texts = list(self.rules)
        if not texts or self._can_hold(texts):
            return
        for text in list(texts):
            if not self._can_hold([other for other in texts if other != text]):
                texts.remove(text)
        raise InputError(
            f"No option can obey {listing(texts)} together with the ranges and the fixed, "
            "increasing and decreasing features. Loosen one of them."
        )

    def _can_hold(self, texts: list[str]) -> bool:
        """A linear program in the new values, the old values and the room in strict rules."""
        count = len(self.space.names)
        comparisons = [each for text in texts for each in required(self.rules[text])]
        for sign, mask in ((">=", self._rises), ("<=", self._falls)):
            for j in mask.nonzero()[:, 0].tolist():
                comparisons.append(Comparison({(j, False): 1.0, (j, True): -1.0}, 0.0, sign))
        lines, ends = [np.zeros(2 * count + 1)], [0.0]
        for comparison in comparisons:
            for side in _SIDES[comparison.sign]:
                line = np.zeros(2 * count + 1)
                for (j, is_old), weight in comparison.weights.items():
                    line[j + count * is_old] = side * weight
                size = np.abs(line).max() or 1.0
                line[-1] = size * (comparison.sign in ("<", ">"))
                lines.append(line / size)
                ends.append(float(np.clip(-side * comparison.constant / size, -1e18, 1e18)))
        bounds = [*self._limits.tolist(), *[(None, None)] * count, (0, 1)]
        best = linprog(-np.eye(2 * count + 1)[-1], np.array(lines), ends, bounds=bounds)
        return best.status != 2 and not (best.success and best.x[-1] <= 0)
