"""Times the H-SCM's image stage on one and two processes, with its logging and checkpoints.

    python -m benchmarks.scaling [--steps 500] [--device cuda]

Each process has one thread and runs `ncf train` with the preset's defaults. The images are bars in
MorphoMNIST's shape, which does not affect the speed. "Two apart" are two separate jobs at once:
what this machine gives without communication. With `--device cuda` it times one GPU instead.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import TQDMProgressBar

from benchmarks.jobs import FORKS, start, wait, write_bars
from lightning_ncf.callbacks import Evaluation
from lightning_ncf.config.loading import load_config
from lightning_ncf.errors import Interrupted
from lightning_ncf.training.images import ImagePlan
from lightning_ncf.training.resume_points import ResumePoints
from lightning_ncf.training.strategy import FlatDDP

PRESET, WARM_UP = "morphomnist-hscm", 20
PARTS = {
    "checkpoints": [(ResumePoints, "on_train_batch_end")],
    "logging": [(ImagePlan, "record"), (TQDMProgressBar, "on_train_batch_end")],
    "averaging": [(FlatDDP, "average_gradients")],
    "samples": [(Evaluation, "on_train_batch_end")],
}


def _instrument(steps: int, result: Path, together: Any) -> None:
    """In each rank: time `steps` steps of the image stage, write the figures, and stop."""
    wall, processor = Counter[str](), Counter[str]()

    def tick(part: str, sign: int) -> None:
        wall[part] += sign * time.perf_counter()
        processor[part] += sign * time.process_time()

    def timed(*given: Any, part: str, call: Any, **named: Any) -> None:
        tick(part, -1)
        call(*given, **named)
        tick(part, 1)

    for part, methods in PARTS.items():
        for kind, name in methods:
            timer = partial(timed, part=part, call=getattr(kind, name))
            setattr(kind, name, lambda *given, timer=timer, **named: timer(*given, **named))
    begin_step = ImagePlan.on_train_batch_start

    def on_step(plan: pl.LightningModule, *rest: Any) -> None:
        if plan.global_step == WARM_UP:
            together.wait()
            wall.clear(), processor.clear()
            tick("all", -1)
        elif plan.global_step == WARM_UP + steps:
            tick("all", 1)
            size = sum(each.nbytes for each in plan.parameters() if each.requires_grad)
            if os.environ["LOCAL_RANK"] == "0":
                result.write_text(json.dumps({"wall": wall, "processor": processor, "bytes": size}))
            raise Interrupted("Timed.")
        begin_step(plan, *rest)

    ImagePlan.on_train_batch_start = on_step


def measure(
    data: Path, jobs: Sequence[int], steps: int, settings: Sequence[str], context: Any = FORKS
) -> dict[str, Any]:
    """Run jobs with so many ranks each, all at once. Returns the first one's figures."""
    folder, together = Path(tempfile.mkdtemp(dir=data.parent)), context.Barrier(sum(jobs))
    short = [f"stages.{stage}.steps=40" for stage in ("attributes", "judge", "guide")]
    processes, log = [], folder / "log"
    for number, ranks in enumerate(jobs):
        command = ["train", PRESET, "--out", folder / str(number), f"data.root={data}", *short]
        prepare = partial(_instrument, steps, folder / f"{number}.json", together)
        processes += start([*command, *settings], ranks, log, prepare, context)
    wait(processes, 3600)
    if not (folder / "0.json").exists():
        raise SystemExit(log.read_text())
    return json.loads((folder / "0.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    steps, config = options.steps, load_config(PRESET)
    batch, plain = config.stages.image.batch_size, [f"trainer.accelerator={options.device}"]
    # One checkpoint and one round of samples are timed, and charged at the defaults' rates.
    rates = {"checkpoints": config.trainer.checkpoint_every, "samples": config.evaluation.every}
    plain += [
        f"{key}={WARM_UP + steps}" for key in ("trainer.checkpoint_every", "evaluation.every")
    ]
    cases = {"One": ([1], batch), "Two together": ([2], batch), "Two apart": ([1, 1], batch)}
    context: Any = FORKS
    if options.device == "cuda":
        cases, context = (
            {"One": ([1], batch), "One ": ([1], 512)},
            multiprocessing.get_context("spawn"),
        )
        print(torch.cuda.get_device_name())
    print(f"{steps} steps, torch {torch.__version__}. Processor time is in brackets.\n")
    print("| Processes | Batch | ms a step | Images/s | Ratio |", *(f"{p} |" for p in PARTS))
    print("|---" * (5 + len(PARTS)) + "|")
    first: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        write_bars(data := Path(folder) / "data", 6000, 13)
        for name, (jobs, size) in cases.items():
            found = measure(data, jobs, steps, [*plain, f"stages.image.batch_size={size}"], context)
            columns = []
            for clock in ("wall", "processor"):
                spent = Counter(found[clock])
                per_step = {part: spent[part] / rates.get(part, steps) for part in PARTS}
                step = (spent["all"] - sum(spent[part] for part in PARTS)) / steps
                step += sum(per_step.values())
                speed = sum(jobs) * size / step
                ratio = speed / first.setdefault(clock, speed)
                shares = [f"{per_step[part] / step:.1%}" for part in PARTS]
                columns.append([f"{1000 * step:.1f}", f"{speed:,.0f}", f"{ratio:.2f}", *shares])
            cells = (f"{one} ({other}) |" for one, other in zip(*columns, strict=True))
            print(f"| {name.strip()} | {size} |", *cells, flush=True)
    print(f"\nThe gradient has {found['bytes'] / 1e6:.2f} MB.")


if __name__ == "__main__":
    main()
