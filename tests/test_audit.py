import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

from lightning_ncf.api.audit import audit, groupings
from lightning_ncf.api.explaining import explain

QUICK = {"chains": 2, "warmup": 20, "draws": 24, "options": 2}


def lender(rows):
    """Asks 10 more of group b, which the richest income that is allowed cannot give the islands."""
    bar = 59.5 + 10 * (rows["group"] == "b") + 100 * (rows["place"] == "island")
    return expit((rows["income"] - bar) / 3)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    columns = {
        "income": rng.integers(30, 55, 160),
        "group": rng.choice(["a", "b"], 160),
        "place": rng.choice(["town", "island"], 160, p=[0.8, 0.2]),
        "coin": rng.choice(["heads", "tails"], 160),
    }
    table = pd.DataFrame(columns, [f"p{k}" for k in range(160)])
    table.iloc[:8, 0] = 100
    return table


@pytest.fixture(scope="module")
def advice(people):
    data = people.drop(columns="coin")
    return explain(lender, people, data, fixed=["group", "place"], **QUICK)


def test_it_finds_the_planted_gaps_and_no_other(advice, people):
    result = audit(advice, ["group", "place", "coin"], cost_threshold=0.5)
    mad = (people["income"] - people["income"].median()).abs().median()
    gap = result.groups.loc["group", "b"]
    assert 0 < gap["cost_gap_low"] < 10 / mad < gap["cost_gap_high"]
    assert result.groups.loc["place"]["none"].to_dict() == {"island": 1, "town": 0}
    assert result.parity.loc["group", ["pays_more", "verdict"]].tolist() == ["b", "violated"]
    assert result.groups.loc["group × coin"].index.tolist()[:2] == ["a × heads", "a × tails"]
    findings = "\n".join(result.findings())
    assert "By group: 'b' pays" in findings
    assert "By place: 'island' more often has no option" in findings
    assert "By coin:" not in findings


def test_a_persons_cost_is_the_true_least_and_accepted_people_take_no_part(advice, people):
    result = audit(advice, "group", budget=3)
    waiting = people[lender(people) < 0.5]
    need = (60 + 10 * (waiting["group"] == "b") - waiting["income"]).where(
        waiting["place"] == "town"
    )
    expected = need / advice.space.features[0].mad
    pd.testing.assert_series_equal(result.people["cost"], expected, check_names=False)
    everyone = result.groups.iloc[0]
    assert (everyone["people"], everyone["within_budget"]) == (len(waiting), (expected <= 3).mean())
    assert audit(advice, cost="posterior").groups["cost"].item() > everyone["cost"]


def test_the_plot_sets_people_beside_their_group_and_everyone(advice):
    result = audit(advice, "group")
    ax = result.plot("income", "group", ["p20", "p21"], Figure().subplots())
    assert {tick.get_text() for tick in ax.get_xticklabels()} == {"p20", "p21"}
    assert ax.lines[0].get_ydata()[0] == advice.draws()["income"].median()
    with pytest.raises(ValueError, match="'nobody': no such rejected row"):
        result.plot("income", people=["nobody"])


def test_numbers_are_cut_at_quartiles_and_empty_cells_form_a_group():
    rows = pd.DataFrame({"age": [*range(1, 21), None], "kind": [1, "x", None] * 7})
    found = groupings(rows, ["age", "kind"])
    sizes = {"1 to 5": 5, "6 to 10": 5, "11 to 15": 5, "16 to 20": 5, "(empty)": 1}
    assert found["age"].value_counts().to_dict() == sizes
    assert found["age × kind"][[0, 20]].tolist() == ["1 to 5 × 1", "(empty) × (empty)"]


def test_bad_groups_are_named(advice):
    with pytest.raises(ValueError, match=r"no column.*'sex'"):
        audit(advice, "sex")
    with pytest.raises(ValueError, match="600 groups; the limit is 500"):
        groupings(pd.DataFrame({"name": [f"n{k}" for k in range(600)]}), ["name"])
