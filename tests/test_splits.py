"""Splits: seeded, from a column, or by group."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_ncf as ncf
from lightning_ncf.config.loading import checked
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.data_modules.splits import Split, hold_out
from lightning_ncf.errors import InputError

ROWS = np.arange(200)
TABLE = pd.DataFrame({"x": ROWS / 7, "y": np.sin(ROWS), "patient": [f"p{k // 5}" for k in ROWS]})


def sides(folder, table, **data):
    table.to_csv(folder / "t.csv", index=False)
    raw = {"graph": ["x -> y"], "data": {"table": str(folder / "t.csv")} | data}
    source = open_source(checked(raw, "the test"))
    return [split.table for split in (*source.training(), source.test().split)]


def test_the_seeded_split_of_stored_runs_stays(tmp_path):
    order = np.random.default_rng(3).permutation(200)
    rest = np.sort(order[:-30])
    held = rest[np.random.default_rng(3).permutation(170)[-26:]]
    train, validation, test = sides(tmp_path, TABLE, seed=3)
    assert list(test.index - 1) == sorted(order[-30:]) and list(validation.index - 1) == sorted(
        held
    )
    assert list(train.index - 1) == sorted({*rest} - {*held})


def test_groups_stay_on_one_side_whatever_the_order_of_rows(tmp_path):
    def groups(table, **data):
        return [set(t["patient"]) for t in sides(tmp_path, table, group_column="patient", **data)]

    found = groups(TABLE)
    assert [len(side) for side in found] == [29, 5, 6] and len(set.union(*found)) == 40
    assert found == groups(TABLE[::-1]) != groups(TABLE, seed=1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(10, 300), min_size=2, max_size=30), st.integers(0, 99))
def test_uneven_groups_leave_no_side_empty(sizes, seed):
    table = pd.DataFrame({"g": np.repeat(np.arange(len(sizes)), sizes)})
    rest, held = (split.table["g"] for split in hold_out(Split(table), 0.2, seed, "g"))
    assert len(rest) and len(held) and len(rest) + len(held) == len(table)
    assert not set(rest) & set(held) and len(held) <= max(0.4 * len(table) + 1, min(sizes))


def test_a_column_decides_and_what_it_leaves_open_is_held_out(tmp_path):
    marked = TABLE.assign(part=["Train"] * 150 + [" val"] * 20 + ["TEST"] * 30)
    found = sides(tmp_path, marked, split_column="part")
    assert [list(t.index) for t in found] == [
        [*range(1, 151)],
        [*range(151, 171)],
        [*range(171, 201)],
    ]
    two = marked.replace({" val": "train"})
    train, validation, test = sides(tmp_path, two, split_column="part", group_column="patient")
    assert len(validation) == 25 and not set(train["patient"]) & set(validation["patient"])
    assert list(test.index) == [*range(171, 201)]


def test_splits_that_cannot_hold_are_refused(tmp_path):
    marked = TABLE.assign(part=["train"] * 152 + ["test"] * 48)
    TABLE[:3].to_csv(tmp_path / "test.csv", index=False)
    by_patient = {"group_column": "patient"}
    cases = [
        (marked, by_patient | {"split_column": "part"}, "train and the test rows: 'p30'"),
        (TABLE, by_patient | {"test_table": str(tmp_path / "test.csv")}, "test rows: 'p0'"),
        (marked.replace({"test": "tset"}), {"split_column": "part"}, "Row 153, column 'part'"),
        (marked.replace({"train": "test"}), {"split_column": "part"}, "only 0 rows"),
        (TABLE.replace({"p1": None}), by_patient, "Row 6, column 'patient'"),
        (TABLE.assign(patient="one"), by_patient, "too few groups"),
        (TABLE, {"group_column": "ward"}, "no column 'ward'"),
        (TABLE, by_patient | {"source": "toy1"}, "toy1 has no use for data.group_column"),
    ]
    for table, data, message in cases:
        with pytest.raises(InputError, match=message):
            sides(tmp_path, table, **data)


def test_fit_leaves_marked_test_rows_alone_and_sends_images_to_train():
    marked = TABLE.assign(part=["train"] * 100 + ["test"] * 100)
    options = {"trainer": {"max_steps": 1}, "verbose": False}
    model = ncf.fit(marked, ["x -> y"], data={"split_column": "part"}, **options)
    assert model.variables["x"].mean == pytest.approx(TABLE["x"][:100].mean())
    with pytest.raises(InputError, match=r"ncf\.train"):
        ncf.fit(TABLE, ["x -> patient"], data={"image_column": "patient"})


@pytest.mark.parametrize("groups", [{}, {"group_column": "patient"}])
@pytest.mark.parametrize(("usual", "odd"), [(ROWS, 97.5), (["a", "b", "c", "d"] * 50, "Korea")])
def test_a_value_that_no_other_row_has_is_not_drawn_for_testing(tmp_path, usual, odd, groups):
    table = TABLE.assign(x=pd.Series(usual, dtype=object))
    before = sides(tmp_path, table, **groups)[2]
    table.loc[before.index[0] - 1, "x"] = odd
    found = sides(tmp_path, table, **groups)
    assert list(found[2].index) == list(before.index[5 if groups else 1 :])
    assert sorted(pd.concat(found).index) == list(ROWS + 1)


def test_a_sorted_table_is_evaluated_on_a_sample_of_its_test_rows(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "c.yaml").write_text("{graph: [x -> y], data: {table: t.csv, test_share: 0.5}}")
    quick = ["trainer.max_steps=2", "evaluation.max_rows=20", "wandb.mode=disabled"]
    ncf.train(tmp_path / "c.yaml", tmp_path / "run", quick)
    used = pd.read_parquet(tmp_path / "run" / "evaluation" / "rows.parquet")["index"].unique()
    assert len(used) == 20 and used.min() < 50 and used.max() > 150
