"""Parse the command line, run the command, and turn bad input into one message."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_ncf.cli import commands
from lightning_ncf.errors import InputError, TrainingDivergedError


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Job logs are often not UTF-8, and an ε must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse cannot take positionals on both sides of an option, so overrides come from the rest.
    options.overrides = [word for word in rest if "=" in word and not word.startswith("-")]
    if len(options.overrides) < len(rest) or (rest and options.run is commands.morphomnist):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    logger, handler = logging.getLogger("lightning_ncf"), logging.StreamHandler(sys.stdout)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        options.run(options)
    except (InputError, TrainingDivergedError, OSError) as error:
        print(f"ncf: error: {error}", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ncf", description="Natural counterfactuals for images and tables."
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        epilog = f"Any key=value arguments override settings, for example: {example}"
        added = subcommands.add_parser(name, help=summary, description=summary, epilog=epilog)
        added.set_defaults(run=getattr(commands, name))
        return added

    demo = command("demo", "Draw digits, train and evaluate, in minutes and offline.", "seed=1")
    demo.add_argument("--out", type=Path, default=Path("runs/demo"), help="default: runs/demo")

    train = command(
        "train", "Train every stage, then evaluate. Run it again to resume.", "trainer.devices=2"
    )
    train.add_argument("config", help="a YAML file, or a preset such as toy1 or morphomnist-hscm")
    train.add_argument("--out", type=Path, required=True, help="the run folder")
    train.add_argument(
        "--stage", action="append", default=[], help="train only this stage; may be repeated"
    )

    evaluate = command("evaluate", "Evaluate a model and write its report.", "evaluation.eps=1e-2")
    evaluate.add_argument("model", type=Path, help="a run folder or a model file")
    evaluate.add_argument("--out", type=Path, help="default: a new folder beside the model")

    query = command(
        "query", "Answer a counterfactual query about your rows.", "method=do eps=1e-2 fixed=[age]"
    )
    query.add_argument("model", type=Path, help="a run folder or a model file")
    query.add_argument("--rows", type=Path, required=True, help="a CSV, Parquet or Excel file")
    query.add_argument(
        "--change",
        action="append",
        required=True,
        help="NAME=VALUE, NAME+=AMOUNT, NAME-=AMOUNT, NAME*=FACTOR or NAME=@COLUMN; repeatable",
    )
    query.add_argument("--out", type=Path, required=True, help="the folder for answers.csv")

    data = subcommands.add_parser("data", help="Make a data set.").add_subparsers(required=True)
    digits = data.add_parser("morphomnist", help="Draw MorphoMNIST from plain MNIST.")
    digits.set_defaults(run=commands.morphomnist)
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
    return parser
