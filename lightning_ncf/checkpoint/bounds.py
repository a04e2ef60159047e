"""A model file may come from anyone, so loading it may take only a few times its size in memory.

`weights_only` stops code, but not a small file that unpacks, or builds a network, without end.
"""

import math
import pickletools
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lightning_ncf.checkpoint.tensors import read_tensors, unreadable

# `weights_only` also allows bytearray(n), for any n.
_NEEDED = re.compile(r"collections OrderedDict|torch\._utils _rebuild_tensor_v2|torch \w+Storage")
_ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)
# Even an empty tensor takes this many bytes of a file.
_LEAST_BYTES = 64
_LETTERS_PER_ITEM = 16


def read_bounded(path: Path) -> Any:
    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            # torch reads a file that starts otherwise in its old format, whatever follows.
            is_plain = file.read(4) == b"PK\x03\x04" and _is_plain(zipfile.ZipFile(file), size)
        except Exception as error:
            raise unreadable(path) from error
    if not is_plain or not _holds_at_most(content := read_tensors(path), size):
        raise unreadable(path)
    return content


def _is_plain(archive: zipfile.ZipFile, size: int) -> bool:
    members = archive.infolist()
    return sum(member.file_size for member in members) <= size and all(
        _NEEDED.fullmatch(str(argument))
        for member in members
        if member.filename.lower().endswith(".pkl")
        for operation, argument, _ in pickletools.genops(archive.read(member))
        if operation.name == "GLOBAL"
    )


def _holds_at_most(content: Any, most: int) -> bool:
    """Counts a shared part each time that it appears, as printing or validating it would."""
    waiting = [content]
    while waiting and most >= 0:
        part = waiting.pop()
        if isinstance(part, dict | list | tuple):
            most -= len(part)
            waiting += [*part, *part.values()] if isinstance(part, dict) else part
        elif isinstance(part, str):
            most -= len(part) // _LETTERS_PER_ITEM
        elif isinstance(part, torch.Tensor):
            # A view can repeat one stored number any number of times.
            most -= math.prod(max(1, side) for side in part.shape)
    return most >= 0


class Allowance(TorchFunctionMode):
    """Raises MemoryError before new tensors outgrow what a file of this size could fill."""

    def __init__(self, file_bytes: int) -> None:
        super().__init__()
        self._numbers = file_bytes

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _ALLOCATORS and args:
            shape = args[0] if isinstance(args[0], tuple | list) else args
            self._numbers -= max(_LEAST_BYTES, math.prod(shape))
            if self._numbers < 0:
                raise MemoryError
        return func(*args, **(kwargs or {}))
