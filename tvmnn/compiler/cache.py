"""The disk cache of compiled programs. Any cache error is treated as a miss."""

import contextlib
import functools
import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from tvmnn.runtime.container import Bytes, map_file
from tvmnn.runtime.program import Program
from tvmnn.support.files import write_atomically
from tvmnn.support.serialization import compute_digest
from tvmnn.support.settings import PACKAGE_DIR, get_cache_directory, get_cache_limit, get_tvm_directory

_DISK_BLOCK_BYTES = 4096  # The minimum disk usage of a file.
# Listing the directory is slow, so eviction runs about 128 times as the limit is written, and leaves headroom.
_EVICTIONS_PER_LIMIT, _RETAINED_FRACTION = 128, 7 / 8


def compute_key(*content: object) -> str:
    return compute_digest(_hash_source_code(), *content)


def load_program(key: str) -> Program | None:
    with contextlib.suppress(ValueError):  # Includes ParseError.
        return Program.from_bytes(read_entry(key))
    return None


def store_program(key: str, program: Program) -> None:
    write_entry(key, *program.to_chunks())


def read_entry(key: str) -> Bytes:
    """Returns empty bytes if `key` has no entry. The caller must verify the content's integrity."""
    try:
        # Files here are replaced or removed, never changed in place.
        with _get_entry_path(key).open("rb") as file:
            content = map_file(file)
    except OSError:
        return b""
    with contextlib.suppress(OSError):
        os.utime(_get_entry_path(key))
    return content[: -len(key)] if content[-len(key) :] == key.encode() else b""


def write_entry(key: str, *chunks: Bytes) -> None:
    """The key is stored too, so that a file under the wrong name is never used."""
    path = _get_entry_path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, *chunks, key.encode(), durable=False)
    # The key serves as a random number, so processes need no shared counter.
    if int(key, 16) % (get_cache_limit() // _EVICTIONS_PER_LIMIT or 1) < sum(map(len, chunks)) + _DISK_BLOCK_BYTES:
        _evict_entries(path.parent)


def hash_files(paths: Iterable[Path]) -> str:
    checksum = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):
            checksum.update(path.read_bytes())
    return checksum.hexdigest()


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / "programs" / f"{key}.program"


def _evict_entries(directory: Path) -> None:
    """Removes the least recently used files, including partial files that a killed process left."""
    entries, total_bytes, limit = [], 0, get_cache_limit()
    for name in (*glob.glob("*.program", root_dir=directory), *glob.glob(".*.partial", root_dir=directory)):
        with contextlib.suppress(OSError):  # Another process has removed it.
            entries.append(((directory / name).stat(), directory / name))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total_bytes += status.st_size + -status.st_size % _DISK_BLOCK_BYTES
        if total_bytes > limit * _RETAINED_FRACTION:
            with contextlib.suppress(OSError):
                path.unlink()


@functools.cache
def _hash_source_code() -> str:
    """Covers every module of the package. In a checkout, schedules/ is a symbolic link."""
    modules = glob.glob("**/*.py", root_dir=PACKAGE_DIR, recursive=True)
    return hash_files([get_tvm_directory() / "_version.py", *(PACKAGE_DIR / name for name in sorted(modules))])
