"""Reading tar and zip files in place. Nothing is ever unpacked."""

import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from lightning_ncf.errors import InputError
from lightning_ncf.imaging.decoding import MOST_FILE_BYTES

# RuntimeError is what zipfile raises for a password or an unknown compression.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError),
)
_LONGEST_LINK = 4096


def stamp(path: str | Path) -> str:
    """Changes when a file does. The change time sees a copy that kept its size and its date."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Member(NamedTuple):
    """A file in an archive."""

    archive: "Archive"
    name: str
    size: int
    # Compressed archives are quick to read only in this order.
    offset: int
    entry: Any


class Archive:
    """`members` are its files by name. An entry that points outside the archive is refused."""

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, stamp(path)
        self.members: dict[str, Member] = {}
        self._links: dict[str, str] = {}
        self._file: tarfile.TarFile | zipfile.ZipFile
        with self._reading():
            if tarfile.is_tarfile(path):
                self._list_tar()
            else:
                self._list_zip()
        for name, target in self._links.items():
            if target in self.members:
                self.members[name] = self.members[target]._replace(name=name)

    def _list_tar(self) -> None:
        self._file = tarfile.open(self.path)  # noqa: SIM115
        for entry in self._file:
            name = self._inside(entry.name)
            if entry.issym() or entry.islnk():
                folder = posixpath.dirname(name) if entry.issym() else ""
                self._links[name] = self._inside(entry.linkname, folder, name)
            elif entry.isfile():
                self._add(Member(self, name, entry.size, entry.offset, entry))

    def _list_zip(self) -> None:
        self._file = zipfile.ZipFile(self.path)
        for entry in self._file.infolist():
            name = self._inside(entry.filename)
            if stat.S_ISLNK(entry.external_attr >> 16):
                target = self._file.open(entry).read(_LONGEST_LINK).decode(errors="replace")
                self._links[name] = self._inside(target, posixpath.dirname(name), name)
            elif not entry.is_dir():
                self._add(Member(self, name, entry.file_size, entry.header_offset, entry))

    def _add(self, member: Member) -> None:
        if member.size > MOST_FILE_BYTES:
            raise InputError(
                f"{self.path}: the entry {member.name!r} has {member.size:,} bytes, and the limit "
                f"is {MOST_FILE_BYTES:,}. Take it out of the archive."
            )
        self.members[member.name] = member

    def _inside(self, target: str, folder: str = "", link: str | None = None) -> str:
        name = posixpath.normpath(posixpath.join(folder, target.replace("\\", "/")))
        is_absolute = name.startswith("/") or (":" in target and PureWindowsPath(target).drive)
        if is_absolute or name.split("/")[0] == "..":
            entry = f"entry {target!r}" if link is None else f"link {link!r} to {target!r}"
            raise InputError(
                f"{self.path}: the {entry} points outside the archive's folder. "
                "Get the archive again from a source that you trust."
            )
        return name

    def read(self, member: Member) -> bytes:
        with self._reading():
            if isinstance(self._file, zipfile.ZipFile):
                return self._file.open(member.entry).read(member.size)
            content = self._file.extractfile(member.entry)
            assert content is not None
            return content.read()

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise InputError(
                f"{self.path} is not a whole tar or zip archive ({error}). Copy it again."
            ) from None
