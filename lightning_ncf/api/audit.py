"""`ncf.audit`: do some groups have to do more than others to be accepted?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import pandas as pd

from lightning_ncf.api.advice import Advice
from lightning_ncf.api.advice_quality import (
    option_quality,
    posterior_quality,
    rejected,
)
from lightning_ncf.config.explain_run import AuditSettings
from lightning_ncf.errors import InputError, listing
from lightning_ncf.metrics import fairness
from lightning_ncf.scm.encoding import select_columns

_MOST_NUMBERS_AS_GROUPS, _MOST_GROUPS = 10, 500
_PEOPLE_PLOTTED, _PEOPLE_POOLED, _DRAWS_POOLED = 12, 2000, 25


@dataclass(frozen=True)
class Audit:
    """Columns that end in `_low` and `_high` bound a 95% interval.

    Attributes:
        groups: By (by, group): `people`, the mean `cost`, the share with `none` and the share
            `within_budget`, and for each its `_gap` to all other people.
        pairs: By (by, group, other): the same gaps. All intervals of one `by` hold together.
        parity: By `by`, if there is a cost threshold: holds, violated or undecided.
        people: Each rejected person's cost, beside the means of everyone and of their groups.
    """

    groups: pd.DataFrame
    pairs: pd.DataFrame
    parity: pd.DataFrame | None
    people: pd.DataFrame
    settings: AuditSettings
    advice: Advice = field(repr=False)

    def findings(self) -> list[str]:
        """For each grouping and figure, the surest gap, if its interval leaves out zero."""
        sentences = []
        wording = {
            "cost_gap": "{} pays {:.3g} more than {} (at least {:.2g})",
            "none_gap": "{0} more often has no option than {2} (by {1:.1%}, at least {3:.1%})",
            "within_budget_gap": "{0} can more often afford an option than {2} (by {1:.1%}, "
            "at least {3:.1%})",
        }
        for by, pairs in self.pairs.groupby("by", sort=False):
            for name in pairs.columns.intersection(list(wording)):
                sure = pairs[f"{name}_low"].combine(-pairs[f"{name}_high"], max)
                if sure.max() > 0:
                    key, gap = sure.idxmax(), pairs[name][sure.idxmax()]
                    more, less = key[1:] if gap > 0 else key[:0:-1]
                    told = wording[name].format(repr(more), abs(gap), repr(less), sure.max())
                    sentences.append(f"By {by}: {told}.")
        return sentences

    def plot(
        self,
        feature: str,
        by: str | None = None,
        people: Iterable[Any] | None = None,
        ax: Any = None,
    ) -> Any:
        """Some people's posterior of one feature, beside their group's and everyone's.

        These are the paper's Figures 7 and 8. Returns the Axes.
        """
        from lightning_ncf.report.recourse_figures import draw_people

        advice, everyone = self.advice, self.people.index
        (place,) = advice.space.positions([feature], "the plot")
        if by is not None and f"group by {by}" not in self.people:
            raise InputError(f"The audit is not by {by!r}, but by {listing(self.settings.by)}.")
        groups = self.people[f"group by {by}"] if by else pd.Series(fairness.EVERYONE, everyone)
        # Taking turns among the groups shows each of them, however small.
        turns = groups.groupby(groups, observed=True).cumcount().sort_values(kind="stable").index
        shown = turns[:_PEOPLE_PLOTTED] if people is None else pd.Index(list(people))
        if not shown.isin(everyone).all():
            raise InputError(f"{listing(shown[~shown.isin(everyone)])}: no such rejected row.")
        shown = groups[shown].sort_values(kind="stable").index
        pooled = groups.sample(min(len(groups), _PEOPLE_POOLED), random_state=0).index

        def draws(labels: pd.Index, every: int) -> pd.DataFrame:
            values = advice.posterior(labels, every)[0][..., place].flatten(1)
            known = ~advice.space.is_missing(advice.space.values(advice.rows.loc[labels]))[:, place]
            return pd.DataFrame(values.numpy(), labels)[known.numpy()].reindex(labels)

        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        factual = advice.space.values(advice.rows.loc[shown])[:, place].numpy()
        crowd = draws(pooled, max(1, advice.settings.draws // _DRAWS_POOLED))
        draw_people(ax, advice.space.features[place], factual, draws(shown, 1), crowd, groups)
        return ax

    def __repr__(self) -> str:
        shown = self.groups[["people", "cost", "cost_low", "cost_high", "none"]].round(3)
        return "\n".join([shown.to_string(), *self.findings()])


def audit(advice: Advice, by: str | Sequence[str] = (), **settings: Any) -> Audit:
    """Compare the cost of recourse between groups of rejected people.

    Args:
        by: Up to four columns of the rows, which need not be features. Each is audited alone and
            in every intersection. A number with many values is cut at its quartiles.
        settings: `cost_threshold`, the largest gap in mean cost that counts as parity; `budget`,
            the most that a person can spend; and `cost`: "cheapest", "options" or "posterior".
    """
    parsed = AuditSettings.parse(settings | {"by": by}, "the audit")
    rows = rejected(advice)
    if rows.empty:
        raise InputError("The classifier accepts every row, so there is no recourse to audit.")
    if not advice.rows.index.is_unique:
        raise InputError("An audit needs a label for each row. Explain rows.reset_index() instead.")
    labels = groupings(rows, parsed.by)
    lines = posterior_quality(advice) if parsed.cost == "posterior" else option_quality(advice)
    cost = lines["least_cost" if parsed.cost == "cheapest" else "mean_cost"]
    everyone = {fairness.EVERYONE: pd.Series(fairness.EVERYONE, rows.index)}
    pairs = fairness.pair_table(cost, labels or everyone, parsed.budget)
    limit = parsed.cost_threshold
    return Audit(
        groups=fairness.group_table(cost, labels, parsed.budget),
        pairs=pairs,
        parity=None if limit is None else fairness.parity_table(pairs, limit),
        people=fairness.people_table(cost, labels),
        settings=parsed,
        advice=advice,
    )


def groupings(rows: pd.DataFrame, by: Sequence[str]) -> dict[str, pd.Series]:
    """Each row's group, for each column and each intersection of columns."""
    alone = {name: _groups(column) for name, column in select_columns(rows, by).items()}
    found = {}
    for names in (each for size in range(len(alone)) for each in combinations(alone, size + 1)):
        grouped = rows.groupby([alone[name] for name in names], observed=True)
        title = " × ".join(names)
        if grouped.ngroups > _MOST_GROUPS:
            raise InputError(
                f"An audit by {title} has {grouped.ngroups} groups; the limit is {_MOST_GROUPS}. "
                "Merge small groups, or audit by fewer columns."
            )
        keys = grouped.size().index.to_frame().astype(str).agg(" × ".join, axis="columns")
        codes = pd.Categorical(keys.to_numpy()[grouped.ngroup()], keys.unique())
        found[title] = pd.Series(codes, rows.index)
    return found


def _groups(column: pd.Series) -> pd.Series:
    """Categories in the column's own order. Empty cells are a group too."""
    if column.dtype.kind in "iuf" and column.nunique() > _MOST_NUMBERS_AS_GROUPS:
        # Cut above each quartile, so that a heap at the lowest value is a band of its own.
        bands = column.groupby(column.quantile([0.25, 0.5, 0.75]).searchsorted(column.fillna(0)))
        ends = {band: f"{part.min():g} to {part.max():g}" for band, part in bands}
        names = pd.Categorical.from_codes(bands.ngroup(), list(ends.values()))
        column = pd.Series(names, column.index).mask(column.isna())
    groups = column.astype("category")
    if not groups.isna().any():
        return groups
    return groups.cat.set_categories(groups.cat.categories.union(["(empty)"], sort=False)).fillna(
        "(empty)"
    )
