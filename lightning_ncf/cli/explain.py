"""`ncf explain`."""

from argparse import Namespace
from pathlib import Path

from lightning_ncf.cli.loading import importing
from lightning_ncf.cli.parsing import Commands, command


def register(commands: Commands) -> None:
    summary = "Give each rejected row a few ways to be accepted, and audit their cost."
    example = "options=2 threshold=0.3 fixed=[race] audit.by=[sex]"
    explain = command(commands, "explain", _explain, summary, example)
    explain.add_argument("config", help="a YAML file, or the preset adult, german or heloc")
    explain.add_argument(
        "--rows",
        type=Path,
        help="a CSV, Parquet or Excel file; default: the test rows that are rightly rejected",
    )
    explain.add_argument(
        "--out", type=Path, required=True, help="the folder for options.csv and report.html"
    )
    explain.add_argument(
        "--classifier",
        help="instead of training one: an earlier --out or its classifier.ckpt, or code that you "
        "trust, as MODULE:NAME, FILE.py:NAME or a .joblib or .pkl file",
    )
    explain.add_argument(
        "--fitted-levels", type=Path, help="an earlier --out or its levels.ckpt, to reuse"
    )
    explain.add_argument(
        "--scm", type=Path, help="a run folder or model file, whose graph the changes follow"
    )
    explain.add_argument(
        "--experiments", action="store_true", help="also run the paper's evaluation on test rows"
    )


def _explain(options: Namespace) -> None:
    with importing():
        from lightning_ncf.api.explain_run import explain_file

    explain_file(
        options.config,
        options.out,
        options.overrides,
        rows_path=options.rows,
        classifier=options.classifier,
        scm=options.scm,
        fitted_levels=options.fitted_levels,
        experiments=options.experiments,
    )
