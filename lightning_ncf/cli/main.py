"""Parse the command line, run the command, and turn bad input into one message."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence

from lightning_ncf.cli import data, evaluate, explain, query, train
from lightning_ncf.errors import InputError, TrainingDivergedError


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Job logs are often not UTF-8, and an ε must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse cannot take positionals on both sides of an option, so overrides come from the rest.
    options.overrides = [word for word in rest if "=" in word and not word.startswith("-")]
    if len(options.overrides) < len(rest) or (rest and not options.takes_overrides):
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
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, evaluate, query, explain, data):
        module.register(commands)
    return parser
