"""`ncf data`."""

from argparse import Namespace
from pathlib import Path

from lightning_ncf.cli.parsing import Commands, command


def register(commands: Commands) -> None:
    data = commands.add_parser("data", help="Make a data set.").add_subparsers(required=True)
    digits = command(data, "morphomnist", _morphomnist, "Draw MorphoMNIST from plain MNIST.")
    digits.add_argument("--out", type=Path, required=True, help="the folder to write")
    digits.add_argument(
        "--mnist", type=Path, help="MNIST's folder; default: download it through torchvision"
    )
    digits.add_argument(
        "--values",
        type=Path,
        help="a CSV of thickness and intensity, or a folder of <split>-morpho.csv; default: sample",
    )
    digits.add_argument("--split", action="append", choices=["train", "t10k"], help="default: both")
    digits.add_argument("--seed", type=int, default=0)
    digits.add_argument("--workers", type=int, help="default: all cores")


def _morphomnist(options: Namespace) -> None:
    from lightning_ncf.data_modules.morphomnist.files import SPLITS
    from lightning_ncf.data_modules.morphomnist.generate import generate

    splits = options.split or SPLITS
    generate(options.out, options.mnist, options.values, options.seed, splits, options.workers)
    print(f"Wrote {' and '.join(splits)} to {options.out}.")
