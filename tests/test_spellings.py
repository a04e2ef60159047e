import numpy as np
import pandas as pd

from lightning_ncf.scm.encoding import encode_column
from lightning_ncf.scm.inference import infer_variables


def infer(cells):
    return infer_variables(pd.DataFrame({"soil": cells}), ["soil"], {})["soil"]


def test_an_accent_stored_apart_is_the_same_level():
    soil = infer(["l\u00f6ss", "lo\u0308ss", "clay", "sand"])
    assert len(soil.levels) == 3
    codes = encode_column(soil, pd.Series(["l\u00f6ss", "lo\u0308ss"]))
    np.testing.assert_array_equal(codes, [1, 1])


def test_levels_that_look_alike_stay_apart_and_are_named(caplog):
    assert len(infer(["sand", "SAND", "sand.", "clay"]).levels) == 4
    assert "'SAND', 'sand', 'sand.', which differ" in caplog.text
