import numpy as np

from examples import auto_mpg, sachs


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
