"""The IDX array format that MNIST uses, plain or compressed with gzip."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from lightning_ncf.errors import InputError

# The format's code for each element type. Elements are stored big-endian.
ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
MAX_DIMENSIONS = 32


def read_idx(path: str | Path) -> np.ndarray:
    """Read an IDX file, which is compressed if its name ends in `.gz`."""
    path = Path(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if path.suffix == ".gz":
        content = _decompress(content, path)

    if len(content) < 4:
        raise _damaged(path, "is truncated: it ends inside its header")
    zero, code, dimensions = struct.unpack_from(">HBB", content)
    if zero or code not in ELEMENT_TYPES or not 1 <= dimensions <= MAX_DIMENSIONS:
        raise InputError(
            f"{path} is not an IDX file: it starts with the bytes {content[:4].hex(' ')}. "
            "If it is compressed, end its name in .gz; otherwise download or draw it again."
        )
    header_size = 4 + 4 * dimensions
    if len(content) < header_size:
        raise _damaged(path, "is truncated: it ends inside its header")

    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    element = np.dtype(ELEMENT_TYPES[code])
    declared, held = math.prod(shape) * element.itemsize, len(content) - header_size
    if declared != held:
        fault = "is truncated" if held < declared else "is too long"
        raise _damaged(
            path, f"{fault}: its header's shape {shape} takes {declared:,} bytes, not {held:,}"
        )
    stored = np.frombuffer(content, element.newbyteorder(">"), offset=header_size)
    try:
        return stored.reshape(shape).astype(element)
    except ValueError:
        raise _damaged(path, f"is damaged: no array has its header's shape {shape}") from None


def write_idx(array: np.ndarray, path: str | Path) -> None:
    """Write an IDX file, compressed if its name ends in `.gz`. Equal arrays give equal bytes."""
    path = Path(path)
    codes = {name: code for code, name in ELEMENT_TYPES.items()}
    code = codes.get(f"{array.dtype.kind}{array.dtype.itemsize}")
    if code is None:
        allowed = ", ".join(np.dtype(name).name for name in codes)
        raise InputError(f"{path}: IDX cannot hold {array.dtype}. Convert to one of {allowed}.")
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    content = header + array.astype(array.dtype.newbyteorder(">")).tobytes()
    if path.suffix == ".gz":
        content = gzip.compress(content, compresslevel=6, mtime=0)
    path.write_bytes(content)


def _decompress(content: bytes, path: Path) -> bytes:
    try:
        return gzip.decompress(content)
    except EOFError:
        raise _damaged(path, "is truncated: its compressed data ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole gzip file ({error}). "
            "If it is already unpacked, take .gz off its name; otherwise download or draw it again."
        ) from None


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Download or draw it again.")
