"""Atomic file replacement: a reader sees the old or the new content, even after a crash."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replace_atomically(path: Path, *, is_private: bool = False) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds.

    A replaced file keeps its mode and, if permitted, its owner. A new private file has mode 0600.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch(0o600 if is_private or target.exists() else 0o666, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if str(error.filename) == str(temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, *, is_private: bool = False) -> None:
    with replace_atomically(path, is_private=is_private) as temporary_path:
        temporary_path.write_bytes(data)


def _copy_permissions(source: Path, destination: Path) -> None:
    stat = source.stat()
    with suppress(OSError):  # Only root may change the owner, but a member may set the group.
        os.chown(destination, -1, stat.st_gid)
        os.chown(destination, stat.st_uid, -1)
    destination.chmod(stat.st_mode & 0o7777)
