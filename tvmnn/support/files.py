"""Atomic writes, anonymous files, and translation of write errors."""

import contextlib
import ctypes
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tvmnn.support.errors import FileError

_MFD_CLOEXEC = 1


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, *chunks: bytes | bytearray | memoryview, durable: bool = True) -> None:
    """Neither a concurrent reader nor a crash can expose a partial file. `durable` also calls fsync."""
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("xb") as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def create_anonymous_file() -> BinaryIO:
    """Returns an unnamed temporary file. On Linux it is in memory."""
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # Portable builds of Python, such as uv's, lack os.memfd_create.
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"tvmnn", _MFD_CLOEXEC)) < 0:
        raise FileError(f"cannot create an in-memory file: {os.strerror(ctypes.get_errno())}")
    return open(descriptor, "w+b")


def get_descriptor_path(file: BinaryIO) -> str:
    """Returns a path to `file` that is valid in this process, for functions that accept only paths."""
    return f"/dev/fd/{file.fileno()}"
