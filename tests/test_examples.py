import re
from pathlib import Path

import numpy as np

from examples import auto_mpg, sachs

ROOT = Path(__file__).parent.parent


def test_a_much_lighter_car_needs_a_smaller_engine(real_data):
    answer = auto_mpg.main(real_data / "tabular" / "auto-mpg.data")
    moved = (answer.status == "backtracked").to_numpy()
    before, after = answer.factual[moved], answer.values[moved]
    assert moved.mean() > 0.8 and (after["weight"] == 2000).all()
    assert (after["displacement"] < before["displacement"]).all()
    assert (after["mpg"] > before["mpg"]).mean() > 0.9
    assert (
        set(after["cylinders"]) <= {3, 4, 5, 6, 8} and (after["origin"] == before["origin"]).all()
    )


def test_much_more_mek_needs_more_raf(real_data):
    folder = real_data / "tabular"
    answer = sachs.main(folder / "sachs_observational.csv", folder / "sachs_consensus_edges.csv")
    moved, answered = answer.status == "backtracked", answer.status != "infeasible"
    assert moved.sum() >= 10 and answered.mean() > 0.9
    assert np.median(answer.moves["praf"][moved]) > 0
    assert (answer.values[answered] > 0).all(axis=None)


def test_the_python_of_the_tables_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/tables.md").read_text(), re.S):
        exec(block, names)
    assert set(names["answer"].status) <= {"direct", "backtracked", "infeasible"}
