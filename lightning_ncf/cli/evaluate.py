"""`ncf evaluate`."""

from argparse import Namespace
from pathlib import Path

from lightning_ncf.cli.parsing import Commands, command


def register(commands: Commands) -> None:
    summary = "Evaluate a model and write its report."
    evaluate = command(commands, "evaluate", _evaluate, summary, "evaluation.eps=1e-2")
    evaluate.add_argument("model", type=Path, help="a run folder or a model file")
    evaluate.add_argument("--out", type=Path, help="default: a new folder beside the model")


def _evaluate(options: Namespace) -> None:
    from lightning_ncf.api.evaluation import evaluate

    evaluate(options.model, options.out, options.overrides)
