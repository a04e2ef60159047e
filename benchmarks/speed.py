"""Times every feature through Python and the command line, at three sizes, with peak memory.

    python -m benchmarks.speed [--only FEATURE ...]

Everything runs on one thread with default settings, on data that this script draws. A command is
timed from its start to its exit. A Python call is timed after a first one, so imports are left out.
Peak memory is the whole process's.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import lightning_ncf as ncf

GRAPH = ["age -> income -> savings", "job -> income", "age -> debts", "income -> debts"]
INCOME = 60


class Feature(NamedTuple):
    sizes: tuple[int, int, int]
    # Given a size and a new folder: loads what it needs, and returns the call to time.
    python: Callable[[int, str], Callable[[], Any]]
    command: str | None


def people(count: int, seed: int) -> Any:
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(seed)
    age, job = random.integers(18, 70, count), random.choice(["clerk", "smith", "nurse"], count)
    income = 20 * np.log(age) - 35 + 8 * (job == "nurse") + 4 * random.normal(size=count)
    savings = np.exp(income / 20 + 0.4 * random.normal(size=count))
    debts = random.poisson(np.exp(1.5 - age / 60 - income / 80))
    approved = income / 10 + np.log(savings) - debts + random.logistic(size=count) > 6.5
    columns = {"age": age, "job": job, "income": income, "savings": savings, "debts": debts}
    return pd.DataFrame(columns | {"approved": approved}).round(2)


def read(path: str) -> Any:
    import pandas as pd

    return pd.read_csv(path)


def fit(size: int, out: str) -> Callable[[], Any]:
    table = read(f"people-{size}.csv")
    return lambda: ncf.fit(table, GRAPH, verbose=False)


def query(method: str) -> Feature:
    def call(size: int, out: str) -> Callable[[], Any]:
        model, rows = ncf.load("table"), read(f"people-{size}.csv")
        return lambda: model.counterfactual(rows, {"income": INCOME}, method).to_frame()

    command = f"query table --rows people-{{size}}.csv --change income={INCOME} method={method}"
    return Feature((1, 10_000, 100_000), call, command)


def image_query(size: int, out: str) -> Callable[[], Any]:
    model, rows = ncf.load("image"), read(f"shapes-{size}.csv")
    return lambda: model.counterfactual(rows, {"brightness": 200}).images


def evaluate(size: int, out: str) -> Callable[[], Any]:
    return lambda: ncf.evaluate("table", out, [f"data.test_table=people-{size}.csv"])


def callback(size: int, out: str) -> Callable[[], Any]:
    import pytorch_lightning as pl

    from lightning_ncf.callbacks import Evaluation
    from lightning_ncf.data_modules import CausalDataModule, Rows
    from lightning_ncf.training.testing import Tester

    model = ncf.load("table")
    data = CausalDataModule(test=Rows.of(model.variables, read(f"people-{size}.csv")))
    return lambda: pl.Trainer(callbacks=[Evaluation(model)], logger=False).test(Tester(model), data)


def report(size: int, out: str) -> Callable[[], Any]:
    from lightning_ncf.report.page import render_page

    results = evaluate(size, out)()
    return lambda: render_page(results)


def explain(size: int, out: str) -> Callable[[], Any]:
    network, rows = ncf.load_classifier("lender").network, read(f"rejected-{size}.csv")
    data = read("people-5000.csv").drop(columns="approved")
    scaled = {"module_input": "scaled", "module_output": "logit"}
    return lambda: ncf.explain(network, rows, data, increasing=["age"], **scaled)


def pack(size: int, out: str) -> Callable[[], Any]:
    from lightning_ncf.config.data import DataConfig
    from lightning_ncf.data_modules.exporting import export_pack

    data = DataConfig(table=f"shapes-{size}.csv", image_column="photo")
    return lambda: export_pack(data, Path(out), workers=1)


def generate(size: int, out: str) -> Callable[[], Any]:
    from lightning_ncf.data_modules.morphomnist.generate import generate

    return lambda: generate(Path(out), Path(f"mnist-{size}"), splits=["train"], workers=1)


FEATURES = {
    # Fitting needs 20 rows, and the command holds test rows out as well.
    "fit": Feature((30, 5000, 50_000), fit, "train table.yaml data.table=people-{size}.csv"),
    "load": Feature(
        (1, 5, 50), lambda size, _: lambda: ncf.load(f"{size}.ckpt"), "info {size}.ckpt"
    ),
    **{f"query, {method}": query(method) for method in ("do", "natural", "backtracking")},
    "image query": Feature(
        (1, 200, 2000), image_query, "query image --rows shapes-{size}.csv --change brightness=200"
    ),
    "evaluate": Feature(
        (1, 1000, 10_000), evaluate, "evaluate table data.test_table=people-{size}.csv"
    ),
    "evaluate, callback": Feature((1, 1000, 10_000), callback, None),
    "report": Feature((1, 1000, 10_000), report, None),
    "explain": Feature((1, 200, 2000), explain, "explain lender.yaml --rows rejected-{size}.csv"),
    "pack": Feature(
        (1, 2000, 20_000), pack, "data pack shapes-{size}.csv --image-column photo --workers 1"
    ),
    "generate": Feature(
        (1, 500, 5000), generate, "data morphomnist --mnist mnist-{size} --split train --workers 1"
    ),
}


def prepare() -> None:
    """The files that the features read, in the working folder."""
    import numpy as np
    import yaml

    from lightning_ncf.cli import main
    from lightning_ncf.data_modules import shapes
    from lightning_ncf.data_modules.idx import write_idx
    from lightning_ncf.data_modules.morphomnist.sources import load_bundled_digits

    for size in (1, 30, 1000, 5000, 10_000, 50_000, 100_000):
        people(size, seed=size).to_csv(f"people-{size}.csv", index=False)
    drawn = read(str(shapes.draw_folder(".", max(FEATURES["pack"].sizes))))
    for size in {*FEATURES["pack"].sizes, *FEATURES["image query"].sizes}:
        drawn[:size].to_csv(f"shapes-{size}.csv", index=False)
    digits, labels = load_bundled_digits()
    for size in FEATURES["generate"].sizes:
        (folder := Path(f"mnist-{size}")).mkdir()
        write_idx(digits[:size], folder / "train-images-idx3-ubyte.gz")
        write_idx(labels[:size].astype(np.uint8), folder / "train-labels-idx1-ubyte.gz")
    configs = {
        "table": {"data": {"table": "people-5000.csv"}, "graph": GRAPH},
        "lender": {"data": {"table": "people-5000.csv", "label": "approved"}, "increasing": "age"},
        "image": {
            "data": {"table": "shapes-2000.csv", "image_column": "photo", "cache": "cache"},
            "graph": list(shapes.GRAPH),
            # How long a network was trained does not affect its speed.
            "trainer": {"max_steps": 50},
            "evaluation": {"max_rows": 10},
        },
    }
    for name, config in configs.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(config))
    for name in ("table", "image"):
        ncf.train(f"{name}.yaml", name)
    main(["explain", "lender.yaml", "--rows", "people-1.csv", "--out", "lender"])
    rows = read("people-10000.csv").drop(columns="approved")
    rows = rows[ncf.load_classifier("lender").predict_proba(rows)[:, 1] < 0.5]
    for size in FEATURES["explain"].sizes:
        rows[:size].to_csv(f"rejected-{size}.csv", index=False)
    for size in FEATURES["load"].sizes:
        walk = np.random.default_rng(0).normal(size=(200, size + 1)).cumsum(axis=1)
        chain = " -> ".join(map(str, range(size + 1)))
        ncf.fit(type(rows)(walk), [chain], verbose=False).save(f"{size}.ckpt")


def new_path(feature: str) -> str:
    return f"out/{time.time_ns()}{'.h5' if feature == 'pack' else ''}"


def time_python(name: str) -> None:
    feature, found = FEATURES[name], []
    for size in (feature.sizes[0], *feature.sizes):
        call = feature.python(size, new_path(name))
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        found.append((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
    Path("timed.json").write_text(json.dumps(found[1:]))


def run(folder: Path, *words: str) -> tuple[float, float]:
    """Seconds and megabytes of `python WORDS`."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    with (folder / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, env=variables, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed:\n{(folder / 'log').read_text()}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def line(name: str, interface: str, found: list[tuple[float, float]]) -> None:
    sizes = ", ".join(f"{size:,}" for size in FEATURES[name].sizes)
    cells = [name, sizes, interface, *(f"{seconds:.3g}" for seconds, _ in found)]
    cells += [f"{found[2][0] / found[1][0]:.1f}", ", ".join(f"{mb:,.0f}" for _, mb in found)]
    print("|", " | ".join(cells), "|", flush=True)


def measure(folder: Path, names: list[str]) -> None:
    own, command = ("-m", "benchmarks.speed", "--step"), ("-m", "lightning_ncf.cli")
    if not (folder / "50.ckpt").exists():
        run(folder, *own, "prepare")
    starts = {
        "import torch, pandas": ["-c", "import torch, pandas"],
        "import pytorch_lightning": ["-c", "import pytorch_lightning"],
        "ncf --help": [*command, "--help"],
    }
    for name, words in starts.items():
        print(f"{name}: {min(run(folder, *words)[0] for _ in range(3)):.2f} s")
    print("\n| Feature | Sizes | Through | Least, s | Usual | Ten times | Growth | Peak MB |")
    print("|---" * 8 + "|")
    for name in names:
        run(folder, *own, name)
        line(name, "Python", json.loads((folder / "timed.json").read_text()))
        if (text := FEATURES[name].command) is not None:
            found = []
            for size in FEATURES[name].sizes:
                out = [] if name == "load" else ["--out", new_path(name)]
                found.append(run(folder, *command, *text.format(size=size).split(), *out))
            line(name, "command", found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the data for the next run")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step == "prepare":
        prepare()
    elif options.step:
        time_python(options.step)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
            measure(folder, options.only)


if __name__ == "__main__":
    main()
