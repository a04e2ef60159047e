"""`ncf train` and `ncf demo`."""

import shutil
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_ncf.cli.loading import importing
from lightning_ncf.cli.parsing import Commands, command

if TYPE_CHECKING:
    from lightning_ncf.config.schema import Config


def register(commands: Commands) -> None:
    summary = "Draw digits, train and evaluate, in minutes and offline."
    demo = command(commands, "demo", _demo, summary, "seed=1")
    demo.add_argument("--out", type=Path, default=Path("runs/demo"), help="default: runs/demo")

    summary = "Train every stage, then evaluate. Run it again to resume."
    train = command(commands, "train", _train, summary, "trainer.devices=2")
    train.add_argument("config", help="a YAML file, or a preset such as toy1 or morphomnist-hscm")
    train.add_argument("--out", type=Path, required=True, help="the run folder")
    train.add_argument(
        "--stage", action="append", default=[], help="train only this stage; may be repeated"
    )


def _train(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.training import train

    train(options.config, options.out, options.overrides, options.stage)


def _demo(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.training import train
        from lightning_ncf.config.loading import load_config
        from lightning_ncf.training.ranks import from_first_rank, job

    root = options.out / "data"
    overrides = [f"data.root={root}", *options.overrides]
    config = load_config("demo", overrides)
    with job(config.trainer):
        from_first_rank(lambda: _draw_digits(config, root))
        train("demo", options.out, overrides)


def _draw_digits(config: "Config", root: Path) -> None:
    from lightning_ncf.data_modules.morphomnist.generate import generate_demo
    from lightning_ncf.training.run_folder import RunFolder

    run = RunFolder(root.parent)
    if run.check(config) and root.is_dir():
        return
    with run.locks.door():
        if not root.is_dir() or not any(root.iterdir()):
            print("Drawing 13,000 digits.")
            # Drawn aside, so that a stop never leaves half a data set.
            staged = run.locks.folder / "drawing"
            shutil.rmtree(staged, ignore_errors=True)
            generate_demo(staged)
            staged.replace(root)
