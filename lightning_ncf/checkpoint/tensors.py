"""Files of tensors and plain data."""

from pathlib import Path
from typing import Any

import torch

from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing


def write_tensors(content: Any, path: Path) -> None:
    with replacing(path) as staged, staged.open("wb") as file:
        torch.save(content, file)


def read_tensors(path: Path) -> Any:
    """On the CPU, whichever device wrote them."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    # A damaged file can raise nearly anything from the zip and pickle readers.
    except Exception as error:
        raise unreadable(path) from error


def unreadable(path: Path) -> InputError:
    return InputError(
        f"Cannot read {path}: it is cut short, damaged, or not a lightning-ncf checkpoint."
    )
