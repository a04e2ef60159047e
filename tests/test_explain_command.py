import json
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from lightning_ncf.cli import main
from lightning_ncf.config.explain_run import load_explain_config
from lightning_ncf.data_modules.applicants import load_applicants, read_rows
from lightning_ncf.tables import read_table
from lightning_ncf.training.classifier import load_classifier

ODD_JOB = "=<b>$\\frac$"
CONFIG = """
data: {table: loans.csv, label: decision, accepted: approved}
fixed: [sex]
increasing: [cost]
audit: {by: [sex], cost_threshold: 0.5}
chains: 2
warmup: 20
draws: 24
stages: {classifier: {steps: 150, learning_rate: 0.02}}
trainer: {progress: false}
wandb: {mode: disabled}
"""
LENDER = """
def lender(rows):
    return ((rows["income"] >= 60) & (rows["sex"] == "f")) * 0.8 + 0.1
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("loans"), np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(500) + 7000,
            "income": rng.integers(10, 100, 500),
            # The name of one of the columns that options.csv adds.
            "cost": rng.uniform(0, 10, 500).round(1),
            "job": rng.choice(["clerk", "nurse", ODD_JOB], 500),
            "sex": rng.choice(["f", "m"], 500),
        }
    )
    score = table["income"] + 2 * table["cost"] + 25 * (table["job"] == ODD_JOB)
    table.assign(decision=np.where(score > 75, "approved", "denied")).to_csv(
        folder / "loans.csv", index=False
    )
    table[:20].to_csv(folder / "rows.csv", index=False)
    (folder / "loans.yaml").write_text(CONFIG)
    return folder


def explain(folder, out, *more, rows="rows.csv"):
    rows = ["--rows", str(folder / rows)] if rows else []
    return main(["explain", str(folder / "loans.yaml"), *rows, "--out", str(out), *map(str, more)])


@pytest.fixture(scope="module")
def first(folder):
    assert explain(folder, folder / "first", "threshold=0.7") == 0
    return folder / "first"


def test_every_row_is_answered_and_every_option_holds_as_it_is_written(folder, first):
    lines, rows = read_table(first / "options.csv"), pd.read_csv(folder / "rows.csv")
    assert lines.drop_duplicates("row")["id"].tolist() == rows["id"].tolist()
    assert set(lines["status"]) == {"found", "already_accepted"}
    assert load_classifier(first).predict_proba(lines)[:, 1].min() >= 0.7
    before = rows.loc[lines["row"] - 1].reset_index(drop=True)
    assert lines["sex"].equals(before["sex"]) and (lines["cost"] >= before["cost"]).all()
    assert lines.groupby("row")["ncf_cost"].diff().min() >= 0
    for line, old in zip(lines.itertuples(), before.itertuples(), strict=True):
        told = f"income: {old.income} → {line.income}" in str(line.action)
        assert told == (line.income != old.income)


def test_the_report_is_self_contained_and_keeps_text_as_text(first):
    page = (first / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>$" not in page
    assert "http" not in page.split("base64")[0] and "<script" not in page
    assert "Demographic parity" in page and "The chains of row" in page
    metrics = json.loads((first / "metrics.json").read_text(encoding="utf-8"))
    assert metrics["accuracy"] > 0.85 and sum(metrics["counts"].values()) == 20
    assert not {"people", "examples"} & set(metrics["tables"])


def test_results_are_never_overwritten(folder, first, capsys):
    before = (first / "options.csv").read_bytes()
    assert explain(folder, first) == 1
    assert "Choose another --out" in capsys.readouterr().err
    assert (first / "options.csv").read_bytes() == before


def test_the_saved_classifier_and_config_give_the_same_options(folder, first, tmp_path):
    arguments = ["--rows", str(folder / "rows.csv"), "--classifier", str(first)]
    assert main(["explain", str(first / "config.yaml"), *arguments, "--out", str(tmp_path)]) == 0
    assert (tmp_path / "options.csv").read_bytes() == (first / "options.csv").read_bytes()


def test_a_named_function_decides_and_hopeless_rows_stay_empty(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_lender.py").write_text(LENDER)
    assert explain(folder, tmp_path, "--classifier", f"{tmp_path}/own_lender.py:lender") == 0
    lines = pd.read_csv(tmp_path / "options.csv", dtype=str)
    men = pd.read_csv(folder / "rows.csv").query("sex == 'm'")
    hopeless = lines[lines["status"] == "not_found"]
    assert hopeless["id"].tolist() == men["id"].astype(str).tolist()
    assert hopeless["income"].isna().all()
    assert set(lines.query("rank == '1'")["income"]) == {"60"}


@pytest.mark.parametrize(("answer", "status"), [(0, "not_found"), (1, "already_accepted")])
def test_a_constant_classifier_still_gets_a_report(folder, tmp_path, answer, status):
    table = pd.read_csv(folder / "loans.csv")
    model = DummyClassifier(strategy="constant", constant=answer).fit(
        table.to_numpy(), table.index % 2
    )
    joblib.dump(model, tmp_path / "model.pkl")
    assert explain(folder, tmp_path, "--classifier", tmp_path / "model.pkl") == 0
    assert pd.read_csv(tmp_path / "options.csv")["status"].tolist() == [status] * 20
    assert f"20 {status.replace('_', ' ')}" in (tmp_path / "report.html").read_text("utf-8")


def test_the_wanted_class_is_picked_though_it_sorts_first(folder, tmp_path):
    table = pd.read_csv(folder / "loans.csv")
    model = LogisticRegression().fit(table[["income", "cost"]], table["decision"])
    joblib.dump(model, tmp_path / "model.joblib")
    assert explain(folder, tmp_path, "--classifier", tmp_path / "model.joblib", "fixed=[]") == 0
    lines = pd.read_csv(tmp_path / "options.csv")
    assert set(model.predict(lines[["income", "cost"]])) == {"approved"}


def test_levels_are_saved_and_reused(folder, first, tmp_path):
    shared = ["--classifier", first, "groups=[sex]", "level_rows=10"]
    assert explain(folder, tmp_path / "a", *shared) == 0
    assert explain(folder, tmp_path / "b", *shared, "--fitted-levels", tmp_path / "a") == 0
    assert (tmp_path / "a/options.csv").read_bytes() == (tmp_path / "b/options.csv").read_bytes()


def test_consequences_follow_the_graph(chain, chain_table, tmp_path):
    chain.save(tmp_path / "scm.ckpt")
    chain_table.assign(ok=chain_table["z"] > 0)[:300].to_csv(tmp_path / "loans.csv", index=False)
    (tmp_path / "loans.yaml").write_text("data: {table: loans.csv, label: ok}\nindirect: [y, z]")
    quick = ["chains=2", "draws=24", "warmup=20", "trainer.max_steps=60", "wandb.mode=disabled"]
    assert explain(tmp_path, tmp_path, "--scm", tmp_path / "scm.ckpt", *quick, rows=None) == 0
    lines = pd.read_csv(tmp_path / "options.csv").query("status == 'found'")
    before = chain_table.loc[lines["row"] - 1].reset_index(drop=True)
    assert len(lines) > 10 and (before["z"] <= 0).all()
    moves = lines[["x", "z"]].reset_index(drop=True) - before[["x", "z"]]
    assert (moves["z"] / moves["x"]).median() == pytest.approx(2, rel=0.1)
    assert lines["consequence"].str.contains("z: ").all()


def test_the_experiments_show_each_priors_effect(folder, first, tmp_path):
    link = "{cause: income, effect: cost, slope: -0.1, scale: 0.5}"
    settings = "rows: 8, clusters: [2], neighbours: [3], prior_scales: [0.01, 1]"
    settings += ", proximity_weights: [], disliked: {job: {nurse: 0.001}}, increasing: [cost]"
    more = ["--experiments", f"experiments={{{settings}, dependence: [{link}]}}", "level_rows=10"]
    assert explain(folder, tmp_path, "--classifier", first, *more) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text(encoding="utf-8"))
    tables = {name: pd.DataFrame(lines) for name, lines in metrics["tables"].items()}
    validity = tables["table_2"].set_index("method")["validity"]
    assert validity[["options", "point estimate"]].tolist() == [1, 1]
    nurse = tables["disliked_job"].set_index("category").loc["nurse"]
    assert nurse["with dislikes"] < nurse["symmetric prior"] / 4
    assert tables["increasing_cost"]["goes_down"].gt(0).tolist() == [True, False]
    assert tables["dependence_cost"]["correlation"].iloc[1] < -0.5
    assert tables["sweep_prior_scale"]["accepted"].is_monotonic_increasing
    assert set(tables["hierarchy"]["model"]) == {"flat", "hierarchical"}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["data.accepted=null"], "Set data.accepted"),
        (["data.accepted=granted"], "only the values"),
        (["data.label=verdict"], "verdict"),
        (["data.label=null"], "name a --classifier"),
        (["audit.by=[race]"], "race"),
        (["classifier=os:system"], "classifier is 'os:system'"),
        (["--classifier", "no_such_module:model"], "ModuleNotFoundError"),
        (["--classifier", "absent.ckpt"], "does not exist"),
        (["--classifier", "math:sqrt"], "The classifier failed"),
        (["--experiments", "experiments.increasing=[age]"], "'age' in `experiments`"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_folder_usable(
    folder, tmp_path, capsys, monkeypatch, more, message
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert explain(folder, tmp_path, *more) == 1
    assert message in capsys.readouterr().err
    assert not [path for path in tmp_path.iterdir() if path.is_file()]


@pytest.mark.parametrize(
    ("line", "fault"), [("20,1,pilot,f", "'job': 'pilot'"), (",1,clerk,f", "'income'")]
)
def test_an_unseen_category_or_gap_names_its_file_row_and_column(
    folder, tmp_path, capsys, line, fault
):
    (folder / "odd.csv").write_text(f"income,cost,job,sex\n20,1,clerk,f\n{line}\n")
    assert explain(folder, tmp_path, rows="odd.csv") == 1
    assert f"odd.csv: Row 2, column {fault}" in capsys.readouterr().err


def test_a_file_with_no_rows_is_named(folder, tmp_path, capsys):
    (folder / "empty.csv").write_text("income,cost,job,sex\n")
    assert explain(folder, tmp_path, rows="empty.csv") == 1
    assert "empty.csv has no rows" in capsys.readouterr().err


def test_each_command_points_to_the_other(tmp_path, capsys):
    assert main(["explain", "toy1", "--out", str(tmp_path)]) == 1
    assert "ncf train" in capsys.readouterr().err
    assert main(["explain", "adult", "--out", str(tmp_path)]) == 1
    assert "data.root" in capsys.readouterr().err


def test_a_stored_classifier_of_version_1_gives_the_same_answers():
    model = load_classifier(Path(__file__).parent / "stored" / "classifier-v1.ckpt")
    rows = pd.DataFrame({"income": [10, 30, -9], "job": ["clerk", "nurse", "clerk"]})
    assert model.predict_proba(rows)[:, 1] == pytest.approx(expit([0, 3, 0.5]))


def test_a_classifier_of_a_newer_version_is_refused(first, tmp_path):
    content = torch.load(first / "classifier.ckpt", weights_only=True)
    torch.save(content | {"version": 2}, tmp_path / "classifier.ckpt")
    with pytest.raises(ValueError, match="version 2"):
        load_classifier(tmp_path)


def test_identifiers_are_no_features_and_rare_categories_stay_in_training(tmp_path):
    table = pd.DataFrame({"name": [f"n{k}" for k in range(60)], "ok": ["yes", "no"] * 30})
    table = table.assign(job=[*"abcdefghij", *"z" * 50], number=range(60), x=np.arange(60) % 7)
    table.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "c.yaml").write_text("data: {table: t.csv, label: ok}")
    applicants = load_applicants(load_explain_config(tmp_path / "c.yaml"))
    assert applicants.features == ("job", "x")
    assert applicants.train["job"].nunique() == 11
    parts = pd.concat([applicants.train, applicants.validation, applicants.test]).sort_index()
    assert parts["ok"].tolist() == [True, False] * 30


@pytest.mark.parametrize(
    ("name", "rows", "features", "accepted"),
    [("adult", 48_842, 8, 11_687), ("german", 1000, 20, 700), ("heloc", 9871, 23, 4735)],
)
def test_the_presets_read_the_published_files(real_data, name, rows, features, accepted):
    applicants = load_applicants(load_explain_config(name, [f"data.root={real_data}/tabular"]))
    table = pd.concat([applicants.train, applicants.validation, applicants.test])
    assert (len(table), len(applicants.features)) == (rows, features)
    assert table[applicants.label].sum() == accepted


def test_rows_may_hold_the_published_values(tmp_path):
    (tmp_path / "r.csv").write_text("workclass,sex,race\nState-gov,Male,White\n?,Male,Other\n")
    config = load_explain_config("adult", [f"data.root={tmp_path}"])
    rows = read_rows(tmp_path / "r.csv", config, ["workclass"])
    assert rows["workclass"].tolist() == ["Government", "Other"]
