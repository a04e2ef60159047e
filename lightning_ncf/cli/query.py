"""`ncf query`."""

from argparse import Namespace
from pathlib import Path

from lightning_ncf.cli.loading import importing
from lightning_ncf.cli.parsing import Commands, command


def register(commands: Commands) -> None:
    summary = "Answer a counterfactual query about your rows."
    query = command(commands, "query", _query, summary, "method=do eps=1e-2 fixed=[age]")
    query.add_argument("model", type=Path, help="a run folder or a model file")
    query.add_argument("--rows", type=Path, required=True, help="a CSV, Parquet or Excel file")
    query.add_argument(
        "--change",
        action="append",
        required=True,
        help="NAME=VALUE, NAME+=AMOUNT, NAME-=AMOUNT, NAME*=FACTOR or NAME=@COLUMN; repeatable",
    )
    query.add_argument("--out", type=Path, required=True, help="the folder for answers.csv")


def _query(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.query_files import answer_file

    answer_file(options.model, options.rows, options.change, options.out, options.overrides)
