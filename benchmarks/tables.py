"""Time `read_table` beside `pandas.read_csv`, on the same files.

python benchmarks/tables.py --rows 500000
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_ncf.tables import read_table


def tables(rows: int) -> dict[str, tuple[pd.DataFrame, dict[str, str]]]:
    """Each kind of table, with the options that pandas needs to write and read it."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(50, 20, (rows, 8))).add_prefix("x")
    words = ["Private", "Self-employed", "Local government", "Never worked"]
    mixed = numbers.iloc[:, :4].round(2).mask(rng.random((rows, 4)) < 0.02)
    mixed = mixed.assign(
        age=rng.integers(17, 90, rows),
        income=rng.integers(0, 200_000, rows),
        work=rng.choice(words, rows),
        sex=rng.choice(["female", "male"], rows),
    )
    return {
        "floats at full precision": (numbers, {}),
        "numbers, text and gaps": (mixed, {}),
        "semicolons, decimal commas": (mixed, {"sep": ";", "decimal": ","}),
    }


def seconds(read: Callable[[], pd.DataFrame], repeats: int = 5) -> np.ndarray:
    """The least wall time and processor time."""
    spans = []
    for _ in range(repeats):
        wall, processor = time.perf_counter(), time.process_time()
        read()
        spans.append((time.perf_counter() - wall, time.process_time() - processor))
    return np.min(spans, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    lines = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (table, options) in tables(parser.parse_args().rows).items():
            table.to_csv(path, index=False, **options)
            ours = partial(read_table, path, table.columns)
            theirs = partial(pd.read_csv, path, **options)
            pd.testing.assert_frame_equal(ours(), theirs())
            own, peer = seconds(ours), seconds(theirs)
            lines[name] = [own[0], peer[0], *(peer / own)]
    titles = ["ours, s", "pandas, s", "times faster", "by processor time"]
    print(pd.DataFrame(lines, titles).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
