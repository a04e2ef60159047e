"""How a command joins the parser."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

Commands = Any


def command(
    commands: Commands,
    name: str,
    run: Callable[[Namespace], None],
    summary: str,
    overrides: str | None = None,
) -> ArgumentParser:
    """Add a command. It takes key=value arguments if `overrides` gives an example of one."""
    epilog = overrides and f"Any key=value arguments override settings, for example: {overrides}"
    parser = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
    parser.set_defaults(run=run, takes_overrides=overrides is not None)
    return parser
