"""Do some groups pay more for recourse? Raman et al. (2023), Appendix C, with intervals.

Everything here reads one cost per rejected person, NaN where no option was found. People are the
unit of sampling, so an interval covers both who was asked and the sampler's noise.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
EVERYONE = "everyone"


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def columns(self, name: str) -> dict[str, np.ndarray]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def group_table(
    cost: pd.Series, groupings: Mapping[str, pd.Series], budget: float | None
) -> pd.DataFrame:
    """A line per group: its mean cost and its shares, and its gap to all other people."""
    everyone = pd.Series(EVERYONE, cost.index)
    tables = {}
    for by, labels in {EVERYONE: everyone, **groupings}.items():
        own = _tally(cost, labels, budget)
        rest = own.sum() - own
        columns = {"people": own["people"].to_numpy(int)} | _mean(own).columns("cost")
        columns["cost_std"] = np.sqrt(_moments(own)[2])
        for name in _shares(budget):
            columns |= _share(own, name, ALPHA).columns(name)
        tables[by] = pd.DataFrame(columns | _gaps(own, rest, budget, ALPHA), own.index)
    return pd.concat(tables, names=["by", "group"])


def pair_table(
    cost: pd.Series, groupings: Mapping[str, pd.Series], budget: float | None
) -> pd.DataFrame:
    """A line per pair of groups. The intervals of one grouping all hold together (Bonferroni)."""
    tables = {}
    for by, labels in groupings.items():
        tally = _tally(cost, labels, budget)
        pairs = np.array(list(combinations(range(len(tally)), 2)), int).reshape(-1, 2)
        first, second = tally.iloc[pairs[:, 0]], tally.iloc[pairs[:, 1]]
        gaps = _gaps(first, second, budget, ALPHA / max(1, len(pairs)))
        tables[by] = pd.DataFrame(gaps, pd.MultiIndex.from_arrays([first.index, second.index]))
    return pd.concat(tables, names=["by", "group", "other"])


def parity_table(pairs: pd.DataFrame, cost_threshold: float) -> pd.DataFrame:
    """Per grouping: bounds on the largest gap in mean cost, and whether it passes the threshold.

    The pair that is named has the surest gap, with the group that pays more first.
    """
    lines = {}
    for by, each in pairs.groupby("by", sort=False):
        gap, reach = each["cost_gap"].abs(), each["cost_gap_high"] - each["cost_gap"]
        least, most = (gap - reach).fillna(-np.inf), (gap + reach).fillna(np.inf)
        place = int(least.argmax())
        signed = each["cost_gap"].iloc[place]
        _, *names = each.index[place]
        pays_more, pays_less = names[::-1] if signed < 0 else names
        is_sure = {"violated": least.max() > cost_threshold, "holds": most.max() <= cost_threshold}
        lines[by] = {
            "pays_more": pays_more,
            "pays_less": pays_less,
            "gap": abs(signed),
            "largest_gap_low": max(0.0, least.max()),
            "largest_gap_high": most.max(),
            "verdict": next((word for word, sure in is_sure.items() if sure), "undecided"),
        }
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("by")


def people_table(cost: pd.Series, groupings: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Each person's cost, and how far it lies above the mean of everyone and of their groups."""
    columns = {"cost": cost, f"above {EVERYONE}": cost - cost.mean()}
    for by, labels in groupings.items():
        columns[f"group by {by}"] = labels
        means = cost.groupby(labels, observed=True).transform("mean")
        columns[f"above group by {by}"] = cost - means
    return pd.DataFrame(columns)


def _shares(budget: float | None) -> tuple[str, ...]:
    return ("none",) if budget is None else ("none", "within_budget")


def _tally(cost: pd.Series, labels: pd.Series, budget: float | None) -> pd.DataFrame:
    """Sums per group, from which those of any union of groups follow."""
    terms = {"people": 1, "found": cost.notna(), "none": cost.isna(), "sum": cost}
    terms |= {"squares": cost**2} | ({} if budget is None else {"within_budget": cost <= budget})
    tally = pd.DataFrame(terms).astype(float).groupby(labels, observed=True).sum()
    return tally.set_axis(tally.index.astype(str))


def _moments(tally: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean and variance of the costs; NaN where there are too few."""
    count = tally["found"].where(tally["found"] > 0)
    mean = tally["sum"] / count
    variance = (tally["squares"] - count * mean**2).clip(lower=0) / (count - 1).where(count > 1)
    return count.to_numpy(), mean.to_numpy(), variance.to_numpy()


def _mean(tally: pd.DataFrame) -> Estimate:
    count, mean, variance = _moments(tally)
    # Costs are skewed, so a small group often misses the tail and looks surer than it is.
    pooled = np.nansum((count - 1) * variance) / max(1, np.nansum(count - 1))
    reach = stats.t.isf(ALPHA / 2, count - 1) * np.sqrt(np.maximum(variance, pooled) / count)
    return Estimate(mean, np.maximum(mean - reach, 0), mean + reach)


def _mean_gap(first: pd.DataFrame, second: pd.DataFrame, alpha: float) -> Estimate:
    """The wider of Welch's interval and the pooled one. Welch's is too short for a small group of
    skewed costs, and the pooled one for a small group with a wider spread."""
    (n, mean, variance), (m, other_mean, other_variance) = _moments(first), _moments(second)
    a, b = variance / n, other_variance / m
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = np.nan_to_num((a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1)), nan=1)
        pooled = ((n - 1) * variance + (m - 1) * other_variance) / (n + m - 2)
    reach = np.maximum(
        stats.t.isf(alpha / 2, freedom) * np.sqrt(a + b),
        stats.t.isf(alpha / 2, n + m - 2) * np.sqrt(pooled * (1 / n + 1 / m)),
    )
    gap = mean - other_mean
    return Estimate(gap, gap - reach, gap + reach)


def _share(tally: pd.DataFrame, name: str, alpha: float) -> Estimate:
    """Clopper and Pearson's interval, which holds for any size of group."""
    hits, count = tally[name].to_numpy(), tally["people"].where(tally["people"] > 0).to_numpy()
    low = np.where(hits == 0, 0, stats.beta.ppf(alpha / 2, hits, count - hits + 1))
    high = np.where(hits == count, 1, stats.beta.isf(alpha / 2, hits + 1, count - hits))
    return Estimate(hits / count, low, high)


def _share_gap(first: Estimate, second: Estimate) -> Estimate:
    """Newcombe's way of joining two intervals."""
    gap = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    above = np.hypot(first.high - first.value, second.value - second.low)
    return Estimate(gap, gap - below, gap + above)


def _gaps(
    first: pd.DataFrame, second: pd.DataFrame, budget: float | None, alpha: float
) -> dict[str, np.ndarray]:
    columns = _mean_gap(first, second, alpha).columns("cost_gap")
    for name in _shares(budget):
        gap = _share_gap(_share(first, name, alpha), _share(second, name, alpha))
        columns |= gap.columns(f"{name}_gap")
    return columns
