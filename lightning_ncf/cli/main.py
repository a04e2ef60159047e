"""Parse the command line, run the command, and turn bad input into one message."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from lightning_ncf.cli import data, evaluate, explain, query, train
from lightning_ncf.errors import InputError, Interrupted, RankLostError, TrainingDivergedError
from lightning_ncf.training.exits import report_stop
from lightning_ncf.training.stopping import catching_signals

# These run in `ranks.job`. A signal that comes while torch loads is kept until the job is up.
_JOBS = ("demo", "train", "evaluate")
_CTRL_C = 130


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
        with catching_signals() if options.command in _JOBS else nullcontext():
            options.run(options)
    except (Interrupted, RankLostError, TrainingDivergedError) as reason:
        return report_stop(reason)
    except KeyboardInterrupt:
        print("ncf: Stopped by Ctrl-C.", file=sys.stderr)
        return _CTRL_C
    except (InputError, OSError) as error:
        print(f"ncf: error: {error}", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ncf", description="Natural counterfactuals for images and tables."
    )
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    for module in (train, evaluate, query, explain, data):
        module.register(commands)
    return parser
