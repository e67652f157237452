"""Power-loss and full-disk simulation beneath the real storage code.

`Journal` replaces `os` in the state_directory module, and records each call that it forwards.
"""

import errno
import os
import random
from itertools import product
from pathlib import Path


class Journal:
    def __init__(self, fail_from=None, fail_for=10**9):
        self.operations = []
        self._names = {}
        self._failing = range(0) if fail_from is None else range(fail_from, fail_from + fail_for)
        self.attempts = 0

    def __getattr__(self, name):
        return getattr(os, name)

    def _count_attempt(self):
        self.attempts += 1
        if self.attempts - 1 in self._failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open(self, path, flags, mode=0o777):
        creates = flags & os.O_CREAT and not os.path.exists(path)
        if creates:
            self._count_attempt()
        descriptor = os.open(path, flags, mode)
        self._names[descriptor] = None if os.path.isdir(path) else Path(path).name
        if creates:
            self.operations.append(("create", Path(path).name))
        return descriptor

    def pwrite(self, descriptor, data, offset):
        self._count_attempt()
        # A nearly full disk returns a short write before it fails.
        if self.attempts in self._failing:
            data = data[: len(data) // 2 + 1]
        self.operations.append(("write", self._names[descriptor], offset, bytes(data)))
        return os.pwrite(descriptor, data, offset)

    def ftruncate(self, descriptor, length):
        self._count_attempt()
        self.operations.append(("truncate", self._names[descriptor], length))
        os.ftruncate(descriptor, length)

    def fsync(self, descriptor):
        self._count_attempt()
        self.operations.append(("sync", self._names.get(descriptor)))

    def replace(self, source, target):
        self._count_attempt()
        os.replace(source, target)
        self.operations.append(("rename", source.name, target.name))

    def unlink(self, path):
        os.unlink(path)
        self.operations.append(("remove", path.name))


class _File:
    def __init__(self, synced=b""):
        self.synced, self.pending = synced, []


def simulate_power_loss(initial_files, operations, seed=0):
    """Return the directory contents, as {name: bytes}, possible after `operations` and a crash."""
    names = {name: _File(data) for name, data in initial_files.items()}
    # Every state of the directory listing since it was last synced.
    listings = [dict(names)]
    for operation, name, *arguments in operations:
        if operation in ("write", "truncate"):
            names[name].pending.append((operation, *arguments))
        elif operation == "sync" and name:
            file = names[name]
            file.synced, file.pending = _apply_changes(file.synced, file.pending), []
        elif operation == "sync":
            listings = [dict(names)]
        else:
            file = _File() if operation == "create" else names.pop(name)
            if operation != "remove":
                names[arguments[0] if arguments else name] = file
            listings.append(dict(names))
    rng = random.Random(seed)
    crash_models = (
        lambda pending: [],
        lambda pending: pending,
        lambda pending: pending[:-1] + [_tear_write(change) for change in pending[-1:]],
        lambda pending: [_corrupt_write(change) for change in pending],
        lambda pending: [change for change in pending if rng.random() < 0.5],
    )
    snapshots = []
    for listing, crash_model in product(listings, crash_models):
        snapshot = {
            name: _apply_changes(file.synced, crash_model(file.pending))
            for name, file in listing.items()
        }
        if snapshot not in snapshots:
            snapshots.append(snapshot)
    return snapshots


def _tear_write(change):
    return (*change[:2], change[2][:100]) if change[0] == "write" else change


def _corrupt_write(change):
    return (*change[:2], b"\xa5" * len(change[2])) if change[0] == "write" else change


def _apply_changes(data, changes):
    for operation, offset, *arguments in changes:
        head = data[:offset].ljust(offset, b"\0")
        data = (
            head + arguments[0] + data[offset + len(arguments[0]) :]
            if operation == "write"
            else head
        )
    return data


def read_directory(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def write_directory(path, files):
    for file in path.iterdir():
        file.unlink()
    for name, data in files.items():
        (path / name).write_bytes(data)
