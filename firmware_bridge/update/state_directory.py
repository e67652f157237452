"""All storage operations of an update. No write is durable until it is synced."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from verifier.errors import VerifierError
from verifier.storage.container import MAX_FILE_BYTES


class StateDirectory:
    """Holds an exclusive lock on the directory until it is closed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            _create_directory(path)
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise VerifierError(f"cannot use --state {path}: {error.strerror}") from None
        self.close = weakref.finalize(self, os.close, self._descriptor)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise VerifierError(f"another daemon is using --state {path}") from None

    def has_file(self, name: str) -> bool:
        return os.path.lexists(self._path / name)

    def read(self, name: str) -> bytes:
        """Return b"" for a missing or unreadable file; callers treat that as corruption."""
        try:
            with open(self._path / name, "rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES + 1))
        except OSError:
            return b""

    def write(self, name: str, offset: int, data: bytes) -> None:
        with _open_descriptor(self._path / name, os.O_WRONLY | os.O_CREAT) as descriptor:
            written = 0
            # A nearly full disk returns a short write before it fails.
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], offset + written)

    def truncate(self, name: str, length: int) -> None:
        with _open_descriptor(self._path / name, os.O_WRONLY | os.O_CREAT) as descriptor:
            os.ftruncate(descriptor, length)

    def sync(self, name: str) -> None:
        """Make a file's contents and its directory entry durable."""
        with _open_descriptor(self._path / name, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)
        os.fsync(self._descriptor)

    def rename(self, name: str, new_name: str) -> None:
        os.replace(self._path / name, self._path / new_name)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path / name)


def _create_directory(path: Path) -> None:
    if not path.is_dir():
        _create_directory(path.parent)
        path.mkdir(mode=0o700)
        with _open_descriptor(path.parent, os.O_RDONLY) as parent:
            os.fsync(parent)


@contextmanager
def _open_descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
