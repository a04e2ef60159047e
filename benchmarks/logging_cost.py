"""The share of a run's training time that goes into logging.

    python benchmarks/logging_cost.py MORPHOMNIST_FOLDER [--steps 2000]

One run of the H-SCM's image stage with every logger on, and effectiveness at its default interval.
Each part is timed inside that run, so the machine's load weighs on all alike.
"""

import argparse
import resource
import tempfile
import time
from collections import defaultdict
from functools import wraps
from pathlib import Path

import lightning_ncf as ncf
from lightning_ncf.api import training
from lightning_ncf.callbacks import Evaluation
from lightning_ncf.training.tracker import Tracker

SPENT: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])


def timed(owner: object, name: str, label: str) -> None:
    function = getattr(owner, name)

    @wraps(function)
    def wrapper(*arguments: object, **options: object) -> object:
        processor, wall = time.process_time(), time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            SPENT[label][0] += time.process_time() - processor
            SPENT[label][1] += time.perf_counter() - wall

    setattr(owner, name, wrapper)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    settings = [f"data.root={options.root}", "trainer.progress=false", "logging.tensorboard=true"]
    # One step more, since the evaluation of the last step is not part of training.
    settings += [f"stages.image.steps={options.steps + 1}", "stages.fine_tuning.steps=1"]
    settings += [f"stages.{name}.steps=20" for name in ("judge", "guide")]
    settings += ["data.validation_share=0.25"]  # so that a small set also has 256 rows to watch
    with tempfile.TemporaryDirectory() as folder:
        ncf.train("morphomnist-hscm", folder, settings, ["attributes", "judge", "guide"])
        timed(training, "train_stage", "training, with all below")
        timed(Tracker, "log_metrics", "history, CSV and TensorBoard")
        timed(Evaluation, "watch", "effectiveness and grids")
        before = children_seconds()
        ncf.train("morphomnist-hscm", folder, settings, ["image"])
        SPENT["W&B, in its own processes"][0] = children_seconds() - before
    total = SPENT["training, with all below"]
    print(f"{'':32}{'processor s':>12}{'share':>8}{'wall s':>9}{'share':>8}")
    for label, (processor, wall) in sorted(SPENT.items(), key=lambda item: -item[1][0]):
        shares = processor / total[0], wall / total[1]
        print(f"{label:32}{processor:12.2f}{shares[0]:8.2%}{wall:9.2f}{shares[1]:8.2%}")


if __name__ == "__main__":
    main()
