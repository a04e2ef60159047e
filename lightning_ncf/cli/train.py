"""`ncf train` and `ncf demo`."""

from argparse import Namespace
from pathlib import Path

from lightning_ncf.cli.parsing import Commands, command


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
    from lightning_ncf.api.training import train

    train(options.config, options.out, options.overrides, options.stage)


def _demo(options: Namespace) -> None:
    from lightning_ncf.api.training import train
    from lightning_ncf.config.loading import load_config
    from lightning_ncf.data_modules.morphomnist.generate import generate_demo
    from lightning_ncf.training.run_folder import RunFolder

    root = options.out / "data"
    overrides = [f"data.root={root}", *options.overrides]
    RunFolder(options.out).check(load_config("demo", overrides))
    if not root.is_dir() or not any(root.iterdir()):
        print("Drawing 13,000 digits.")
        generate_demo(root)
    train("demo", options.out, overrides)
