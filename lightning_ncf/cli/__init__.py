"""The `ncf` command. Commands import what they need when they run, so `--help` is instant."""

from lightning_ncf.cli.main import main

__all__ = ["main"]
