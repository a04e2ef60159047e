"""The IDX array format that MNIST uses, plain or compressed with gzip."""

import gzip
import math
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from lightning_ncf.errors import InputError

# The format's code for each element type. Elements are stored big-endian.
ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
MAX_DIMENSIONS = 32
MAX_BYTES = 4_000_000_000


def read_idx(path: str | Path) -> np.ndarray:
    """Read an IDX file, which is compressed if its name ends in `.gz`."""
    path = Path(path)
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return _read_array(file, path)
    except EOFError:
        raise _damaged(path, "is truncated: its compressed data ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole gzip file ({error}). "
            "If it is already unpacked, take .gz off its name; otherwise download or draw it again."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read_array(file: BufferedIOBase, path: Path) -> np.ndarray:
    """Unpacks no more than the header declares."""

    def header(layout: str) -> tuple[int, ...]:
        try:
            return struct.unpack(layout, file.read(struct.calcsize(layout)))
        except struct.error:
            raise _damaged(path, "is truncated: it ends inside its header") from None

    start = header("4B")
    code, dimensions = start[2:]
    if any(start[:2]) or code not in ELEMENT_TYPES or not 1 <= dimensions <= MAX_DIMENSIONS:
        raise InputError(
            f"{path} is not an IDX file: it starts with the bytes {bytes(start).hex(' ')}. "
            "If it is compressed, end its name in .gz; otherwise download or draw it again."
        )
    shape, element = header(f">{dimensions}I"), np.dtype(ELEMENT_TYPES[code])
    if math.prod(filter(None, shape)) * element.itemsize > MAX_BYTES:
        raise _damaged(path, f"is damaged: its shape {shape} takes over {MAX_BYTES:,} bytes")
    declared = math.prod(shape) * element.itemsize
    content = file.read(declared + 1)
    if len(content) != declared:
        fault = "is truncated" if len(content) < declared else "is too long"
        raise _damaged(path, f"{fault}: its header's shape {shape} takes {declared:,} bytes")
    return np.frombuffer(content, element.newbyteorder(">")).reshape(shape).astype(element)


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


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} {fault}. Download or draw it again.")
