import errno
import fcntl
import os

import pytest

from lightning_ncf.files import WriteError
from lightning_ncf.training.locks import Locks


def refuse_flock(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_locks_work_where_there_is_no_flock(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    first, second = Locks(tmp_path), Locks(tmp_path)
    assert first.take("image") and not second.take("image")
    first.release()
    with second.door():
        assert second.take("image")
    second.release()


def test_a_file_system_that_refuses_locks_is_named(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOLCK)
    with pytest.raises(WriteError, match="file system that has locks"):
        Locks(tmp_path).take("image")
