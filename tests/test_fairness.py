import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lightning_ncf.metrics.fairness import group_table, pair_table, parity_table, people_table


def two_groups(first, second):
    labels = pd.Series(["a"] * len(first) + ["b"] * len(second))
    return pd.Series([*first, *second], dtype=float), {"g": labels}


@pytest.mark.parametrize("spread", [0.2, 5])
def test_the_gap_takes_the_wider_of_the_two_t_intervals(spread):
    rng = np.random.default_rng(0)
    small, large = rng.normal(20, spread, 8), rng.normal(19, 1, 60)
    line = group_table(*two_groups(small, large), None).loc["g", "a"]
    low, high = stats.ttest_ind(small, large, equal_var=spread < 1).confidence_interval()
    assert (line["cost_gap_low"], line["cost_gap_high"]) == pytest.approx((low, high))
    assert line["cost_std"] == pytest.approx(small.std(ddof=1))


def test_people_with_no_option_count_as_none_and_never_as_within_budget():
    line = group_table(*two_groups([1, 2, 6, np.nan], [1, 1]), budget=2).loc["g", "a"]
    assert line[["people", "cost", "none", "within_budget"]].tolist() == [4, 3, 0.25, 0.5]
    assert (line["none_low"], line["none_high"]) == pytest.approx(
        stats.binomtest(1, 4).proportion_ci()
    )
    assert line["within_budget_gap"] == -0.5


@pytest.mark.parametrize("size", [3, 10, 100])
def test_intervals_cover_zero_when_there_is_no_gap(size):
    """Each grouping is a fresh simulation, in which 20 groups each face all the others."""
    rng, count = np.random.default_rng(size), 20 * size
    tables = []
    for _ in range(25):
        cost = pd.Series(rng.lognormal(0, 0.8, count)).mask(rng.random(count) < 0.1)
        tables.append(group_table(cost, {"g": pd.Series(np.arange(count) % 20)}, 1.0).loc["g"])
    lines = pd.concat(tables)
    for name in ("cost_gap", "none_gap", "within_budget_gap"):
        low, high = lines[f"{name}_low"].dropna(), lines[f"{name}_high"].dropna()
        assert len(low) > 450
        assert ((low <= 0) & (high >= 0)).mean() >= 0.93


def test_many_pairs_do_not_raise_false_alarms():
    rng, labels = np.random.default_rng(0), {"g": pd.Series(np.arange(300) % 10)}
    pairs = (pair_table(pd.Series(rng.gamma(2, size=300)), labels, None) for _ in range(60))
    verdicts = [parity_table(each, 0)["verdict"].item() for each in pairs]
    assert verdicts.count("violated") <= 6


@pytest.mark.parametrize(
    ("threshold", "verdict"), [(0.5, "violated"), (1, "undecided"), (1.5, "holds")]
)
def test_parity_is_judged_at_the_users_threshold(threshold, verdict):
    rng = np.random.default_rng(0)
    pairs = pair_table(*two_groups(rng.normal(4, 1, 300), rng.normal(5, 1, 300)), None)
    line = parity_table(pairs, threshold).loc["g"]
    assert line[["pays_more", "pays_less", "verdict"]].tolist() == ["b", "a", verdict]


def test_a_group_of_one_gets_no_interval_and_no_verdict():
    cost, labels = two_groups([9], [1, 1.1, 1.2])
    assert np.isnan(group_table(cost, labels, None).loc[("g", "a"), "cost_gap_low"])
    assert parity_table(pair_table(cost, labels, None), 100)["verdict"].item() == "undecided"


def test_each_person_stands_beside_their_group_and_everyone():
    people = people_table(*two_groups([1, 3], [5, 7]))
    assert people["above everyone"].tolist() == [-3, -1, 1, 3]
    assert people["above group by g"].tolist() == [-1, 1, -1, 1]
