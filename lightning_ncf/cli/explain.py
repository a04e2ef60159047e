"""`ncf explain`."""

from lightning_ncf.cli.parsing import Commands


def register(commands: Commands) -> None:
    pass
