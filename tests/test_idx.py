import gzip
import struct

import numpy as np
import pytest

from lightning_ncf.data_modules.idx import read_idx, write_idx
from lightning_ncf.errors import InputError

TWO_SHORTS = b"\0\0\x0b\x01\0\0\0\x02\x01\x02\xff\xff"


@pytest.mark.parametrize("name", ["array", "array.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
def test_round_trip(tmp_path, name, dtype):
    array = np.arange(24).astype(dtype).reshape(2, 3, 4).T
    write_idx(array, tmp_path / name)
    read = read_idx(tmp_path / name)
    np.testing.assert_array_equal(read, array, strict=True)
    assert read.flags.writeable


def test_bytes_follow_the_format(tmp_path):
    write_idx(np.array([258, -1], np.int16), tmp_path / "array")
    assert (tmp_path / "array").read_bytes() == TWO_SHORTS


def test_compressed_bytes_hold_neither_name_nor_time(tmp_path):
    for name in ("a.gz", "b.gz"):
        write_idx(np.zeros(3, np.uint8), tmp_path / name)
    content = (tmp_path / "a.gz").read_bytes()
    assert content == (tmp_path / "b.gz").read_bytes()
    assert content[4:8] == bytes(4)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad", b"", "truncated"),
        ("bad", TWO_SHORTS[:6], "truncated"),
        ("bad", TWO_SHORTS[:-1], "truncated"),
        ("bad", TWO_SHORTS + b"\0", "too long"),
        ("bad", b"<html>Not found</html>", "not an IDX file"),
        ("bad", gzip.compress(TWO_SHORTS, mtime=0), "end its name in .gz"),
        ("bad", struct.pack(">HBB3I", 0, 8, 3, *[2**32 - 1] * 3), "over 4,000,000,000 bytes"),
        ("bad", struct.pack(">HBB4I", 0, 8, 4, 0, *[2**32 - 1] * 3), "damaged"),
        ("bad.gz", gzip.compress(TWO_SHORTS, mtime=0)[:-10], "truncated"),
        ("bad.gz", TWO_SHORTS, "take .gz off"),
    ],
)
def test_damaged_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}.*again"):
        read_idx(tmp_path / name)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent"):
        read_idx(tmp_path / "absent")


def test_type_outside_the_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="int64"):
        write_idx(np.zeros(2, np.int64), tmp_path / "array")
