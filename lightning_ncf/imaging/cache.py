"""Packs that are made on first use, one for each source and size."""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_ncf.errors import InputError
from lightning_ncf.imaging.pack import Pack
from lightning_ncf.imaging.packing import staging_folder

log = logging.getLogger(__name__)

KEPT_DAYS = 30
_NAMES = f"ncf-{'[0-9a-f]' * 16}.h5"


def cached_pack(
    folder: str | None, identity: object, signature: str, write: Callable[[Path], None]
) -> Pack:
    """The pack of the source `identity`. Unless it bears `signature`, `write` replaces it."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning-ncf"
    cache = default if folder is None else Path(folder)
    path = cache / f"ncf-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]}.h5"
    try:
        # Private, since the images may be.
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with sole_packer(path):
            if not bears(path, signature):
                _drop_unused(cache)
                log.info("Packing the images into %s.", path)
                write(path)
            path.touch()
            return Pack(path)
    except OSError as error:
        raise InputError(
            f"Cannot keep a pack of the images in {cache}: {error}. "
            "Set data.cache to a folder that you can write to and that has room."
        ) from None


def bears(path: Path, signature: str) -> bool:
    try:
        return Pack(path).signature == signature
    except InputError:
        return False


def lock_for(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def sole_packer(path: Path) -> Iterator[None]:
    """Other ranks and jobs wait here. The lock ends with its process, however that ends."""
    lock = lock_for(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for another process to pack %s.", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _drop_unused(cache: Path) -> None:
    unfinished = (cache / each.stem[1:] for each in cache.glob(staging_folder(Path(_NAMES)).name))
    for path in {*cache.glob(_NAMES), *unfinished}:
        with suppress(OSError), lock_for(path).acquire(blocking=False):
            files = (path, staging_folder(path))
            used = max((each.stat().st_mtime for each in files if each.exists()), default=0)
            if time.time() - used > KEPT_DAYS * 24 * 3600:
                path.unlink(missing_ok=True)
                shutil.rmtree(files[1], ignore_errors=True)
