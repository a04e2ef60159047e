"""`ncf evaluate`, and the other commands on a stored model or run."""

import json
from argparse import Namespace
from pathlib import Path

from lightning_ncf.cli.loading import importing
from lightning_ncf.cli.parsing import Commands, command


def register(commands: Commands) -> None:
    summary = "Evaluate a model, or compare several, and write the report."
    example = "evaluation.eps=[1e-3,1e-2] seed=[0,1,2]"
    evaluate = command(commands, "evaluate", _evaluate, summary, example)
    evaluate.add_argument("models", nargs="+", metavar="model", help="a run folder or a model file")
    evaluate.add_argument("--out", type=Path, help="default: a new folder beside the first model")

    info = command(commands, "info", _info, "Say what a model file or a run folder holds.")
    info.add_argument("model", type=Path, help="a model file, or a run folder, finished or not")
    info.add_argument("--json", action="store_true", help="print everything, as JSON")

    summary = "Copy a model in the newest format, without the paths of its data."
    export = command(commands, "export", _export, summary)
    export.add_argument("model", type=Path, help="a run folder or a model file")
    export.add_argument("--out", type=Path, required=True, help="the new file")

    summary = "Send a run's logs to W&B, or set up a dashboard there."
    wandb = commands.add_parser("wandb", help=summary, description=summary)
    actions = wandb.add_subparsers(required=True, metavar="ACTION")
    for name, run, summary, example in (
        ("send", _send, "Give W&B all that a run has logged.", "wandb.mode=online"),
        ("layout", _layout, "Save a dashboard for such runs in W&B.", "wandb.entity=my-team"),
    ):
        action = command(actions, name, run, summary, example)
        action.add_argument("folder", type=Path, help="the folder of a run or an evaluation")


def _evaluate(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.evaluation import evaluate

    # argparse takes the overrides that follow a model for more models. Folders can hold a = too.
    models = options.models[:1]
    overrides: list[str] = []
    for word in options.models[1:]:
        (overrides if "=" in word and not Path(word).exists() else models).append(word)
    evaluate(models, options.out, overrides + options.overrides)


def _info(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.info import info
        from lightning_ncf.report.info import info_text

    found = info(options.model)
    print(json.dumps(found, indent=1) if options.json else info_text(found))


def _export(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.info import export

    export(options.model, options.out)


def _send(options: Namespace) -> None:
    from lightning_ncf.api.dashboards import send

    send(options.folder, options.overrides)


def _layout(options: Namespace) -> None:
    from lightning_ncf.api.dashboards import save_layout

    print(f"The dashboard is at {save_layout(options.folder, options.overrides)}")
